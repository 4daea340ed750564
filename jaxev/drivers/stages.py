"""The compiled stages of a fit over a batch. They are separate programs, so that they compile side by side."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from tqdm import tqdm

from jaxev.drivers.data import DENSE_COPIES, Arrays, Data
from jaxev.drivers.streaming import reduce, streams
from jaxev.inference.estimate import Estimate, estimate
from jaxev.inference.families import families
from jaxev.inference.grid import Grid, survey
from jaxev.inference.optimum import Method, locate, refine
from jaxev.inference.pool import AXIS
from jaxev.inference.starts import neutral
from jaxev.model.bound import BoundModel
from jaxev.model.problem import Problem
from jaxev.noise import Dense
from jaxev.runtime.batches import Job, chunk_size
from jaxev.runtime.precision import as_dtype

_SEARCH_LANES = 8
"""In a larger model the search takes very different times on different data, and a chunk waits for its slowest."""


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
        members: Any = data.batched._replace(y=None, yerr=None)
        if common.inputs is not None:
            start = np.nanmedian(members.start, axis=0) if common.start is None else common.start
            common, members, chunk = common._replace(start=start), None, 1
        self.arguments = (model, common), members
        self.job = Job(_survey, *self.arguments, data.binding.rows, chunk) if families(model) else None

    def attach(self, grids: tuple[Grid, ...]) -> Data:
        if self.data.common.inputs is None:
            return self.data.with_own(grids=grids)
        return replace(self.data, common=self.data.common._replace(grids=jax.tree.map(lambda leaf: leaf[0], grids)))

    def run(self) -> tuple[Grid, ...]:
        return () if self.job is None else self.job.run(*self.arguments)


def lanes(model: BoundModel, rows: int, total: int) -> int:
    width = model.size + min(model.slope_count, 4 * model.size + 64) + 1
    return chunk_size(total, rows, (rows + width) * width + isinstance(model.noise, Dense) * DENSE_COPIES * rows**2)


def run_fit(data: Data, method: Method, max_steps: int, progress: tqdm | None = None, lone: bool = True) -> Estimate:
    """Unless `lone`, a single data set runs, and rounds, as it would in a batch."""
    model, steps, total = data.binding.model, np.int32(max_steps), data.total if lone else max(data.total, 2)
    chunk = max(data.total, 1) if method.shared else lanes(model, data.binding.rows, total)
    if streams(data):
        arguments = (model, data.common.start, steps), (reduce(data), data.batched.start)
        return Job(_refine_reduced, *arguments, method, chunk, AXIS, together=bool(method.shared)).run(
            *arguments, progress
        )
    # Data sets without gaps can share a factorisation, if their columns are the same.
    same_columns = method.shared or (total > 1 and not model.layout.basis.any() and model.size > 8)
    stage = partial(Stage, complete=bool(same_columns) and not data.has_gaps, together=bool(method.shared))
    surveying = Survey(data, 1 if method.shared else chunk)
    if surveying.job is None:
        return stage(_refine, data, steps, method, chunk).run(data, progress)

    simple = method.shared or model.size + model.slope_count < 6 or jax.default_backend() != "cpu"
    searched = chunk if simple else min(chunk, _SEARCH_LANES)
    locating = stage(_locate, surveying.attach(surveying.job.blank()), None, method, searched)
    grids = surveying.run()
    # Smooth models need not wait for the code that probes kinks to compile.
    known = surveying.attach(tuple(grid if grid.rough.any() else grid._replace(rough=None) for grid in grids))
    refining = stage(_refine, known.with_own(start=locating.job.blank()), steps, method, chunk)
    starts = locating.run(surveying.attach(grids), progress, share=0.5)
    return refining.run(known.with_own(start=starts), progress, share=0.5)


def _survey(common: tuple, member: Arrays | None, rows: int) -> tuple[Grid, ...]:
    model, arrays = common
    arrays = arrays if member is None else arrays.merge(member)
    model = as_dtype(model, arrays.start.dtype)
    return survey(model, arrays.inputs, neutral(model, arrays.start), jnp.zeros(rows, arrays.start.dtype))


def _locate(problem: Problem, arrays: Arrays, _: None, method: Method) -> Array:
    return locate(problem, neutral(problem.model, arrays.start), arrays.grids, method)


def _refine(problem: Problem, arrays: Arrays, max_steps: Array, method: Method) -> Estimate:
    start = arrays.start if arrays.grids else neutral(problem.model, arrays.start)
    return estimate(problem, refine(problem, start, arrays.grids or (), max_steps, method), method)


def _refine_reduced(common: tuple, member: tuple, method: Method) -> Estimate:
    (model, start, max_steps), (reduced, own_start) = common, member
    problem = Problem.of_reduced(as_dtype(model, reduced.vectors.dtype), reduced)
    return _refine(problem, Arrays(None, None, None, own_start if start is None else start), max_steps, method)
