"""The starts that the search tries when it visits one component."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxev._linalg.small import once
from jaxev._model.problem import Problem
from jaxev._objective.pool import Pool
from jaxev._objective.projected import Basin
from jaxev._objective.space import Space
from jaxev._search.families import Family
from jaxev._search.grid import ANGLE, Grid, from_axis, to_axis
from jaxev._search.scan import KEPT, Others, Scanned, apart
from jaxev._search.split import opponent

TRIES = KEPT + 1

_MARGIN, _NOTED = 1, 12
"""How far above the best, in nats, an optimum is still worth a descent; and still matters to an integral."""


class Placement(NamedTuple):
    """Where the components are so far."""

    z: Array
    active: Array
    """Which columns have been placed."""
    basin: Basin
    value: Array
    merged: Array
    """Whether components have run into each other, which is seldom the global optimum."""


class Moves(NamedTuple):
    """Starts to try, best first."""

    z: Array
    hopes: Array
    """The lowest cost that each might reach."""


def propose(
    family: Family,
    grid: Grid,
    outline: Problem,
    space: Space,
    pool: Pool,
    state: Placement,
    columns: Array,
    others: Others,
    scanned: Scanned,
) -> tuple[Moves, Array, Array]:
    """The best candidates of a scan for the slot with these columns; and each one's merit, over the best.

    Also returns whether the slot cancels against another. The first move is then left for the split of the two.
    """
    model, natural, (units, _, merits) = outline.model, others.natural, scanned.shortlist
    entries = family.entries(model.layout)
    logs = model.layout.logs[entries[0]]
    chosen = jnp.asarray(np.eye(model.layout.size, dtype=natural.dtype)[entries])[others.slot]

    here = apart(grid, units, grid.locate(to_axis(jnp.sum(chosen * natural, axis=1), logs))) < 1
    placed = jnp.all(state.active | ~columns) & jnp.isfinite(state.value)
    skipped = (placed & (here | family.opening)) | ~(merits > -jnp.inf)
    hopes = jnp.where(skipped, jnp.inf, jnp.where(state.merged, -jnp.inf, _hopes(outline, pool, others, scanned)))
    cancelling = jnp.array(False)
    if family.can_split(model):
        cancelling = placed & opponent(family, model, state.basin, others.slot)[1]
    hopes = once(jnp.append(jnp.where(cancelling, -jnp.inf, jnp.inf), hopes).astype(natural.dtype))

    points = from_axis(grid.place(units), logs)
    starts = jnp.where(chosen.any(axis=0), jnp.sum(points[..., None] * chosen, axis=1), natural)
    starts = space.coordinates(jnp.concatenate([natural[None], starts]))
    strengths = jnp.append(0, merits / merits[0]).astype(natural.dtype)
    order = _worthwhile_first(hopes < jnp.where(placed, state.value, jnp.inf))
    return Moves(starts[order], hopes[order]), strengths[order], cancelling


def _hopes(outline: Problem, pool: Pool, others: Others, scanned: Scanned) -> Array:
    """A candidate can be half a cell from its optimum, which costs it a share of its gain."""
    units, gains, _ = scanned.shortlist
    values = outline.model.values(others.natural)
    loss = min(units.shape[1] * ANGLE**2 / 2, 0.5)
    shares = (gains + loss * jnp.abs(gains)) / pool.sum(others.rss / (2 * others.variance))
    costs = jax.vmap(lambda share: outline.basin_cost(others.rss * jnp.maximum(1 - share, 0), values))(shares)
    return pool.sum(costs + others.noise_log_det) - (_NOTED if len(scanned.binned) else _MARGIN)


def _worthwhile_first(worthwhile: Array) -> Array:
    """The order that keeps those moves in their own, and puts the rest last."""
    so_far = np.tri(TRIES, dtype=np.int32)
    place = jnp.where(worthwhile, jnp.sum(so_far * worthwhile, 1) - 1, TRIES - jnp.sum(so_far * ~worthwhile, 1))
    return once(jnp.sum((place == np.arange(TRIES)[:, None]) * np.arange(TRIES), axis=1))
