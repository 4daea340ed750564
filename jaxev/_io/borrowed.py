"""A result's hold on the caller's arrays: a copy of a small one, and a checksum of a large one."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xxhash

_COPIED_BYTES, _NEEDED_BYTES = 2**22, 2**28
"""Up to the first size an array is copied. Up to the second it is too, if every prediction needs it."""

_BLOCK_BYTES = 2**20
"""Each block of rows has its own checksum, so that reading one data set does not read the batch."""


def copied(array: Any) -> Any:
    """A copy that takes no more memory than the array did, if that is a broadcast one."""
    if not isinstance(array, np.ndarray):
        return array
    distinct = compact(array)
    return np.array(array) if distinct.size == array.size else np.broadcast_to(np.array(distinct), array.shape)


def compact(array: np.ndarray) -> np.ndarray:
    """With length 1 along each axis on which it is broadcast."""
    return array[tuple(slice(None) if stride else slice(1) for stride in array.strides)] if array.ndim else array


def kept(array: Any, needed: bool) -> Any:
    """The array, safe from what the caller does to it. JAX's cannot be changed, and those on disk check themselves."""
    if isinstance(array, np.ndarray) and compact(array).nbytes > (_NEEDED_BYTES if needed else _COPIED_BYTES):
        return Borrowed.of(array)
    return copied(array)


def checksum(array: np.ndarray) -> int:
    return xxhash.xxh3_64_intdigest(np.ascontiguousarray(array))  # type: ignore[arg-type]


def changed_data() -> ValueError:
    return ValueError(
        "this needs the fitted data, which were too large to copy, and the arrays that held them have changed "
        "since. Restore them, or fit a copy"
    )


@dataclass(frozen=True, eq=False)
class Borrowed:
    """Rows of an array that still belongs to the caller. Indexing selects rows, and reads nothing."""

    array: np.ndarray
    checksums: list[int]
    block: int
    rows: np.ndarray | None = None
    """None for all."""

    @classmethod
    def of(cls, array: np.ndarray) -> "Borrowed":
        block = max(_BLOCK_BYTES * len(array) // array.nbytes, 1)
        return cls(array, [checksum(array[start : start + block]) for start in range(0, len(array), block)], block)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape if self.rows is None else (len(self.rows), *self.array.shape[1:])

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype

    def __getitem__(self, chosen: np.ndarray) -> "Borrowed":
        return replace(self, rows=chosen if self.rows is None else self.rows[chosen])

    def read(self) -> np.ndarray:
        blocks = range(len(self.checksums)) if self.rows is None else np.unique(self.rows // self.block)
        if any(checksum(self.array[i * self.block : (i + 1) * self.block]) != self.checksums[i] for i in blocks):
            raise changed_data()
        return self.array if self.rows is None else self.array[self.rows]


@dataclass(frozen=True)
class LeftOut:
    """Stands for an array that a stored result does not hold."""

    shape: tuple[int, ...]
    dtype: np.dtype

    def __getitem__(self, chosen: np.ndarray) -> "LeftOut":
        return replace(self, shape=(len(chosen), *self.shape[1:]))

    def read(self) -> np.ndarray:
        raise ValueError(
            "this needs the fitted data, which were left out when the result was stored: they had changed, or were on "
            "disk and too large or closed. Index the result to the data sets you need before storing it"
        )
