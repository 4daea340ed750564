"""The ways in which libraries mark a missing value, brought to one: NumPy's mask."""

from typing import Any

import numpy as np


def masked(value: Any, name: str) -> np.ndarray:
    """An array, masked where pandas has NA or where NumPy or astropy has a mask."""
    if hasattr(value, "isna"):
        return np.ma.masked_array(np.asarray(value), np.asarray(value.isna()))
    if _has_mask(value):
        # astropy's `Masked` and `NDData` hold their mask beside the values, and NumPy does not look for it.
        return np.ma.masked_array(np.asarray(getattr(value, "unmasked", getattr(value, "data", value))), value.mask)
    try:
        if isinstance(value, list | tuple) and any(map(_marks_missing, _one_of_each_type(value))):
            return np.ma.stack([masked(row, name) for row in value])
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} has rows of different lengths; pad the short ones with NaN") from error
    if array.dtype.kind == "U" and isinstance(value, list | tuple):
        # In a list of text, NumPy has turned each NaN into the word "nan".
        items = np.asarray(value, object)
        return np.ma.masked_array(array, items != items)
    return array


def _has_mask(value: Any) -> bool:
    return isinstance(getattr(value, "mask", None), np.ndarray | np.bool_ | bool)


def _marks_missing(item: Any) -> bool:
    return hasattr(item, "mask")


def _one_of_each_type(items: list | tuple) -> Any:
    return dict(zip(map(type, items), items, strict=True)).values()
