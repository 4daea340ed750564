"""From within a basin to its optimum, on the model's own cost."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxev._linalg.small import epsilon
from jaxev._model.bound import BoundModel
from jaxev._model.criterion import LeastSquares
from jaxev._model.problem import Problem
from jaxev._objective.job import Job
from jaxev._objective.point import Trial
from jaxev._objective.routes import Evaluate, objective_of
from jaxev._objective.space import Box, Space
from jaxev._optimize.descent import Descent, Rules, descend
from jaxev._optimize.kinks import settle
from jaxev._optimize.method import Method, shared_entries
from jaxev._optimize.shared import descend_together
from jaxev._runtime.lanes import TRACED, Flags, Held
from jaxev._search.families import families

_TOLERANCE, _ROUNDINGS = 2e-7, 1e3
"""In standard errors; but not below this many times the precision."""

_OPTAX_TOLERANCE, _GRADIENT_TOLERANCE = 1e-4, 1e-3
"""For the user's optimiser; and on the gradient's length, where there is no curvature."""

_ROUGH_TOLERANCE = 3e-3
"""At a kink convergence is slow, and this is within a thousandth of a nat."""

_FIRST_PIVOT = 0.03
_ROUNDS = 4


class Start(NamedTuple):
    space: Held[Space]
    z: Held[Array]
    active: Held[Array]
    """Which columns have been placed."""


def finish(job: Job, start: Start, rough: Flags | None, max_steps: Any, method: Method) -> Held[Descent]:
    """`rough` says where the columns have kinks, if anywhere."""
    lanes, model = job.lanes, job.model
    if not model.layout.size:
        trial = objective_of(job, start.space, start.active).at(start.z, lanes.everywhere, lanes.everywhere)
        return lanes.view(_without_parameters, trial)
    if lanes is not TRACED and (method.optimizer is not None or not model.has_curvature):
        return lanes.call(_finish_in_one_kernel, job.problem, start, rough, max_steps, method=method)

    shared = shared_entries(model, method)
    partly_shared = shared.any() and not shared.all()
    rough = None if partly_shared else rough
    tolerance = lanes.view(_tolerance, job.outline, rough, by_optax=method.optimizer is not None)
    objective = objective_of(job, start.space, start.active, pooled=bool(shared.all()))
    rules, enabled = _rules(model, method), job.enabled(bool(method.shared))

    def descend_within(z: Held[Array], box: Held[Box], where: Flags) -> Held[Descent]:
        if partly_shared:
            return descend_together(job, objective, z, box, tolerance, max_steps, rules, tuple(shared.tolist()))
        return descend(objective, z, box, tolerance, max_steps, rules, where)

    def descend_from(z: Held[Array], where: Flags) -> Held[Descent]:
        if model.layout.matrices.any():
            return _with_raised_pivots(job, descend_within, objective.blank, z, start.space, where)
        return descend_within(z, lanes.view(_box_of, start.space), where)

    if rough is None:
        return descend_from(start.z, enabled)
    entries = np.unique(np.concatenate([family.entries(model.layout).ravel() for family in families(model)]))
    searched = tuple(entries.tolist())
    return settle(job, descend_from, objective.blank, start.z, start.space, searched, rough, bool(method.shared))


def _rules(model: BoundModel, method: Method) -> Rules:
    has_poles = model.has_poles and not any(model.g_blocks)
    return Rules(
        method.optimizer,
        by_digits=bool(model.layout.basis.all() and model.has_curvature and not method.shared),
        approach=tuple(model.layout.basis.tolist()) if has_poles else None,
    )


def _tolerance(outline: Problem, rough: Array | None, *, by_optax: bool) -> Any:
    tolerance = _OPTAX_TOLERANCE if by_optax else max(_TOLERANCE, _ROUNDINGS * epsilon(outline.y))
    tolerance = tolerance if outline.model.has_curvature else _GRADIENT_TOLERANCE
    return tolerance if rough is None else jnp.where(rough, _ROUGH_TOLERANCE, tolerance)


def _box_of(space: Space) -> Box:
    return space.box


def _without_parameters(trial: Trial) -> Descent:
    return Descent.at(trial.point, steps=0, converged=True)


def _finish_in_one_kernel(problem: Problem, start: Start, rough: Any, max_steps: Array, *, method: Method) -> Descent:
    """A line search calls the cost from within a step, and a first-order method takes thousands of cheap steps."""
    return finish(Job.traced(problem, pooled=bool(method.shared)), start, rough, max_steps, method)


def _in_rounds(job: Job, rounds: int, one_round: Callable, blank: Held[Evaluate], z: Held[Array]) -> Held[Descent]:
    """`one_round(turn, last)`, each from the last one's descent; the first from a blank one at z."""
    lanes = job.lanes

    def body(turn: Any, last: Held[Descent], running: Flags) -> tuple[Held[Descent], Flags]:
        return one_round(turn, last), running & (turn + 1 < rounds)

    return lanes.repeat(body, lanes.call(_blank_descent, blank, z), lanes.everywhere)[0]


