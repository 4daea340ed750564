"""Batches that stay on disk, and are read a few data sets at a time."""

import math
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from jaxev._io.borrowed import changed_data, checksum
from jaxev._io.pages import Pages


def is_stored(value: Any) -> bool:
    """Whether it is a batch that should not be read whole: a memory map, or an array of h5py, Zarr, Dask or xarray."""
    if isinstance(value, np.ndarray | jax.Array):
        return isinstance(value, np.memmap) and value.ndim > 1
    sliceable = all(hasattr(value, name) for name in ("shape", "dtype", "__getitem__"))
    return sliceable and len(value.shape) > 1 and not getattr(value, "_in_memory", False)


@dataclass(frozen=True, eq=False)
class StoredRows:
    """An array of shape (..., N), seen as floats of shape (data sets, N).

    An integer or a slice reads those data sets. An array of indices selects them, and reads nothing.
    """

    source: Any
    name: str
    rows: range | np.ndarray
    points: int
    dtype: np.dtype
    checksums: np.ndarray | None = None
    """Of each data set when it was first read, by which a later change to the file is noticed; zero until then."""
    pages: Pages | None = None
    """What has been read ahead, during the call that was given the array."""

    @classmethod
    def of(cls, source: Any, name: str) -> "StoredRows":
        *batch, points = source.shape
        total, pages = math.prod(batch), Pages(source, name, ahead=True)
        whole = cls(source, name, range(total), points, np.dtype(float), np.zeros(total, np.uint64), pages)
        whole[:1]  # Refuses dates, text and complex numbers before anything compiles.
        return whole

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), self.points

    def astype(self, dtype: Any) -> "StoredRows":
        return replace(self, dtype=np.dtype(dtype))

    def kept(self) -> "StoredRows":
        """For a result, which holds none of the values, and reads only those that it needs."""
        return replace(self, pages=None)

    def __getitem__(self, index: int | slice | np.ndarray) -> Any:
        if isinstance(index, np.ndarray):
            return replace(self, rows=index if isinstance(self.rows, range) else self.rows[index])
        values = self._read(np.atleast_1d(np.asarray(self.rows[index], int)))
        return values if isinstance(index, slice) else values[0]

    def _read(self, rows: np.ndarray) -> np.ndarray:
        try:
            values = (self.pages or Pages(self.source, self.name, ahead=False)).read(rows)
        except (RuntimeError, ValueError) as error:
            raise ValueError(f"this needs {self.name}, which cannot be read. Is its file still open?") from error
        if self.checksums is not None:
            now, before = np.fromiter(map(checksum, values), np.uint64, len(rows)), self.checksums[rows]
            if np.any((before != 0) & (before != now)):
                raise changed_data()
            self.checksums[rows] = now
        return values.astype(self.dtype, copy=False)
