"""The data sets of one block under one model, as the optimiser and the search take them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxev._model.bound import BoundModel
from jaxev._model.problem import Problem
from jaxev._objective.cost import fixed_log_det
from jaxev._objective.pool import Pool
from jaxev._runtime.lanes import TRACED, Flags, Held, Lanes


class Summary(NamedTuple):
    """What kernels need to know of a data set's points, if they do not read them."""

    points: Array
    flaw: Array
    fixed_log_det: Array
    lower_limits: dict[str, Array]
    """Of the noise's parameters, where the points narrow their range."""
    reduced: Any
    """The system in M + 1 rows, if no parameter changes it."""


class Job(NamedTuple):
    lanes: Lanes
    model: BoundModel
    """For questions of structure, between kernels."""
    problem: Held[Problem]
    outline: Held[Problem]
    """The problem without its functions and its points. Kernels that take only this serve many models."""
    summary: Held[Summary]
    valid: Flags
    any_valid: Flags
    """Among data sets that share parameters."""

    @classmethod
    def of(
        cls, lanes: Lanes, model: BoundModel, problem: Problem, outline: BoundModel, *, rows: int, pooled: bool = False
    ) -> "Job":
        """`problem` and the model's `outline` are held values. If `pooled`, the data sets share parameters."""
        reducible = model.has_fixed_design and model.size + 1 < rows and not any(model.orthonormal)
        summary, flags = lanes.call(_summarise, problem, reducible=reducible, pooled=pooled)
        without_points = lanes.view(_without_points, outline, summary)
        return cls(lanes, model, without_points if reducible else problem, without_points, summary, *lanes.read(flags))

    @classmethod
    def traced(cls, problem: Problem, *, pooled: bool = False) -> "Job":
        return cls.of(TRACED, problem.model, problem, problem.model, rows=len(problem.y), pooled=pooled)

    def enabled(self, pooled: bool) -> Flags:
        """The lanes that take part: an invalid data set keeps step with those that it shares parameters with."""
        return self.any_valid if pooled else self.valid

    def with_model(self, change: Callable[[BoundModel], BoundModel]) -> "Job":
        problem, outline = (self.lanes.view(_with_model, p, change=change) for p in (self.problem, self.outline))
        return self._replace(model=change(self.model), problem=problem, outline=outline)

    def gaussian(self, natural: Held[Array] | None = None) -> "Job":
        """With the Gaussian noise that matches the likelihood at these parameters, or else near the data."""
        if self.model.noise.gaussian:
            return self
        working = self.lanes.call(_working_data, self.problem, natural)
        job = self.with_model(BoundModel.with_unit_noise)
        return job._replace(problem=self.lanes.view(_with_working_data, job.problem, working))


def _summarise(problem: Problem, *, reducible: bool, pooled: bool) -> tuple[Summary, list[Array]]:
    model = problem.model
    values = model.values(jnp.ones(model.layout.size, problem.y.dtype))
    summary = Summary(
        problem.points,
        problem.flaw,
        fixed_log_det(problem, values),
        model.noise.lower_limits(problem.inputs.noise, problem.present),
        problem.compress(values).compressed if reducible else None,
    )
    return summary, [problem.valid, Pool.of(problem, pooled).enabled(problem.valid)]


def _without_points(model: BoundModel, summary: Summary) -> Problem:
    return Problem.without_points(model, summary.points, summary.flaw, summary.reduced)


def _with_model(problem: Problem, *, change: Callable[[BoundModel], BoundModel]) -> Problem:
    return problem._replace(model=change(problem.model))


def _working_data(problem: Problem, natural: Array | None) -> list:
    gaussian = problem.gaussian(None if natural is None else problem.model.values(natural))
    return [gaussian.y, gaussian.yerr]


def _with_working_data(problem: Problem, working: list) -> Problem:
    return problem._replace(y=working[0], yerr=working[1])
