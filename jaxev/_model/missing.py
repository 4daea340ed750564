"""The ways in which libraries mark a missing value, brought to one: NumPy's mask."""

from typing import Any

import numpy as np


def masked(value: Any, name: str) -> np.ndarray:
    """An array, masked where pandas has NA, where polars or Arrow has a null, or where NumPy or astropy has a mask."""
    if hasattr(value, "isna"):
        missing = np.asarray(value.isna())
        # NumPy makes floats of integers that have gaps, and long labels would lose their last digits.
        exact = missing.ndim == 1 and missing.any() and getattr(value.dtype, "kind", "O") in "iuO"
        return np.ma.masked_array(np.asarray(value.astype(object) if exact else value), missing)
    if hasattr(value, "fill_null"):
        exact = str(getattr(value, "dtype", None) or value.type).lower().startswith(("int", "uint"))
        return np.ma.masked_array(np.asarray(value.fill_null(0) if exact else value), np.asarray(value.is_null()))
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
