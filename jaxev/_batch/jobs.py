"""Hand a batch to an algorithm, a block of data sets at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxev._batch.stages import lanes as chunk_of
from jaxev._io.data import Arrays, Data
from jaxev._model.bound import BoundModel
from jaxev._model.problem import Problem, Reduced
from jaxev._objective.job import Job
from jaxev._runtime.batches import numbers_of_each, over_batch
from jaxev._runtime.hardware import Plan, own_scan_chunk
from jaxev._runtime.host import HostLanes
from jaxev._runtime.lanes import Held
from jaxev._runtime.precision import as_dtype
from jaxev._runtime.progress import Progress
from jaxev._search.families import families
from jaxev._search.grid import Grid, Survey, survey

Grids = tuple[Grid, ...]

_STATE_COPIES = 8
"""About how many matrices of the order of a model's parameters and columns pass from one kernel to the next."""

_FEW_COLUMNS = 8
"""Up to this many are factored for each data set, even where one factorisation would serve."""


@dataclass(frozen=True)
class Work:
    """What an algorithm gets for one block."""

    job: Job
    whole: Held[Problem]
    """With its points, even if the job's has been reduced."""
    given: Held[Array]
    """The starts."""
    survey: Survey


@dataclass
class Batch:
    """
    Attributes:
        together: Whether the data sets share parameters.
        lone: If not, a single data set runs, and rounds, as it would in a batch.
        reduced: Each data set's factors, in place of its points.
    """

    data: Data
    together: bool = False
    lone: bool = True
    reduced: Reduced | None = None

    def __post_init__(self) -> None:
        data = self.data
        dtype = data.batched.y.dtype
        self.model = data.binding.model if dtype == np.float64 else as_dtype(data.binding.model, dtype)
        self.outline = self.model.outline()
        total = data.total if self.lone else max(data.total, 2)
        # Data sets without gaps can share a factorisation, if their columns are the same.
        fixed = total > 1 and not self.model.layout.basis.any() and self.model.size > _FEW_COLUMNS
        same_columns = (self.together or fixed) and self.reduced is None
        self.complete = same_columns and not data.has_gaps
        self.finite_x = self.reduced is None and _is_finite(data.common.inputs)
        self.plan = Plan.whole(data.total) if self.together else self._plan(total, same_columns)

    def run(
        self, algorithm: Callable[[Work], Any], progress: Progress | None = None, grids: Grids | None = None
    ) -> Any:
        """The held result that the algorithm returns for each block, stacked, in NumPy."""
        data = self.data
        if grids is None and self.plan.capacity > 1 and data.common.inputs is not None:
            grids = self.grids()
        own, common = (grids, None) if data.common.inputs is None else (None, grids)
        batched = data.batched if self.reduced is None else Arrays(None, None, None, data.batched.start)

        def on_block(lanes: HostLanes, members: tuple[Arrays, Reduced | None]) -> Any:
            return algorithm(self._block(lanes, *members, common))

        members, same_everywhere = (batched._replace(grids=own), self.reduced), (self.model, data.common)
        return over_batch(on_block, members, self.plan, progress=progress, divided=same_everywhere, rehearsed=True)

    def grids(self) -> Grids:
        """The search's grids, in NumPy. Their leading axis is over the data sets, or has length 1 if x is common."""
        data, common = self.data, self.data.common
        if not families(self.model):
            return ()
        members, plan = data.batched, self.plan
        if common.inputs is not None:
            start = np.nanmedian(members.start, axis=0) if common.start is None else common.start
            gaps = np.zeros((1, data.binding.rows), start.dtype)
            if data.used is not None:
                gaps[:, ~data.used] = np.nan
            common, members = common._replace(yerr=None, start=start), Arrays(None, gaps, None, None)
            plan = Plan(1, 1, 1, 1)

        def on_block(lanes: HostLanes, members: Arrays) -> Any:
            problem, given = self._problem(lanes, common, members), _starts(lanes, common, members)
            return lanes.call(_listed, *survey(lanes, self.model, problem, lanes.common(self.outline), given).grids)

        return tuple(over_batch(on_block, members, plan, divided=(self.model, data.common), rehearsed=True))

    def _plan(self, total: int, same_columns: bool) -> Plan:
        model, data = self.model, self.data
        rows = data.binding.rows if self.reduced is None else self.reduced.vectors.shape[-1]
        chunk = chunk_of(model, rows, total, 8 if same_columns else 2, wide=same_columns)
        scan_chunk = chunk_of(model, rows, total, wide=True) if families(model) else chunk
        if data.common.inputs is None:
            scan_chunk = own_scan_chunk(scan_chunk)
        state = _STATE_COPIES * (model.size + model.layout.size * model.has_curvature) ** 2 + 32 * model.layout.size
        return Plan.of(total, chunk, numbers_of_each(self.reduced or data.batched), state, scan_chunk)

    def _block(self, lanes: HostLanes, members: Arrays, reduced: Reduced | None, grids: Grids | None) -> Work:
        common, outline = self.data.common, lanes.common(self.outline)
        given = _starts(lanes, common, members)
        if reduced is None:
            problem = self._problem(lanes, common, members)
        else:
            problem = lanes.view(Problem.of_reduced, outline, lanes.members(reduced))
        job = Job.of(lanes, self.model, problem, outline, rows=self.data.binding.rows, pooled=self.together)
        if grids is None and members.grids is None:
            return Work(job, problem, given, survey(lanes, self.model, problem, outline, given))
        rough = np.zeros_like(lanes.everywhere)
        for grid in members.grids if grids is None else grids:
            rough[: lanes.count] |= grid.rough
        if grids is None:
            held = tuple(lanes.members(grid, has_data=False) for grid in members.grids)
        else:
            held = tuple(lanes.common(Grid(*(side[0] for side in grid))) for grid in grids)
        return Work(job, problem, given, Survey(held, rough if rough.any() else None))

    def _problem(self, lanes: HostLanes, common: Arrays, members: Arrays) -> Held[Problem]:
        arrays = (
            lanes.common((self.model, common._replace(start=None))),
            lanes.members(members._replace(start=None, grids=None)),
        )
        problem = lanes.view(_problem_of, *arrays, complete=self.complete, finite_x=self.finite_x)
        if not jax.tree.leaves(members.inputs):
            return problem
        # Each data set has its own x, whose gaps are better filled once than in every kernel.
        return lanes.view(_with_filled_x, problem, lanes.call(_filled_x, problem))


def _starts(lanes: HostLanes, common: Arrays, members: Arrays) -> Held[Array]:
    return lanes.members(members.start, has_data=False) if common.start is None else lanes.common(common.start)


def _listed(*grids: Grid) -> list[Grid]:
    return list(grids)


def _problem_of(common: tuple[BoundModel, Arrays], member: Arrays, **promises: bool) -> Problem:
    model, arrays = common
    return arrays.merge(member).problem(model, **promises)


def _filled_x(problem: Problem) -> list:
    return [jax.tree.leaves(problem.inputs), problem.flaw]


def _with_filled_x(problem: Problem, filled: list) -> Problem:
    leaves, flaw = filled
    return problem._replace(inputs=jax.tree.unflatten(jax.tree.structure(problem.inputs), leaves), flaw=flaw)


def _is_finite(inputs: Any) -> bool:
    leaves = jax.tree.leaves(inputs)
    return inputs is not None and all(isinstance(leaf, np.ndarray) and np.isfinite(leaf).all() for leaf in leaves)
