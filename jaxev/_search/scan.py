"""Score every candidate for one component, given the others. With x shared, this is one matrix product."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxev._linalg.small import UNROLLED, add, epsilon, matmul, solve_positive
from jaxev._linalg.vectors import combine, vectors
from jaxev._model.part import Values
from jaxev._model.problem import Problem
from jaxev._objective.projected import Slopes, masked
from jaxev._search.families import Family
from jaxev._search.grid import BLOCK, Grid, from_axis, lattice
from jaxev.kernels.marginal import BlockPrior, centred, prior_mean, regress

KEPT = 4
"""How many distinct candidates a scan returns."""


_SHOULDER = 0.3


class Rest(NamedTuple):
    """The fit of the other columns."""

    rows: Callable[[Problem], Array]
    """Those columns, then the residual, for the problem or a part of its rows."""
    root: Array
    """What makes the columns orthonormal."""
    rss: Array


class Shortlist(NamedTuple):
    units: Array
    """Places in the grid's unit cube, best first."""
    gains: Array
    merits: Array
    """The gains, marked down for a candidate that may be only the shoulder of a better one."""


def fit_rest(problem: Problem, values: Values, active: Array, theta: Array) -> Rest:
    """The others may also move, to first order. Held still, they would favour a candidate that merges with one of
    them to mimic its derivative, over the one that splits a blend in two."""
    model, dtype = problem.model, problem.y.dtype
    priors, slopes = model.priors(values, dtype), Slopes.of(problem)
    entries = slopes.of_entry[model.layout.basis & (len(active) > 1)]

    def blocks(part: Problem) -> list[Array]:
        whitening = part.whitening(values)
        columns, y, *_ = part.system(values, whitening)
        columns, weights = masked(columns, active), matmul(slopes.of_column, theta)
        rows = vectors(slopes.rows(part, values, whitening, active))
        moves = [add(weights[i] * rows[i] for i in np.flatnonzero(entry))[None] for entry in entries]
        return [*columns, *moves, centred(columns, y, priors)[None]]

    *columns, y = problem.shortened(blocks)
    found = regress(columns, [y], (*priors, BlockPrior.uniform(len(entries), dtype)), coarse=True)

    def rows(part: Problem) -> Array:
        *own, target = blocks(part) if problem.is_tall else (*columns, y)
        return jnp.concatenate([*own, target - combine(found.coefficients[0], own)])

    return Rest(rows, found.root, found.products[0, 0])


def apart(grid: Grid, units: Array, centre: Array) -> Array:
    """How far places are from `centre`. Below 1 they are in its basin."""
    return jnp.max(jnp.abs(units - centre) * (grid.cells / 1.6), axis=-1)


def scan(
    family: Family,
    grid: Grid,
    problem: Problem,
    values: Values,
    slot: Array,
    rest: Rest,
    weigh: Callable[[Array], Array],
    bins: int,
) -> tuple[Shortlist, Array]:
    """The best distinct candidates, and the best gain in each of `bins` stretches of the first dimension.

    `weigh` turns a fall in the RSS into the gain that is reported.
    """
    model, dtype = problem.model, problem.y.dtype
    entries = jnp.asarray(family.entries(model.layout))[slot]
    logs = model.layout.logs[family.entries(model.layout)[0]]
    known = family.known(model)
    amplitudes = prior_mean(model.priors(values, dtype), problem.y)[jnp.asarray(family.columns(model))[slot]]

    held = None if problem.is_tall else (problem.whitening(values), rest.rows(problem))

    def score(block: Array, state: tuple[Shortlist, Array]) -> tuple[Shortlist, Array]:
        kept, binned = state
        units = lattice((block * BLOCK + jnp.arange(BLOCK)).astype(dtype), grid.candidates.astype(dtype), len(logs))
        points = from_axis(grid.place(units), logs)

        def products(part: Problem) -> tuple[Array, Array]:
            candidates = jax.vmap(partial(family.candidate, model, part.inputs.terms, part.y, values, slot))(points)
            whitening, rows = held or (part.whitening(values), rest.rows(part))
            return whitening.products(rows, candidates)

        cross, own = problem.total(products)
        falls = jax.vmap(lambda products, pull: _fall(products, pull, known, amplitudes))(
            _beyond(rest.root, cross[:-1], own), cross[-1]
        )
        inside = jnp.all((points >= model.low[entries]) & (points <= model.high[entries]), axis=1)
        gains = weigh(jnp.where(falls <= 1.001 * rest.rss, falls, jnp.where(known.any(), -jnp.inf, 0)))
        gains = jnp.where(inside, gains, -jnp.inf)
        if bins:
            binned = binned.at[(units[:, 0] * bins).astype(int)].max(gains)
        return _best(grid, jnp.concatenate([kept.units, units]), jnp.concatenate([kept.gains, gains])), binned

    empty = Shortlist(jnp.full((KEPT, len(logs)), 0.5, dtype), *jnp.full((2, KEPT), -jnp.inf, dtype))
    return lax.fori_loop(0, grid.candidates // BLOCK, score, (empty, jnp.zeros(bins, dtype)))


def _beyond(root: Array, cross: Array, own: Array) -> Array:
    """The products among each candidate's columns, once the other columns are projected out of them."""
    if len(root) > UNROLLED:
        inside = matmul(root.T, cross.reshape(len(root), -1)).reshape(cross.shape)
        spanned = jnp.sum(inside[..., None] * inside[..., None, :], axis=0)
    else:
        rows = [add(weights[i] * cross[i] for i in range(len(root))) for weights in root.T]
        spanned = add(row[..., None] * row[..., None, :] for row in rows)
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
