"""A model's posterior over its free parameters, as something to integrate."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxev._integrate.axes import Axes
from jaxev._integrate.importance import Target
from jaxev._integrate.poles import COLLAPSE
from jaxev._integrate.proposal import MOST_PERMUTED, Group
from jaxev._linalg.small import matmul
from jaxev._linalg.vectors import combine
from jaxev._model.bound import BoundModel
from jaxev._model.laplace import Working
from jaxev._model.layout import Role
from jaxev._model.problem import Problem
from jaxev._objective.cost import Marginal, integrate_out
from jaxev._search.families import families
from jaxev._search.ordering import exchangeable, ordering
from jaxev.kernels.marginal import flat_mask, times

_WIDE_SHARE, _WIDE = 0.1, 1.6
"""Some draws of θ are spread wider than the Laplace approximation, so that heavier tails get finite weights."""


class Evaluation(NamedTuple):
    log_value: Array
    marginal: Marginal
    theta: Array
    """For counts, the draw that corrected the Laplace approximation."""


def axes_of(problem: Problem, start: Array) -> Axes:
    """A scale without bounds gets the width at which it alone would explain the spread of y."""
    model, layout = problem.model, problem.model.layout
    typical = jnp.zeros_like(start)
    defaulted = [p for p in layout.parameters if p.role in (Role.SCALE, Role.MATRIX) and not p.bounded]
    if defaulted:
        spread = jnp.ones((), start.dtype)
        if model.noise.link == "identity":
            spread = jnp.std(problem.y, where=problem.present)
            spread = jnp.where(spread > 0, spread, jnp.max(jnp.abs(problem.y)))
        values = model.values(jnp.where(layout.variances, 1, start))
    for parameter in defaulted:
        entries = layout.slices[parameter.name]
        # Where σ multiplies error bars, it is in their units.
        per_sigma = 1 if problem.yerr is None else jnp.mean(problem.yerr, where=problem.present)
        if not parameter.terms:
            typical = typical.at[entries].set(model.noise.scale_width(spread, per_sigma))
            continue
        block = model.blocks[parameter.terms[0]]
        prior = block.prior.block(values, start.dtype)
        columns = jnp.concatenate(block.columns(values, problem.inputs.terms[parameter.terms[0]], problem.y))
        squares = jnp.mean(times([prior.root], columns.T) ** 2, axis=0, where=problem.present[:, None])
        relative = block.prior.relative and "sigma" in model.noise.scales
        width = (per_sigma if relative else spread) * lax.rsqrt(
            block.prior.pool(squares[~flat_mask((prior,))], parameter.shape)
        )
        if parameter.role is Role.MATRIX:
            rows, sides = np.tril_indices(len(width))
            width = jnp.where(rows == sides, width[rows], width[rows] / width[sides])
        typical = typical.at[entries].set(width)
    return Axes(layout, model.low, model.high, typical)


def groups_of(model: BoundModel) -> tuple[Group, ...]:
    groups = []
    for family in families(model):
        if family.opening:
            continue
        entries = family.entries(model.layout)
        moving = next((names for terms, names in exchangeable(model) if set(family.terms) <= terms), None)
        fold = "keep"
        if 1 < family.slots <= MOST_PERMUTED and all(p.uniform for p in family.parameters):
            fold = "shuffle" if moving is None else "sort" if moving == list(family.parameters) else "keep"
        groups.append(Group(tuple(map(tuple, entries.tolist())), fold))  # type: ignore[arg-type]
    return tuple(groups)


def log_labellings(model: BoundModel) -> float:
    """Sorted components stand for this many orders."""
    return sum(math.lgamma(model.blocks[min(terms)].count + 1) for terms, _ in exchangeable(model))


def evaluate(problem: Problem, natural: Array, key: Array | None) -> Evaluation:
    """The likelihood with θ, and any σ in closed form, integrated out. For counts, an unbiased estimate of it."""
    noise, values = problem.model.noise, problem.model.values(natural)
    if noise.gaussian or key is None:
        marginal = integrate_out(problem, values, key=key)
        return Evaluation(-marginal.cost, marginal, marginal.solution.mean)
    keys, working = jax.random.split(key, 3), problem.whitening(values)
    assert isinstance(working, Working)
    marginal = integrate_out(problem, values, problem.system(values, working), keys[0])
    root = marginal.solution.root
    white = jax.random.normal(keys[1], root.shape[1:], root.dtype)
    white *= jnp.where(jax.random.uniform(keys[2]) < _WIDE_SHARE, _WIDE, 1)
    wide = jnp.sum(white**2) / 2 * (1 - _WIDE**-2) - len(white) * math.log(_WIDE)
    log_ratio = -jnp.logaddexp(math.log(1 - _WIDE_SHARE), math.log(_WIDE_SHARE) + wide)
    theta = marginal.solution.mean + matmul(root, white)
    predictor = jnp.zeros_like(problem.y) + combine(theta, problem.columns(values))
    return Evaluation(working.excess(predictor, problem.y) + log_ratio - marginal.cost, marginal, theta)


def log_posterior(
    problem: Problem, axes: Axes, position: Array, key: Array | None, volume: Array
) -> tuple[Array, Array]:
    """The integrand, and whether the position is cut out. `volume` is the penalty term at the mode."""
    found = evaluate(problem, axes.natural(position), key)
    solution = found.marginal.solution
    value = found.log_value + axes.log_prior(position)
    value = jnp.where(axes.holds(position) & (solution.singular == 0) & jnp.isfinite(value), value, -jnp.inf)
    return value, problem.model.has_poles & (solution.log_det < volume - COLLAPSE)


def target_of(problem: Problem, axes: Axes, volume: Array, lanes: int, *, folded: bool = True) -> Target:
    """If `folded`, components must be sorted, and count for all their labellings."""
    model = problem.model

    def one(draw: tuple[Array, Array]) -> tuple[Array, Array]:
        position, seed = draw
        key = None if model.noise.gaussian else jax.random.key(seed)
        value, cut = log_posterior(problem, axes, position, key, volume)
        if folded:
            in_order = jnp.all(ordering(model, position).entries == np.arange(len(position)))
            value = jnp.where(in_order, value, -jnp.inf)
        return value + log_labellings(model), cut

    return Target(lambda *draws: lax.map(one, draws, batch_size=min(lanes, len(draws[0]))), groups_of(model))
