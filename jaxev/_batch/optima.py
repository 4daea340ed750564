"""The optima of each data set of a batch, from which its integration starts."""

import jax
import numpy as np

from jaxev._batch.jobs import Batch
from jaxev._io.data import Data
from jaxev._search.grid import Grid
from jaxev._search.optima import Optima, optima_of


def find_optima(data: Data) -> tuple[Optima, tuple[Grid, ...]]:
    """The optima, and a grid for each family, in NumPy. Every array has a leading axis over the data sets.

    The model must have free parameters. Call it in 64-bit mode.
    """
    batch = Batch(data.with_model(data.binding.model.simplified()))
    grids = batch.grids()
    optima = batch.run(lambda block: optima_of(block.job, block.given, block.survey, _bins(grids)), grids=grids)
    return optima, jax.tree.map(lambda leaf: np.broadcast_to(leaf, (data.total, *leaf.shape[1:])), grids)


def _bins(grids: tuple[Grid, ...]) -> int:
    """About a bin for each candidate along a line, in steps that are coarse so that they seldom recompile."""
    counts = [g.candidates.min() / (1 if g.cells.shape[-1] == 1 else 16) for g in grids if g.candidates.size]
    return 4 ** int(np.clip(np.log2(max(counts, default=1)) // 2, 3, 7))
