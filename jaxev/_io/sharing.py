"""Several models of the same data hold one copy of it."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxev._io.data import Data


class SharedArrays:
    """Remembers the arrays that it has seen, and gives the first in place of any that equals it."""

    def __init__(self) -> None:
        self._seen: list[np.ndarray] = []

    def within(self, data: Data) -> Data:
        common, batched = jax.tree.map(self._first, (data.common, data.batched))
        abscissa = data.abscissa and data.abscissa._replace(values=self._first(data.abscissa.values))
        return replace(data, common=common, batched=batched, abscissa=abscissa)

    def _first(self, array: Any) -> Any:
        if type(array) is not np.ndarray or array.dtype != np.float64:
            return array
        for seen in self._seen:
            # Views of the same memory need not be read. Bits are compared, so that NaN equals itself.
            same_memory = seen.__array_interface__ == array.__array_interface__
            if same_memory or np.array_equal(seen.view(np.int64), array.view(np.int64)):
                return seen
        self._seen.append(array)
        return array
