"""Batches that stay on disk, and are read a few data sets at a time."""

import contextlib
import math
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from jaxev._io.borrowed import changed_data, checksum
from jaxev._model.arrays import numeric

_PICKLED_BYTES = 2**26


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

    @classmethod
    def of(cls, source: Any, name: str) -> "StoredRows":
        *batch, points = source.shape
        whole = cls(
            source, name, range(math.prod(batch)), points, np.dtype(float), np.zeros(math.prod(batch), np.uint64)
        )
        whole[:1]  # Refuses dates, text and complex numbers before anything compiles.
        return whole

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), self.points

    def astype(self, dtype: Any) -> "StoredRows":
        return replace(self, dtype=np.dtype(dtype))

    def __getitem__(self, index: int | slice | np.ndarray) -> Any:
        if isinstance(index, np.ndarray):
            return replace(self, rows=index if isinstance(self.rows, range) else self.rows[index])
        values = self._read(np.atleast_1d(np.asarray(self.rows[index], int)))
        return values if isinstance(index, slice) else values[0]

    def _read(self, rows: np.ndarray) -> np.ndarray:
        if self.source is None:
            raise ValueError(
                f"this needs {self.name}, which was left out when the result was pickled, because it was on disk "
                "and too large, changed or closed. Index the result to the data sets you need before pickling it"
            )
        try:
            batch = self.source.shape[:-1]
        except (RuntimeError, ValueError) as error:
            raise ValueError(f"this needs {self.name}, which cannot be read. Is its file still open?") from error
        # Every library can read a run of neighbours along the last batch axis; few can read a list.
        breaks = np.flatnonzero((np.diff(rows) != 1) | (rows[1:] % batch[-1] == 0)) + 1
        parts = [np.zeros((0, self.points))]
        for run in np.split(rows, breaks) if rows.size else []:
            *outer, first = map(int, np.unravel_index(run[0], batch))
            parts.append(numeric(self.source[*outer, first : first + len(run)], self.name))
        values = np.concatenate(parts)
        if self.checksums is not None:
            now, before = np.fromiter(map(checksum, values), np.uint64, len(rows)), self.checksums[rows]
            if np.any((before != 0) & (before != now)):
                raise changed_data()
            self.checksums[rows] = now
        return values.astype(self.dtype, copy=False)

    def __getstate__(self) -> dict[str, Any]:
        """Open files cannot be pickled, so a pickle holds the values if they are few and can still be read."""
        values = None
        if math.prod(self.shape) * self.dtype.itemsize <= _PICKLED_BYTES:
            with contextlib.suppress(OSError, RuntimeError, ValueError):
                values = self[:]
        return vars(self) | {"source": values, "rows": range(len(self.rows)), "checksums": None}