def _blank_descent(blank: Evaluate, z: Array) -> Descent:
    return Descent.at(blank(z), -1, False)


def _with_raised_pivots(
    job: Job, descend_within: Callable, blank: Held[Evaluate], z: Held[Array], space: Held[Space], where: Flags
) -> Held[Descent]:
    """A covariance's pivots are first kept well above zero, where the columns of L under them can still turn."""

    def one_round(turn: Any, last: Held[Descent]) -> Held[Descent]:
        return descend_within(*job.lanes.call(_raised_at_first, job.outline, space, last, turn), where)

    return _in_rounds(job, 2, one_round, blank, z)


def _raised_at_first(outline: Problem, space: Space, last: Descent, turn: Array) -> tuple[Array, Box]:
    raised = outline.model.layout.matrices & (space.box.lower > 0) & (turn == 0)
    return last.point.z, space.box._replace(lower=jnp.where(raised, _FIRST_PIVOT, space.box.lower))


def without_flat_log_det(model: BoundModel) -> BoundModel:
    return model.replace(criterion=LeastSquares())


def alternate(job: Job, start: Start, rough: Flags | None, max_steps: Any, method: Method) -> Held[Descent]:
    """Tune the basis parameters without the flat columns' determinant, and the rest with it, in turn.

    The two sets are orthogonal in the information, so a few rounds suffice, as in iterated generalised least squares.
    """
    lanes, plain = job.lanes, job.with_model(without_flat_log_det)
    if job.model.layout.basis.all():
        return finish(plain, start, rough, max_steps, method)

    def holding(last: Held[Descent], *, basis: bool) -> Start:
        return Start(*lanes.call(_holding, job.outline, start.space, last, basis=basis), start.active)

    def one_round(turn: Any, last: Held[Descent]) -> Held[Descent]:
        rest = finish(job, holding(last, basis=True), None, lanes.view(_none_at_first, max_steps, turn), method)
        found = finish(plain, holding(rest, basis=False), rough, max_steps, method)
        return lanes.call(_each_in_its_own_cost, job.outline, found, rest)

    return _in_rounds(job, _ROUNDS, one_round, objective_of(job, start.space, start.active).blank, start.z)


def _holding(outline: Problem, space: Space, last: Descent, *, basis: bool) -> tuple[Space, Array]:
    return space.holding(outline.model.layout.basis == basis, last.point.z), last.point.z


def _none_at_first(max_steps: Array, turn: Array) -> Array:
    return jnp.where(turn == 0, 0, max_steps)


def _each_in_its_own_cost(outline: Problem, of_basis: Descent, of_rest: Descent) -> Descent:
    """Each set must be stationary in its own cost."""
    basis = outline.model.layout.basis
    return of_basis._replace(
        point=of_basis.point._replace(gradient=jnp.where(basis, of_basis.point.gradient, of_rest.point.gradient)),
        gradients=jnp.where(basis, of_basis.gradients, of_rest.gradients),
        converged=of_basis.converged & of_rest.converged,
    )
