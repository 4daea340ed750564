"""Starts for the parameters that the search does not place: those of the noise and the priors."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxev._linalg.small import epsilon, reciprocal
from jaxev._model.bound import BoundModel
from jaxev._model.layout import Role
from jaxev._model.noise import White
from jaxev._model.problem import Problem
from jaxev._objective.cost import integrate_out
from jaxev._objective.projected import masked
from jaxev._objective.space import Space
from jaxev._search.families import families
from jaxev.kernels.criteria import exact_rss
from jaxev.kernels.marginal import BlockPrior, centred, flat_mask, regress, times

_TRIALS = 9
_LEAST_PIVOT = 1e-7
_VAGUE = 1e6
"""The pilot fit's prior variances, over those at which a column would just be noticed."""


class Seeds(NamedTuple):
    """For every entry. Only variances differ from their natural values, 1 and 0."""

    start: Array
    unit: Array
    """The size below which the data hardly notice it."""
    floor: Array


def seed_variances(problem: Problem, natural: Array, active: np.ndarray | None) -> Seeds:
    """Starts for the variances from a pilot fit under vague priors, with a unit and a floor for each."""
    model, layout, dtype = problem.model, problem.model.layout, problem.y.dtype
    unit, floor = jnp.ones_like(natural), jnp.zeros_like(natural)
    values = model.values(jnp.where(layout.variances, 1, jnp.where(layout.matrices, 0, natural)))
    columns, y, *_ = problem._replace(model=model.replace(noise=White(1.0))).system(values)
    estimates = lengths = jnp.zeros(0, dtype)
    rss = jnp.sum(y**2)
    if model.size:
        columns = columns if active is None else masked(columns, active)
        priors = model.priors(values, dtype)
        y = centred(columns, y, priors)
        scaled = times([prior.root for prior in priors], jnp.concatenate(columns).T).T
        lengths = jnp.sum(scaled**2, axis=1)
        flat, vague = flat_mask(priors), _VAGUE * reciprocal(lengths)
        pilot = BlockPrior(0 * vague, vague, jnp.where(flat, 1, jnp.sqrt(vague)), tuple(flat.tolist()))
        found = regress([scaled], [y[None]], (pilot,))
        estimates, rss = found.coefficients[0], found.products[0, 0]
        rss = jnp.maximum(rss, exact_rss(estimates, found.norms))
    spare = problem.points - model.size
    noise = jnp.where(spare >= 2, rss / spare, jnp.maximum(0.1 * jnp.sum(y**2), rss) / problem.points)
    # Data that are all zero have no scale, and the least RSS would overflow the priors, which are in the noise's units.
    noise = jnp.where(jnp.any(y != 0), noise, epsilon(y))

    seeded = natural
    for parameter in layout.parameters:
        entries = layout.indices(parameter.name)[parameter.variances]
        if not len(entries):
            continue
        if parameter.terms:
            block, offset = model.blocks[parameter.terms[0]], model.offsets[parameter.terms[0]]
            own = slice(offset, offset + block.size)
            gaussian = ~flat[own]
            length = block.prior.pool(lengths[own][gaussian], parameter.shape)
            noticed = noise / jnp.where(length > 0, length, 1)
            start = noticed + block.prior.pool(estimates[own][gaussian] ** 2, parameter.shape)
            scale = noise if block.prior.relative and "sigma" in model.noise.scales else 1
            start, step, least = start / scale, noticed / scale, jnp.zeros((), dtype)
            if parameter.role is Role.MATRIX:
                # At a pivot of exactly zero the column of L under it has no gradient, and would be stuck.
                least = jnp.where(np.arange(len(step)) < len(step) - 1, _LEAST_PIVOT * step, 0)
                rows, sides = np.tril_indices(len(step))
                unit = unit.at[layout.slices[parameter.name]].set(jnp.sqrt(step[rows] / step[sides]))
        else:
            start, step, least = model.noise.seed(noise, problem.yerr, problem.present)
        unit, floor = unit.at[entries].set(step), floor.at[entries].set(least)
        seeded = seeded if parameter.started else seeded.at[entries].set(start)
    return Seeds(seeded, unit, floor)


def swept(model: BoundModel) -> np.ndarray:
    """The entries without a start that neither the search nor the pilot fit gives one."""
    placed = {p.name for family in families(model) for p in family.parameters}
    return model.layout.mask(lambda p: p.role in (Role.BASIS, Role.SHAPE) and not p.started and p.name not in placed)


def sweep(problem: Problem, space: Space, z: Array, total: Callable[[Array], Array]) -> Array:
    """Try values across the range of each swept entry in turn; for one without bounds, across magnitudes."""
    model = problem.model
    entries = np.flatnonzero(swept(model))
    box = space.box
    poles = model.has_poles and not model.has_gaussian and swept(model)[model.layout.basis].any()

    def cost(z: Array) -> Array:
        marginal = integrate_out(problem, model.values(space.natural(z)))
        return total(marginal.cost - (marginal.log_det if poles else 0))

    bounded = box.bounded
    rounds = jnp.where(jnp.all(bounded[entries]), min(len(entries), 2), 3)

    def trial(index: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        centre, best, lowest = state
        round_, position, rank = jnp.unravel_index(index, (3, len(entries), _TRIALS))
        centre = jnp.where(rank == 0, best, centre)
        share = ((rank + 0.5 + 0.3 * (round_ == 1)) / _TRIALS).astype(z.dtype)
        decades = jnp.array([18, 9, 2], z.dtype)[round_] * (rank - _TRIALS // 2) / _TRIALS
        moved = jnp.where(
            bounded,
            box.lower + share * (box.upper - box.lower),
            space.coordinates(space.natural(centre) * 10**decades),
        )
        candidate = box.clip(jnp.where(jnp.arange(len(z)) == jnp.asarray(entries)[position], moved, centre))
        value = cost(candidate)
        better = value < lowest
        return centre, jnp.where(better, candidate, best), jnp.where(better, value, lowest)

    return lax.fori_loop(0, rounds * len(entries) * _TRIALS, trial, (z, z, jnp.array(jnp.inf, z.dtype)))[1]
