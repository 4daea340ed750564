"""A model's posterior over its free parameters, as something to integrate."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxev._integrate.scatter import MOST_PERMUTED, Group
from jaxev._linalg.small import matmul
from jaxev._linalg.vectors import combine
from jaxev._model.bound import BoundModel
from jaxev._model.laplace import Working
from jaxev._model.layout import Parameter, Role
from jaxev._model.problem import Problem
from jaxev._objective.cost import Marginal, integrate_out
from jaxev._search.families import families
from jaxev._search.ordering import exchangeable
from jaxev.kernels.marginal import flat_mask, times

_WIDE_SHARE, _WIDE = 0.1, 1.6
"""Some draws of θ are spread wider than the Laplace approximation, so that heavier tails get finite weights."""


class Evaluation(NamedTuple):
    log_value: Array
    marginal: Marginal
    theta: Array
    """For counts, the draw that corrected the Laplace approximation."""


def defaulted_scales(model: BoundModel) -> list[Parameter]:
    return [p for p in model.layout.parameters if p.role in (Role.SCALE, Role.MATRIX) and not p.bounded]


def prior_widths(problem: Problem, start: Array) -> Array:
    """A scale without bounds gets the width at which it alone would explain the spread of y."""
    model, layout = problem.model, problem.model.layout
    typical = jnp.zeros_like(start)
    defaulted = defaulted_scales(model)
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
    return typical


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
