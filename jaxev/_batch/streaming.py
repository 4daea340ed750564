"""Reduce a tall problem whose columns no parameter changes, a block of rows at a time and on every core.

The rows never reach the device all at once, and the fit that follows does not depend on their number.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxev._io.data import Arrays, Data
from jaxev._linalg.tall import block_rows, shorten
from jaxev._model.bound import BoundModel
from jaxev._model.problem import Reduced
from jaxev._runtime.batches import map_batch
from jaxev._runtime.hardware import CACHED_DESIGN, HELD_DESIGN


def streams(data: Data) -> bool:
    model, rows = data.binding.model, data.binding.rows
    long = rows >= 4 * block_rows(model.size) and rows * (model.size + 4) >= CACHED_DESIGN
    worthwhile = data.total == 1 or (data.total and rows * model.size > HELD_DESIGN)
    return bool(model.has_fixed_design and model.pointwise and long and worthwhile)


def reduce(data: Data) -> Reduced:
    """Each data set's factors, end to end."""
    model, size, members = data.binding.model, block_rows(data.binding.model.size), []
    for index in range(data.total):
        inputs, y, yerr, *_ = data.common.merge(jax.tree.map(lambda leaf, i=index: leaf[i], data.batched))
        blocks = jax.tree.map(partial(_RowBlocks, size=size, dtype=y.dtype), Arrays(inputs, y, yerr, None))
        vectors, log_det, points, flaw = map_batch(_reduce_block, model, blocks, None)
        members.append(Reduced(np.concatenate(vectors, axis=1), log_det.sum(), points.sum(), flaw.max()))
    return jax.tree.map(lambda *leaves: np.stack(leaves), *members)


def _reduce_block(model: BoundModel, block: Arrays, static: None) -> Reduced:
    problem = block.problem(model)
    columns, y, log_det, _ = problem.system(model.values(jnp.ones(model.layout.size, block.y.dtype)))
    return Reduced(shorten(columns, y), jnp.asarray(log_det, y.dtype), problem.points, problem.flaw)


class _RowBlocks:
    """An array seen as a batch of blocks of rows, the last filled up with NaN."""

    def __init__(self, array: Any, size: int, dtype: np.dtype):
        self.array, self.dtype = array, dtype
        self.shape = (-(-len(array) // size), size, *array.shape[1:])

    def __getitem__(self, blocks: slice) -> np.ndarray:
        size, count = self.shape[1], blocks.stop - blocks.start
        rows = np.asarray(self.array[blocks.start * size : blocks.stop * size], self.dtype)
        if len(rows) < count * size:
            rows = np.concatenate([rows, np.full((count * size - len(rows), *rows.shape[1:]), np.nan, self.dtype)])
        return rows.reshape(count, *self.shape[1:])
