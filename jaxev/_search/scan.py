"""Score every candidate for one component, given the others. With x shared, this is one matrix product."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxev._linalg.projection import factor_products
from jaxev._linalg.small import add, epsilon, matmul, once, solve_positive
from jaxev._linalg.vectors import mixed
from jaxev._model.bound import BoundModel
from jaxev._model.problem import Problem
from jaxev._objective.pool import Pool
from jaxev._objective.projected import Measured, Slopes, whitened_vectors
from jaxev._objective.space import Space
from jaxev._runtime.hardware import ELIMINATED
from jaxev._search.families import Family
from jaxev._search.grid import BLOCK, Grid, from_axis, lattice
from jaxev.kernels.marginal import prior_mean, under_priors

KEPT = 4
"""How many distinct candidates a scan returns."""

_SHOULDER = 0.3
"""What is left of the merit of a candidate that lies beside a better one."""

_MOST_FALL = 1.001
"""A candidate that seems to lower the RSS by more than this share of it owes that to rounding."""

_DEPENDENT_MOVE = 0.75
"""Sets the ridge that keeps moves apart where they are dependent."""


class Others(NamedTuple):
    """The fit of the other columns, while one slot is scanned."""

    natural: Array
    active: Array
    slot: Array
    weights: Array
    """What turns the `whitened_vectors` into an orthonormal basis of the fit, followed by its residual."""
    rss: Array
    variance: Array
    noise_log_det: Array


class Shortlist(NamedTuple):
    units: Array
    """Places in the grid's unit cube, best first."""
    gains: Array
    merits: Array
    """The gains, marked down for a candidate that may be only the shoulder of a better one."""


class Scanned(NamedTuple):
    shortlist: Shortlist
    binned: Array
    """The best gain in each stretch of the first dimension."""


def regress_on_others(
    family: Family, outline: Problem, space: Space, measured: Measured, active: Array, theta: Array, slot: Array
) -> Others:
    """The others may also move, to first order. Held still, they would favour a candidate that merges with one of
    them to mimic its derivative, over the one that splits a blend in two."""
    model, natural = outline.model, space.natural(measured.z)
    values, slopes, dtype = model.values(natural), Slopes.of(outline), natural.dtype
    found = under_priors(measured.projection, model.priors(values, dtype), coarse=True)

    # How the fit moves with each basis parameter, and then y, as combinations of [derivatives of columns | y].
    columns, entries = (jnp.asarray(table)[slot] for table in _of_others(family, model, slopes))
    moves = jnp.asarray(slopes.of_entry)[entries] * matmul(slopes.of_column, theta)
    targets = jnp.pad(moves, ((0, 1), (0, 1))).at[-1, -1].set(1)
    products = matmul(matmul(targets, found.products), targets.T)
    second = factor_products(products * _ridge(products, _DEPENDENT_MOVE), len(moves))
    residuals = jnp.concatenate([-matmul(targets, found.coefficients), targets], axis=1)
    of_moves = matmul(second.inverse.T, residuals[:-1])
    of_columns = jnp.pad(found.root.T[columns], ((0, 0), (0, targets.shape[1])))
    of_residual = residuals[-1] - matmul(second.inside[0], of_moves)
    weights = jnp.concatenate([of_columns, of_moves, of_residual[None]])
    rss = jnp.maximum(second.products[0, 0], 0)
    return Others(natural, active, slot, weights, rss, outline.variance(rss, values), measured.noise_log_det)


def _of_others(family: Family, model: BoundModel, slopes: Slopes) -> tuple[np.ndarray, np.ndarray]:
    """For each slot, the columns and the basis entries that may add to the others' basis. The rest would add zeros."""
    outside = np.array([~np.isin(np.arange(model.size), own) for own in family.columns(model)])
    moving = outside @ (slopes.of_entry @ slopes.of_column > 0).T
    # A correlated prior ties a slot's coefficients to the others'.
    kept = outside | model.has_gaussian
    return tuple(np.array([np.flatnonzero(row) for row in mask], int) for mask in (kept, moving))  # type: ignore[return-value]


def _ridge(products: Array, power: float) -> np.ndarray:
    """The factors that raise the diagonal by this power of the precision."""
    return 1 + epsilon(products) ** power * np.eye(products.shape[-1], dtype=products.dtype)


