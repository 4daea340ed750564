"""Read an array on disk in large slices that follow its own chunks.

Zarr and Dask take a millisecond or more for a slice of any size, and compressed formats decode a whole chunk to give
one row of it. So a *page* of many data sets is read at once, and the latest pages are held while a call lasts.
"""

import math
from functools import lru_cache, partial
from threading import Lock
from typing import Any

import numpy as np

from jaxev._model.arrays import numeric
from jaxev._model.missing import masked

_PAGE_BYTES, _MOST_PAGE_BYTES = 2**24, 2**28
"""A page has about the first size. It grows to hold a whole chunk, up to the second."""

_HELD_BYTES = 2**27
"""Threads ask for neighbouring pages in any order, so several are held; and always two."""


class Pages:
    """The data sets of an array of shape (..., N), by flat index.

    A page is a range along one axis, with all of the later axes. Without `ahead`, nothing is held, and no more of a
    page is read than spans the data sets that are asked for.
    """

    def __init__(self, source: Any, name: str, *, ahead: bool):
        self.source, self.name, self.ahead = source, name, ahead
        self.shape = tuple(source.shape)
        itemsize = getattr(source.dtype, "itemsize", 8)
        steps = [max(itemsize * math.prod(self.shape[axis + 1 :]), 1) for axis in range(len(self.shape) - 1)]
        self.axis = next((axis for axis, step in enumerate(steps) if step <= _MOST_PAGE_BYTES), len(steps) - 1)
        step_bytes, chunk = steps[self.axis], _chunk_length(source, self.axis)
        whole_chunks = max(_PAGE_BYTES // (step_bytes * chunk), 1) * chunk
        self.length = min(whole_chunks, max(_MOST_PAGE_BYTES // step_bytes, 1))
        held = max(_HELD_BYTES // (self.length * step_bytes), 2) if ahead else 0
        self._span, self._lock = lru_cache(held)(partial(_read_span, source, name)), Lock()

    def read(self, rows: np.ndarray) -> np.ndarray:
        """Floats of shape (data sets, N), with NaN for what is missing."""
        *batch, points = self.shape
        per_step = math.prod(batch[self.axis + 1 :])
        line, within = np.divmod(rows, max(batch[self.axis] * per_step, 1))
        position = within // max(per_step, 1)
        page = line * batch[self.axis] + position // self.length * self.length

        values, order = np.empty((len(rows), points)), np.argsort(page, kind="stable")
        for members in np.split(order, np.flatnonzero(np.diff(page[order])) + 1) if len(rows) else []:
            start, stop = int(position[members].min()), int(position[members].max()) + 1
            if self.ahead:
                start -= start % self.length
                stop = min(start + self.length, batch[self.axis])
            outer = tuple(map(int, np.unravel_index(line[members[0]], batch[: self.axis])))
            with self._lock:
                span = self._span(outer, start, stop)
            values[members] = numeric(span[within[members] - start * per_step], self.name)
        return values


def _read_span(source: Any, name: str, outer: tuple[int, ...], start: int, stop: int) -> np.ndarray:
    """In the type that it has on disk."""
    span = masked(source[*outer, start:stop], name)
    return span.reshape(math.prod(span.shape[:-1]), span.shape[-1])


def _chunk_length(source: Any, axis: int) -> int:
    """h5py and Zarr give a length for each axis, and Dask and xarray the lengths of all chunks."""
    chunks = getattr(source, "chunks", None)
    return max(int(np.max(chunks[axis])), 1) if isinstance(chunks, tuple) else 1
