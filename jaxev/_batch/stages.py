"""Compiled stages over a batch of problems. They are separate programs, so that they compile side by side."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from jaxev._io.data import Arrays, Data
from jaxev._model.bound import BoundModel
from jaxev._model.problem import Problem
from jaxev._optimize.lanes import AXIS
from jaxev._runtime.batches import Job, chunk_size
from jaxev._runtime.precision import as_dtype
from jaxev._search.families import families
from jaxev._search.grid import Grid, survey
from jaxev._search.starts import neutral


@dataclass(frozen=True)
class _Step:
    """Calls `fn(problem, arrays, extra, static)` on one data set."""

    fn: Callable[[Problem, Arrays, Any, Any], Any]
    complete: bool

    def __call__(self, common: tuple, member: Arrays, static: Any) -> Any:
        model, arrays, extra = common
        arrays = arrays.merge(member)
        return self.fn(arrays.problem(model, self.complete), arrays, extra, static)


class Stage:
    """`fn(problem, arrays, extra, static)` for each data set. Making it starts the compiler."""

    def __init__(
        self,
        fn: Callable,
        data: Data,
        extra: Any,
        static: Any,
        chunk: int = 1,
        complete: bool = False,
        together: bool = False,
    ):
        self.extra = extra
        self.job = Job(_Step(fn, complete), *self._arguments(data), static, chunk, AXIS, together)

    def _arguments(self, data: Data) -> tuple[tuple, Arrays]:
        return (data.binding.model, data.common, self.extra), data.batched

    def run(self, data: Data, progress: tqdm | None = None, share: float = 1) -> Any:
        return self.job.run(*self._arguments(data), progress, share)


class Survey:
    """The grids of the global search: one set for the batch if x is common, and else one for each data set."""

    def __init__(self, data: Data, chunk: int = 1):
        self.data, model = data, data.binding.model
        common = data.common
        members: Any = data.batched._replace(yerr=None)
        if common.inputs is not None:
            start = np.nanmedian(members.start, axis=0) if common.start is None else common.start
            present = np.zeros(data.binding.rows, start.dtype)
            if data.used is not None:
                present[~data.used] = np.nan
            common, members, chunk = common._replace(start=start, y=present), None, 1
        self.arguments = (model, common), members
        self.job = Job(_survey, *self.arguments, None, chunk) if families(model) else None

    def attach(self, grids: tuple[Grid, ...]) -> Data:
        if self.data.common.inputs is None:
            return self.data.with_own(grids=grids)
        return replace(self.data, common=self.data.common._replace(grids=jax.tree.map(lambda leaf: leaf[0], grids)))

    def run(self) -> tuple[Grid, ...]:
        return () if self.job is None else self.job.run(*self.arguments)


def lanes(model: BoundModel, rows: int, total: int, fewest: int = 8) -> int:
    width = model.size + min(model.slope_count, 4 * model.size + 64) + 1
    elements = (rows + width) * width + model.noise.dense_matrices * rows**2
    return chunk_size(total, rows, elements, fewest)


def _survey(common: tuple, member: Arrays | None, _: None) -> tuple[Grid, ...]:
    model, arrays = common
    arrays = arrays if member is None else arrays.merge(member)
    model = as_dtype(model, arrays.start.dtype)
    return survey(model, arrays.inputs, neutral(model, arrays.start), arrays.y)
