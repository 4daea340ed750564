"""The one function that the pickle of a result names. Stored pickles need its module, name and arguments to stay."""

from typing import Any

from jaxev._io.storable import storage


def restore(*parts: Any) -> Any:
    return storage().Pickled(*parts).result()
