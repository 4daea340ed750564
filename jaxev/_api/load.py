"""`load`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxev._io.storable import storage
from jaxev._model.term import Model


def load(
    path: str | os.PathLike[str], *, model: Model | Mapping[Any, Model] | None = None, allow_pickle: bool = False
) -> Any:
    """Open a result that its `save` method wrote, under any version of Python and JAX.

    Its numbers, labels, messages, tables and exports need nothing else. Nor do predictions and plots, if the model is
    made of ready-made parts.

    Args:
        model: The model that was fitted, or for a `Comparison` the dict of models. It supplies your own functions and
            classes, which a file does not hold. They must give the values that they gave at the fit.
        allow_pickle: Also open a pickled result, such as one of release a2c7506. A pickle can run any code, so open
            only one that you trust.

    Raises:
        ValueError: If the file is damaged, is no result, or comes from a later jaxev; or if the model is another one.

    Examples:
        >>> fit(Model(terms.polynomial(1)), [0, 1, 2, 3], [1, 3, 2, 5]).save("line.npz")
        >>> load("line.npz").predict([4]).mean.round(2)
        array([5.5])
    """
    return storage().load(Path(path), model, allow_pickle)
