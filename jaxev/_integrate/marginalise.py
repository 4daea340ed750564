"""Integrate one data set's likelihood over all of a model's parameters."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxev._integrate.axes import Axes
from jaxev._integrate.importance import Budget, Integral, importance_sample
from jaxev._integrate.integrand import axes_of, evaluate, target_of
from jaxev._integrate.modes import first_proposal
from jaxev._integrate.poles import MOST_MASS, log_pole_mass
from jaxev._integrate.proposal import Proposal
from jaxev._integrate.tempering import temper
from jaxev._linalg.small import diagonal, select
from jaxev._model.problem import Problem
from jaxev._objective.cost import NO_MODE
from jaxev._search.families import families
from jaxev._search.grid import Grid
from jaxev._search.optima import Optima
from jaxev._search.ordering import ordering
from jaxev._search.starts import neutral
from jaxev._uncertainty.diagnosis import column_range, data_cause
from jaxev._uncertainty.status import Cause, Status
from jaxev.kernels.criteria import exact_rss

_SINGLE_POINT = 1.5
"""A column whose sum is below this multiple of its largest entry hardly reaches a second point."""


@dataclass(frozen=True)
class Plan:
    kept: int
    """Draws."""
    lanes: int
    """Draws evaluated at once."""


class Modes(NamedTuple):
    """What the integration starts from."""

    proposal: Proposal | None
    mode: Array
    merged: Array


class Outcome(NamedTuple):
    log_value: Any
    error: Any
    status: Any
    effective: Any
    pole_mass: Any
    """The share of the integral that was cut out."""
    natural: Any
    """Draws of the flat parameter vector."""
    seeds: Any
    cause: Any = None
    """If the status is `DEGENERATE` or `INVALID_DATA`."""


def find_modes(problem: Problem, given: Array, optima: Optima | None, grids: tuple[Grid, ...]) -> Modes:
    model, start = problem.model, neutral(problem.model, given)
    if optima is None:
        return Modes(None, start, jnp.array(False))
    axes = axes_of(problem, start)
    positions, precisions = jax.vmap(lambda *one: _on_axes(problem, axes, *one))(
        optima.natural, optima.stretch, optima.curvatures
    )
    scans, first = [], 0
    for family, grid in zip(families(model), grids, strict=True):
        if not family.opening:
            entries = family.entries(model.layout)[:, 0]
            source = jnp.asarray(ordering(model, optima.natural[0]).entries)[entries]
            scans.append((grid, optima.gains[first + jnp.argmax(source[:, None] == entries, axis=1)]))
        first += family.slots
    groups = target_of(problem, axes, start, 1).groups
    proposal = first_proposal(axes, positions, -optima.costs, precisions, groups, tuple(scans))
    return Modes(proposal, positions[0], optima.merged)


def _on_axes(problem: Problem, axes: Axes, natural: Array, stretch: Array, curvature: Array) -> tuple[Array, Array]:
    """An optimum and its precision, with the components sorted."""
    layout = axes.layout
    # A variance near zero has most of its mass, along its logarithm, at a fraction of its standard error.
    error = jnp.minimum(jnp.abs(diagonal(curvature)) ** -0.5, 10) * stretch
    natural = jnp.where(layout.variances, jnp.clip(jnp.maximum(natural, error / 2), max=problem.model.high), natural)
    position, slope = jax.jvp(axes.position, (natural,), (stretch,))
    order = ordering(problem.model, natural).entries
    return position[order], (curvature / slope / slope[:, None])[order][:, order]


def marginalise(
    problem: Problem, given: Array, modes: Modes, key: Array, budget: Budget, plan: Plan, *, tempered: bool = False
) -> tuple[Outcome, Modes]:
    """By importance sampling, which also returns the proposal that it has learnt; or, from that, by tempering."""
    model, start = problem.model, neutral(problem.model, given)
    axes, key = axes_of(problem, start), _own_key(problem, key)
    problem = problem.compress(model.values(start))
    at_mode = evaluate(problem, axes.natural(modes.mode), None)
    solution = at_mode.marginal.solution
    # An exact fit makes the integral over σ diverge.
    causes = {
        Cause.NO_MODE: solution.singular == NO_MODE,
        Cause.HUGE_COLUMN: _is_out_of_range(problem, axes.natural(modes.mode)),
        Cause.DEPENDENT_COLUMN: solution.singular > 0,
        Cause.EXACT: model.noise_is_free & (solution.rss <= exact_rss(solution.mean, solution.norms)),
        Cause.POLE: model.has_poles & modes.merged,
    }
    cause = jnp.select(list(causes.values()), [cause.value for cause in causes], Cause.REGULAR.value)
    cause = jnp.where(problem.valid, cause, data_cause(problem))
    proposal, zero = modes.proposal, jnp.zeros_like(at_mode.log_value)
    if proposal is None and model.noise.gaussian:
        seeds = jnp.zeros(plan.kept, jnp.uint32)
        integral = Integral(
            at_mode.log_value, zero, True, zero + plan.kept, zero - jnp.inf, jnp.zeros((plan.kept, 0)), seeds
        )
        return conclude(integral, axes, cause), modes

    proposal = proposal or Proposal(jnp.zeros((2, 0)), jnp.zeros((2, 0, 0)), jnp.log(np.full(2, 0.5)), ())
    target = target_of(problem, axes, solution.log_det, plan.lanes)
    if tempered:
        integral = temper(target, proposal, key, plan.kept)
    else:
        integral, proposal = importance_sample(target, proposal, key, budget, plan.kept, cause == Cause.REGULAR.value)
    if model.has_poles and target.groups:
        unfolded = target_of(problem, axes, solution.log_det, plan.lanes, folded=False)
        log_mass = log_pole_mass(unfolded, proposal, axes, jax.random.fold_in(key, 2**31))
        integral = integral._replace(log_cut=jnp.maximum(integral.log_cut, log_mass))
    return conclude(integral, axes, cause), modes._replace(proposal=proposal if model.layout.size else None)


def _is_out_of_range(problem: Problem, natural: Array) -> Array:
    """Whether a column is so near the end of the floats that the integral would be cut off there.

    That does not apply to the tail of a peak beyond the data, which meets a single point however far away it is.
    """
    model, part = problem.model, problem.thinned()
    if not any(block.moves for block in model.filled):
        return jnp.array(False)
    sizes = jnp.where(part.present, jnp.abs(jnp.concatenate(part.columns(model.values(natural)))), 0)
    heights, (least, most) = jnp.max(sizes, axis=1), column_range(natural.dtype)
    spread = jnp.sum(sizes, axis=1) > _SINGLE_POINT * heights
    return jnp.any((heights > most) | ((heights < least) & spread & model.scale_free))


def _own_key(problem: Problem, key: Array) -> Array:
    """Different for different data, so that their errors are independent, but the same in any batch and any units."""
    marks = np.random.default_rng(0).integers(2**32, size=min(len(problem.y) - 1, 256), dtype=np.uint32)
    rises = jnp.diff(problem.y[: len(marks) + 1]) > 0
    return jax.random.fold_in(key, jnp.sum(jnp.where(rises, marks, 0), dtype=jnp.uint32))


def conclude(integral: Integral, axes: Axes, cause: Array) -> Outcome:
    """`cause` is what is known to be wrong before the integral is taken."""
    pole_mass = jax.nn.sigmoid(integral.log_cut - integral.log_value)
    cause = jnp.where((cause == Cause.REGULAR.value) & (pole_mass > MOST_MASS), Cause.POLE.value, cause)
    valid = cause // 10 != Status.INVALID_DATA.value
    status = jnp.where(
        integral.reliable & jnp.isfinite(integral.log_value), Status.OK.value, Status.NOT_CONVERGED.value
    )
    status = jnp.where(cause != Cause.REGULAR.value, Status.DEGENERATE.value, status)
    status = jnp.where(valid, status, Status.INVALID_DATA.value).astype(jnp.int32)
    numbers = integral.log_value, integral.error, axes.natural(integral.positions)
    refused = (status == Status.DEGENERATE.value) | ~valid
    log_value, error, natural = select(refused, jax.tree.map(lambda leaf: leaf * jnp.nan, numbers), numbers)
    return Outcome(
        log_value, error, status, integral.effective, pole_mass, natural, integral.seeds, cause.astype(jnp.int32)
    )
