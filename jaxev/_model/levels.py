"""The labels of groups."""

from typing import Any

import numpy as np

from jaxev._model.arrays import concrete
from jaxev._model.missing import masked
from jaxev._model.tables import is_table


class Levels:
    """The sorted labels met at the fit. NaN, None and masked entries are missing, and no label."""

    def __init__(self, labels: Any, user: str):
        self.user = user
        array, present = self._read(labels)
        try:
            self.labels = np.unique(array[present])
        except TypeError as error:
            raise TypeError(f"{user} has labels of different types, such as text and numbers: use one") from error

    def _read(self, labels: Any) -> tuple[np.ndarray, np.ndarray]:
        if is_table(labels):
            raise ValueError(f"{self.user} needs one column of labels: name it, among {list(labels.keys())}")
        marked = masked(concrete(labels, self.user), "x")
        array, present = np.ma.getdata(marked), ~np.ma.getmaskarray(marked)
        array = np.char.decode(array) if array.dtype.kind == "S" else array
        known = array[present]
        present[present] = list(map(_is_label, known)) if known.dtype == object else known == known
        return array, present

    def codes(self, labels: Any) -> np.ndarray:
        """Each label's index, or NaN where it is missing."""
        array, present = self._read(labels)
        index = {label: code for code, label in enumerate(self.labels.tolist())}
        found, which = np.unique(array[present], return_inverse=True)
        found = found.astype(self.labels.dtype) if found.dtype.kind == self.labels.dtype.kind == "M" else found
        if unknown := [label for label in found.tolist() if label not in index]:
            raise ValueError(f"{self.user} did not meet the label {unknown[0]!r} at the fit")
        codes = np.full(array.shape, np.nan)
        codes[present] = np.array([index[label] for label in found.tolist()], float)[which]
        return codes


def _is_label(item: Any) -> bool:
    """NaN is not equal to itself, and pandas' NA is neither equal nor unequal."""
    same = item == item
    return item is not None and isinstance(same, bool | np.bool_) and bool(same)
