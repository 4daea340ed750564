"""A cost as the optimiser asks for it, and the two routes to a model's own."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxev._model.bound import BoundModel
from jaxev._model.problem import Problem
from jaxev._objective.cost import root_width
from jaxev._objective.general import general
from jaxev._objective.job import Job, Summary
from jaxev._objective.point import Linear, Point, Trial, blank_point
from jaxev._objective.pool import Pool
from jaxev._objective.projected import Measured, measure, projected
from jaxev._objective.space import Space
from jaxev._runtime.lanes import TRACED, Flags, Held, Lanes

Evaluate = Callable[[Array], Point]


class Objective(ABC):
    lanes: Lanes

    @property
    @abstractmethod
    def blank(self) -> Held[Evaluate]:
        """Gives a point of the right shapes that any finite one beats."""

    @abstractmethod
    def at(self, z: Held[Array], where: Flags, careful: Flags) -> Held[Trial]:
        """The point at z. It is accurate in the lanes that are `careful`."""


@dataclass(frozen=True)
class Function(Objective):
    """Any function of z, within a trace."""

    evaluate: Evaluate
    lanes = TRACED

    @property
    def blank(self) -> Evaluate:
        def blank(z: Array) -> Point:
            point = jax.tree.map(jnp.zeros_like, jax.eval_shape(self.evaluate, z))
            return blank_point(z, point.details, has_curvature=point.curvature is not None)

        return blank

    def at(self, z: Array, where: Flags, careful: Flags) -> Trial:
        return Trial(self.evaluate(z), True)


class _OfModel(Objective):
    def __init__(self, job: Job, space: Held[Space], *, pooled: bool):
        """If `pooled`, it is the sum over the data sets."""
        self.lanes, self.job, self.space, self.pooled = job.lanes, job, space, pooled

    @property
    def blank(self) -> Held[Evaluate]:
        return self.lanes.view(_blank_of, self.job.outline)


class General(_OfModel):
    """Reverse-mode differentiation of the cost, in all parameters."""

    def at(self, z: Held[Array], where: Flags, careful: Flags) -> Held[Trial]:
        point = self.lanes.call(_general_point, self.job.problem, self.space, z, where=where, pooled=self.pooled)
        return self.lanes.view(Trial, point, accurate=True)


class Projected(_OfModel):
    """Variable projection, in the basis parameters alone, on the columns that are `active`."""

    def __init__(self, job: Job, space: Held[Space], active: Held[Array], *, pooled: bool, coarse: bool = False):
        super().__init__(job, space, pooled=pooled)
        self.active, self.coarse = active, coarse

    def at(self, z: Held[Array], where: Flags, careful: Flags) -> Held[Trial]:
        measured = self.measured_stably(self.measured(z, where & ~careful), z, where & careful)
        arguments = self.job.outline, self.job.summary, self.space, measured
        return self.lanes.view(_projected_trial, *arguments, coarse=self.coarse, pooled=self.pooled)

    def measured(self, z: Held[Array], where: Flags) -> Held[Measured]:
        return self.lanes.call(measure, self.job.problem, self.space, z, self.active, where=where)

    def measured_stably(self, measured: Held[Measured], z: Held[Array], where: Flags) -> Held[Measured]:
        """Replaces what was measured in these lanes. Most fits never need it, and so never compile it."""

        def again(z: Held[Array]) -> Held[Measured]:
            arguments = self.job.problem, self.space, z, self.active
            return self.lanes.update(_measure_stably, (measured,), *arguments, where=where)[0]

        return self.lanes.when(where, again, measured, z)


def objective_of(job: Job, space: Held[Space], every_column: Held[Array], *, pooled: bool = False) -> Objective:
    """The model's own cost, by the cheaper of the two routes that applies."""
    if is_separable(job.model):
        return Projected(job, space, every_column, pooled=pooled)
    return General(job, space, pooled=pooled)


def is_separable(model: BoundModel) -> bool:
    """Whether variable projection gives the model's own cost."""
    plain = not any(model.g_blocks) and model.noise.gaussian
    # Only the general route has a determinant that is neither whole nor absent.
    partial = model.has_gaussian if model.drops_flat_log_det else any(model.orthonormal)
    return bool(plain and not partial and model.layout.basis.all() and model.has_few_slopes)


def evaluator(problem: Problem, space: Space) -> Evaluate:
    """One data set's cost within a kernel."""
    objective = objective_of(Job.traced(problem), space, jnp.ones(problem.model.size, bool))
    return lambda z: objective.at(z, TRACED.everywhere, TRACED.everywhere).point


def _blank_of(outline: Problem) -> Evaluate:
    return partial(_blank, outline.model)


def _blank(model: BoundModel, z: Array) -> Point:
    basis = model.layout.basis.sum() if model.has_curvature else 0
    linear = Linear.blank(z, model.size, root_width(model), basis)
    return blank_point(z, linear, has_curvature=model.has_curvature)


def _general_point(problem: Problem, space: Space, z: Array, *, pooled: bool) -> Point:
    return Pool.of(problem, pooled).total(general(problem, space, z))


def _measure_stably(_: Measured, *arguments: Any) -> tuple[Measured]:
    return (measure(*arguments, stable=True),)


def _projected_trial(
    outline: Problem, summary: Summary, space: Space, measured: Measured, *, coarse: bool, pooled: bool
) -> Trial:
    constant = summary.fixed_log_det if any(outline.model.orthonormal) and not coarse else 0.0
    return Pool.of(outline, pooled).total_trial(projected(outline, space, measured, constant, coarse=coarse))