def apart(grid: Grid, units: Array, centre: Array) -> Array:
    """How far places are from `centre`. Below 1 they are in its basin."""
    return jnp.max(jnp.abs(units - centre) * (grid.cells / 1.6), axis=-1)


def scan(family: Family, grid: Grid, problem: Problem, others: Others, pool: Pool, bins: int) -> Scanned:
    """The best distinct candidates, by how far they lower the cost."""
    model, dtype, slot = problem.model, problem.y.dtype, others.slot
    values = model.values(others.natural)
    entries = jnp.asarray(family.entries(model.layout))[slot]
    logs = model.layout.logs[family.entries(model.layout)[0]]
    known = family.known(model)
    amplitudes = prior_mean(model.priors(values, dtype), problem.y)[jnp.asarray(family.columns(model))[slot]]

    def basis_and_residual(part: Problem) -> Array:
        return once(mixed(others.weights, once(jnp.concatenate(whitened_vectors(part, values, others.active)))))

    held = None if problem.is_tall else (problem.whitening(values), basis_and_residual(problem))

    def score(block: Array, state: tuple[Shortlist, Array]) -> tuple[Shortlist, Array]:
        kept, binned = state
        units = lattice((block * BLOCK + jnp.arange(BLOCK)).astype(dtype), grid.candidates.astype(dtype), len(logs))
        points = from_axis(grid.place(units), logs)

        def products(part: Problem) -> tuple[Array, Array]:
            candidates = jax.vmap(partial(family.candidate, model, part.inputs.terms, part.y, values, slot))(points)
            whitening, rows = held or (part.whitening(values), basis_and_residual(part))
            return whitening.products(rows, candidates)

        cross, own = problem.total(products)
        falls = jax.vmap(lambda products, pull: _fall(products, pull, known, amplitudes))(
            _beyond(cross[:-1], own), cross[-1]
        )
        inside = jnp.all((points >= model.low[entries]) & (points <= model.high[entries]), axis=1)
        falls = jnp.where(falls <= _MOST_FALL * others.rss, falls, -jnp.inf if known.any() else 0)
        gains = pool.sum(falls / (2 * others.variance))
        gains = jnp.where(inside, gains, -jnp.inf)
        if bins:
            binned = binned.at[(units[:, 0] * bins).astype(int)].max(gains)
        return _best(grid, jnp.concatenate([kept.units, units]), jnp.concatenate([kept.gains, gains])), binned

    empty = Shortlist(jnp.full((KEPT, len(logs)), 0.5, dtype), *jnp.full((2, KEPT), -jnp.inf, dtype))
    return Scanned(*lax.fori_loop(0, grid.candidates // BLOCK, score, (empty, jnp.zeros(bins, dtype))))


def _beyond(inside: Array, own: Array) -> Array:
    """The products among each candidate's columns, less those of their parts `inside` the others' orthonormal basis."""
    parts = inside[..., None] * inside[..., None, :]
    spanned = add(parts) if 0 < len(parts) <= ELIMINATED else jnp.sum(parts, axis=0)
    # The ridge makes a candidate that the others already span worth nothing.
    return own * (1 + 1e4 * epsilon(own) * np.eye(own.shape[-1], dtype=own.dtype)) - spanned


def _fall(products: Array, pull: Array, known: np.ndarray, amplitudes: Array) -> Array:
    """How far the RSS falls when a candidate's columns join, with the `known` ones at their amplitudes."""
    identity, fall = np.eye(len(pull), dtype=pull.dtype), jnp.zeros((), pull.dtype)
    if known.any():
        offset = jnp.where(known, amplitudes, 0)
        shift = matmul(products, offset)
        fall = jnp.sum(offset * (2 * pull - shift))
        pull, products = (
            jnp.where(known, 0, pull - shift),
            jnp.where(known | known[:, None], identity, products),
        )
    return fall + jnp.sum(pull * solve_positive(products, pull[None])[0])


def _best(grid: Grid, units: Array, gains: Array) -> Shortlist:
    def take(merits: Array, _: None) -> tuple[Array, Shortlist]:
        index = jnp.argmax(merits)
        merit, gaps = merits[index], apart(grid, units, units[index])
        merits = jnp.where(gaps < 2.5, jnp.minimum(merits, _SHOULDER * gains), merits)
        return jnp.where(gaps < 1, -jnp.inf, merits), Shortlist(
            units[index], jnp.where(merit > -jnp.inf, gains[index], merit), merit
        )

    return lax.scan(take, gains, length=KEPT)[1]
