"""The global search: place the components one at a time, then re-place each given the rest until none moves.

It works on the cost without its penalty term, which has no poles.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxev.inference.descent import descend
from jaxev.inference.families import Family, families
from jaxev.inference.grid import ANGLE, Grid, from_axis, to_axis
from jaxev.inference.point import Point, projected
from jaxev.inference.pool import Pool, any_lane
from jaxev.inference.scan import KEPT, fit_rest, near, scan
from jaxev.inference.space import Space
from jaxev.inference.split import can_split, split
from jaxev.kernels.small import select, varying
from jaxev.model.problem import Problem

_TOLERANCE, _STEPS, _SWEEPS = 0.1, 40, 6
_TRIES = KEPT + 1
_NOTED = 12
"""How far above the best, in nats, an optimum still matters to an integral."""

_WORTHWHILE = 0.02
"""The least fall in the cost that counts as a better basin."""


class _State(NamedTuple):
    z: Array
    active: Array
    """Which columns have been placed."""
    theta: Array
    value: Array
    merged: Array
    """Whether components have run into each other, which is seldom the global optimum."""
    idle: Array
    """How many visits have passed without a move."""
    notes: Any


class _Proposals(NamedTuple):
    """Starts to try, best first."""

    z: Array
    hopes: Array
    """The lowest cost that each might reach."""
    columns: Array
    gains: Array


def unplaced(problem: Problem) -> np.ndarray:
    """The columns that the search has to place."""
    columns = np.zeros(problem.model.size, bool)
    for family in families(problem.model):
        columns[family.columns(problem.model)] = True
    return columns


class Notes(NamedTuple):
    """What an integration wants of the search: the optima that it met, the best first, and each slot's scan."""

    z: Array
    values: Array
    curvatures: Array
    gains: Any


class Found(NamedTuple):
    z: Array
    notes: Notes
    merged: Array


def search(
    problem: Problem, space: Space, z: Array, grids: tuple[Grid, ...], pool: Pool, *, fresh: bool, bins: int = 0
) -> Found:
    """The best basin found. Unless `fresh`, the components start where z has them.

    With `bins`, it keeps notes, and also descends into basins that are some way above the best.
    """
    found = families(problem.model)
    visits = np.array([(i, slot) for i, family in enumerate(found) for slot in range(family.slots)])
    proposers = [partial(_propose, f, grid, problem, space, pool, bins) for f, grid in zip(found, grids, strict=True)]

    def pending(count: Array, state: _State) -> Array:
        """Whether some slot has not been scanned since the last move."""
        return enabled & ((count < len(visits)) | (state.idle < len(visits) - 1)) & (count < _SWEEPS * len(visits))

    def visit(carry: tuple[Array, _State]) -> tuple[Array, _State]:
        count, state = carry
        family, slot = jnp.asarray(visits)[count % len(visits)]
        proposals, wanted = lax.switch(family, proposers, state, slot), pending(count, state)
        active = state.active | proposals.columns

        def basin(z: Array) -> Point:
            return pool.total(projected(problem, space, z, penalised=False, active=active))

        def hopeful(carry: tuple[Array, _State]) -> Array:
            rank, state = carry
            return wanted & (rank < _TRIES) & (proposals.hopes[jnp.minimum(rank, _TRIES - 1)] < state.value)

        def attempt(carry: tuple[Array, _State]) -> tuple[Array, _State]:
            rank, state = carry
            options = {"tolerance": _TOLERANCE, "max_steps": _STEPS, "enabled": hopeful(carry), "coarse": True}
            point, _, _, merged = descend(basin, proposals.z[rank], space.box, **options)
            idle = jnp.where(point.value < state.value - _WORTHWHILE, 0, state.idle)
            better = _State(point.z, active, point.details.mean, point.value, merged, idle, None)
            notes, improved = state.notes, point.value < state.value
            if bins:
                notes = _note(notes, 1 + count % len(visits) * _TRIES + rank, point, jnp.all(active))
                notes = select(improved, _note(notes, 0, point, jnp.all(active)), notes)
            return rank + 1, select(improved, better, state._replace(notes=None))._replace(notes=notes)

        value = jnp.where(jnp.all(state.active == active), state.value, jnp.inf)
        state = state._replace(active=active, value=value, idle=state.idle + 1)
        if bins:
            gains = state.notes.gains.at[count % len(visits)].set(proposals.gains)
            state = state._replace(notes=state.notes._replace(gains=gains))
        return count + 1, lax.while_loop(hopeful, attempt, (varying(jnp.array(0), enabled), state))[1]

    enabled, active = pool.enabled(problem.valid), jnp.asarray(~(unplaced(problem) & fresh))
    theta, value = jnp.ones(problem.model.size, z.dtype), jnp.array(jnp.inf, z.dtype)
    rows = 1 + len(visits) * _TRIES
    notes = (
        Notes(
            jnp.tile(z, (rows, 1)),
            jnp.full(rows, value),
            jnp.zeros((rows, len(z), len(z))),
            jnp.zeros((len(visits), bins)),
        )
        if bins
        else None
    )
    state = varying(_State(z, active, theta, value, jnp.array(False), jnp.array(0), notes), enabled)
    # All lanes visit the same slot, so that they share its candidates.
    state = lax.while_loop(lambda carry: any_lane(pending(*carry)), visit, (jnp.array(0), state))[1]
    return Found(state.z, state.notes, state.merged)


