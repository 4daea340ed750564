"""What lets a result be saved and pickled."""

import importlib
import os
from pathlib import Path
from typing import Any


def storage() -> Any:
    """The module that knows every kind of result, and so is loaded on first use."""
    return importlib.import_module("jaxev._storage.files")


class Storable:
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the result to a file that `jaxev.load` opens. It is a NumPy .npz archive, and holds no code.

        A file that is already there is replaced only once the new one is whole.
        """
        storage().save(self, Path(path))

    def __reduce__(self) -> tuple:
        return storage().reduce(self)
