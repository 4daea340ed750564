"""The stages of a fit over a batch."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array
from tqdm import tqdm

from jaxev._batch.stages import Stage, Survey, lanes
from jaxev._batch.streaming import reduce, streams
from jaxev._io.data import Arrays, Data
from jaxev._io.limits import check_results
from jaxev._model.problem import Problem
from jaxev._optimize.lanes import AXIS, Allowance
from jaxev._optimize.method import Method
from jaxev._runtime.batches import Job
from jaxev._runtime.precision import as_dtype
from jaxev._search.optimum import locate, refine
from jaxev._search.starts import neutral
from jaxev._uncertainty.estimate import Estimate, estimate

_POSTPONED = 8
"""One in this many of a chunk's data sets may be postponed."""


def run_fit(data: Data, method: Method, max_steps: int, progress: tqdm | None = None, lone: bool = True) -> Estimate:
    """Unless `lone`, a single data set runs, and rounds, as it would in a batch."""
    check_results(data.binding.model, data.total)
    found = _run_stages(data, method, max_steps, progress, lone)
    return found._replace(cost=found.cost - data.origins.log_det(data.binding.model, found.params))


def _run_stages(data: Data, method: Method, max_steps: int, progress: tqdm | None, lone: bool) -> Estimate:
    model, steps, total = data.binding.model, np.int32(max_steps), data.total if lone else max(data.total, 2)
    chunk = max(data.total, 1) if method.shared else lanes(model, data.binding.rows, total)
    together = bool(method.shared)
    if streams(data):
        arguments = (model, data.common.start, steps), (reduce(data), data.batched.start)
        return Job(_refine_reduced, *arguments, method, chunk, AXIS, together).run(*arguments, progress)
    # Data sets without gaps can share a factorisation, if their columns are the same.
    same_columns = together or (total > 1 and not model.layout.basis.any() and model.size > 8)
    complete = same_columns and not data.has_gaps

    def passes(fn: Callable, data: Data, chunk: int) -> _Passes:
        return _Passes(
            partial(Stage, fn, static=method, chunk=chunk, complete=complete, together=together),
            data,
            steps,
            0 if together else chunk // _POSTPONED,
        )

    searched = chunk if together else _search_lanes(data, chunk)
    chunk = chunk if same_columns else lanes(model, data.binding.rows, total, fewest=2)
    surveying = Survey(data, 1 if together else searched)
    if surveying.job is None:
        return passes(_refine, data, chunk).run(data, progress)

    locating = passes(_locate, surveying.attach(surveying.job.blank()), searched)
    grids = surveying.run()
    # Smooth models need not wait for the code that probes kinks to compile.
    known = surveying.attach(tuple(grid if grid.rough.any() else grid._replace(rough=None) for grid in grids))
    refining = passes(_refine, known.with_own(start=locating.blank), chunk)
    starts = locating.run(surveying.attach(grids), progress, share=0.5)
    return refining.run(known.with_own(start=starts), progress, share=0.5)


def _search_lanes(data: Data, chunk: int) -> int:
    """Candidates that differ between data sets fill the cache; and a larger model's search time varies widely."""
    model = data.binding.model
    if jax.default_backend() != "cpu":
        return chunk
    return min(chunk, 4 if data.common.inputs is None else 8 if model.size + model.slope_count >= 6 else chunk)


class _Passes:
    """A stage whose chunks may each postpone `allowance` slow data sets, which then run again side by side."""

    def __init__(self, stage: Callable[..., Stage], data: Data, max_steps: np.int32, allowance: int):
        self._stage, self._max_steps, self._allowance = stage, max_steps, allowance
        self._first = self._make(data)

    def _make(self, data: Data) -> Stage:
        # The slowest of a few chunks sets the time anyway.
        worthwhile = data.total > 2 * _POSTPONED * self._allowance
        return self._stage(data, (self._max_steps, np.int32(self._allowance * worthwhile) if self._allowance else None))

    @property
    def blank(self) -> Any:
        return self._first.job.blank()[0]

    def run(self, data: Data, progress: tqdm | None, share: float = 1) -> Any:
        results, postponed = self._first.run(data, progress, share)
        late = np.flatnonzero(postponed)
        while late.size:
            part = data[late]
            again, postponed = self._make(part).run(part)
            for whole, some in zip(jax.tree.leaves(results), jax.tree.leaves(again), strict=True):
                whole[late] = some
            late = late[postponed]
        return results


def _locate(problem: Problem, arrays: Arrays, limits: tuple[Array, Allowance], method: Method) -> tuple[Array, Array]:
    return locate(problem, neutral(problem.model, arrays.start), arrays.grids, method, limits[1])


def _refine(problem: Problem, arrays: Arrays, limits: tuple[Array, Allowance], method: Method) -> tuple[Estimate, Any]:
    start = arrays.start if arrays.grids else neutral(problem.model, arrays.start)
    problem = problem.compress(problem.model.values(start))
    optimum = refine(problem, start, arrays.grids or (), limits[0], method, limits[1])
    return estimate(problem, optimum, method), optimum.descent.postponed


def _refine_reduced(common: tuple, member: tuple, method: Method) -> Estimate:
    (model, start, max_steps), (reduced, own_start) = common, member
    problem = Problem.of_reduced(as_dtype(model, reduced.vectors.dtype), reduced)
    arrays = Arrays(None, None, None, own_start if start is None else start)
    return _refine(problem, arrays, (max_steps, None), method)[0]