def _note(notes: Notes, row: Any, point: Point, complete: Array) -> Notes:
    entries = point.z, jnp.where(complete, point.value, jnp.inf), point.curvature
    return Notes(*(table.at[row].set(entry) for table, entry in zip(notes, entries, strict=False)), notes.gains)


def _propose(
    family: Family, grid: Grid, problem: Problem, space: Space, pool: Pool, bins: int, state: _State, slot: Array
) -> _Proposals:
    model = problem.model
    entries = family.entries(model.layout)
    logs = model.layout.logs[entries[0]]
    chosen = jnp.asarray(np.eye(model.layout.size, dtype=state.z.dtype)[entries])[slot]
    columns = jnp.asarray(np.eye(model.size, dtype=bool)[family.columns(model)].any(axis=1))[slot]
    natural = space.natural(state.z)
    values = model.values(natural)
    rest = fit_rest(problem, values, state.active & ~columns, state.theta)
    variance = problem.variance(rest.rss, values)
    (units, gains), binned = scan(
        family, grid, problem, values, slot, rest, lambda fall: pool.sum(fall / (2 * variance)), bins
    )

    # A candidate can be half a cell from its optimum, which costs it this share of its gain.
    loss = min(len(logs) * ANGLE**2 / 2, 0.5)
    share = (gains + loss * jnp.abs(gains)) / pool.sum(rest.rss / (2 * variance))
    hopes = pool.sum(jax.vmap(lambda s: problem.basin_cost(rest.rss * jnp.maximum(1 - s, 0), values))(share))
    hopes += pool.sum(rest.whitening.log_det) - (_NOTED if bins else 1)
    here = near(grid, units, grid.locate(to_axis(jnp.sum(chosen * natural, axis=1), logs)))
    placed = jnp.all(state.active | ~columns) & jnp.isfinite(state.value)
    skipped = (placed & (here | family.opening)) | ~(gains > -jnp.inf)
    hopes = jnp.where(skipped, jnp.inf, jnp.where(state.merged, -jnp.inf, hopes))

    points = from_axis(grid.place(units), logs)
    starts = jnp.where(chosen.any(axis=0), jnp.sum(points[..., None] * chosen, axis=1), natural)
    apart, cancelling = natural, False
    if can_split(family, problem):
        apart, cancelling = split(family, problem, natural, state.theta, slot)
    starts, hopes = (
        jnp.concatenate([apart[None], starts]),
        jnp.append(jnp.where(placed & cancelling, -jnp.inf, jnp.inf), hopes),
    )

    # What is not worth a try goes last.
    skipped = ~(hopes < jnp.inf)
    place = jnp.where(skipped, _TRIES - jnp.cumsum(skipped), jnp.cumsum(~skipped) - 1)
    order = jnp.argmax(place == jnp.arange(_TRIES)[:, None], axis=1)
    return _Proposals(space.coordinates(starts)[order], hopes[order].astype(natural.dtype), columns, binned)
