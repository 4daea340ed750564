"""The global search: place the components one at a time, then re-place each given the rest until none moves.

It works on the cost without its penalty term, which has no poles. Moving one component at a time cannot
turn a row of dips into the row of peaks between them, so the whole is repeated from each strong first
candidate that the result has left unused, and from the others too while components end up merged.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxev._linalg.projection import project
from jaxev._linalg.small import diagonal, replace_if, select, varying
from jaxev._model.problem import Problem
from jaxev._objective.point import Point
from jaxev._objective.projected import projected
from jaxev._objective.space import Space
from jaxev._optimize.descent import descend
from jaxev._optimize.lanes import Allowance, any_lane, remaining
from jaxev._optimize.pool import Pool
from jaxev._search.families import families
from jaxev._search.grid import Grid, from_axis
from jaxev._search.moves import TRIES, Placement, propose
from jaxev._search.scan import KEPT

_TOLERANCE, _STEPS, _SWEEPS = 0.1, 40, 6
_WORTHWHILE = 0.02
"""The least fall in the cost that counts as a better basin."""

_RIVAL = 0.4
"""The share of the best first candidate's gain that makes another worth a run of its own."""

_TIED_TRIALS = (0.5, 0.25, 0.75, 0.1)
"""For each rerun, where a tied parameter lies among its candidates."""


class Notes(NamedTuple):
    """What an integration wants of the search: the optima that it met, the best first, and each slot's scan."""

    z: Array
    values: Array
    curvatures: Array
    gains: Any


class Found(NamedTuple):
    placement: Placement
    notes: Any
    postponed: Array


class _Run(NamedTuple):
    placement: Placement
    notes: Any
    postponed: Array
    idle: Array
    """How many visits have passed without a move."""
    openings: Array
    """The starts of the first visit."""
    strong: Array


def unplaced(problem: Problem) -> np.ndarray:
    """The columns that the search has to place."""
    columns = np.zeros(problem.model.size, bool)
    for family in families(problem.model):
        columns[family.columns(problem.model)] = True
    return columns


def search(
    problem: Problem,
    space: Space,
    z: Array,
    grids: tuple[Grid, ...],
    pool: Pool,
    *,
    fresh: bool,
    bins: int = 0,
    allowance: Allowance = None,
) -> Found:
    """The best basin found. Unless `fresh`, the components start where z has them.

    With `bins`, it keeps notes, and also descends into basins that are some way above the best.
    """
    found, valid = families(problem.model), pool.enabled(problem.valid)
    visits = np.array([(i, slot) for i, family in enumerate(found) for slot in range(family.slots)])
    value, rows = jnp.array(jnp.inf, z.dtype), KEPT + len(visits) * TRIES
    placement = Placement(
        z, jnp.asarray(~(unplaced(problem) & fresh)), jnp.ones(problem.model.size, z.dtype), value, jnp.array(False)
    )
    notes = Notes(
        jnp.tile(z, (rows, 1)), jnp.full(rows, value), jnp.zeros((rows, len(z), len(z))), jnp.zeros((len(visits), bins))
    )
    openings = jnp.tile(z, (TRIES, 1)), jnp.zeros(TRIES, bool)
    blank = varying(_Run(placement, notes if bins else None, jnp.array(False), jnp.array(0), *openings), valid)
    run = partial(_run, problem, space, grids, pool, visits, bins, allowance)
    # A rival pattern takes several components, and a baseline or a third to carry it.
    if not fresh or sum(family.slots for family in found if not family.opening) == 1 or problem.model.size < 3:
        return Found(*run(blank, valid, jnp.array(0))[:3])

    def unused(openings: Array, z: Array) -> Array:
        """Which first candidates the columns of the components at z leave mostly unexplained."""

        def columns(z: Array, chosen: np.ndarray) -> Array:
            return jnp.concatenate(problem.thinned().columns(problem.model.values(space.natural(z))))[chosen]

        candidates = jax.vmap(lambda z: columns(z, found[0].columns(problem.model)[0]))(openings)
        rows = candidates.reshape(-1, candidates.shape[-1])
        left = diagonal(project([columns(z, unplaced(problem))], [rows], coarse=True).products)
        return jnp.sum(left.reshape(len(candidates), -1), 1) > jnp.sum(candidates**2, (1, 2)) / 2

    def restart(state: tuple[Array, Array, _Run]) -> tuple[Array, Array, _Run]:
        turn, untried, best = state
        rank = jnp.argmax(untried)
        trial = run(blank._replace(postponed=best.postponed), untried.any(), rank)
        better = (turn == 0) | (trial.placement.value < best.placement.value - _WORTHWHILE)
        best, other = select(better, (trial, best), (best, trial))
        best = best._replace(postponed=trial.postponed)
        untried &= (jnp.arange(TRIES) > rank) & ~trial.postponed
        rivals = untried & trial.strong
        rivals &= replace_if(rivals.any(), unused, rivals, trial.openings, trial.placement.z)
        untried = jnp.where(best.placement.merged, untried & (jnp.arange(TRIES) < KEPT), rivals)
        if bins:
            entry = [table[0] for table in other.notes[:3]]
            best = best._replace(notes=select(turn > 0, _note(best.notes, turn, *entry), best.notes))
        return turn + 1, untried, best

    state = jnp.array(0), valid & jnp.ones(TRIES, bool), blank
    return Found(*lax.while_loop(lambda state: any_lane(state[1].any()), restart, state)[2][:3])


def _run(
    problem: Problem,
    space: Space,
    grids: tuple[Grid, ...],
    pool: Pool,
    visits: np.ndarray,
    bins: int,
    allowance: Allowance,
    start: _Run,
    enabled: Array,
    opening: Array,
) -> _Run:
    """One placement and its sweeps. An `opening` above zero is the rank of the only first candidate to try."""
    pairs = zip(families(problem.model), grids, strict=True)
    proposers = [partial(propose, family, grid, problem, space, pool, bins) for family, grid in pairs]

    tied, trial = _tied_trial(problem, space, grids[0], start.placement.z, opening)

    def pending(count: Array, state: _Run) -> Array:
        """Whether some slot has not been scanned since the last move."""
        unscanned = (count < len(visits)) | (state.idle < len(visits) - 1)
        return enabled & ~state.postponed & unscanned & (count < _SWEEPS * len(visits))

    def visit(carry: tuple[Array, _Run]) -> tuple[Array, _Run]:
        count, state = carry
        family, slot = jnp.asarray(visits)[count % len(visits)]
        moves, wanted = lax.switch(family, proposers, state.placement, slot), pending(count, state)
        active, first = state.placement.active | moves.columns, jnp.where(count == 0, opening, 0)

        held = tied & (opening > 0) & (count < len(visits) - 1)
        box = space.box.holding(held, trial) if tied.any() else space.box

        def basin(z: Array) -> Point:
            return pool.total(projected(problem, space, z, active=active))

        def hopeful(carry: tuple[Array, _Run]) -> Array:
            rank, state = carry
            more = rank < jnp.where(first > 0, first + 1, TRIES)
            return (
                wanted & ~state.postponed & more & (moves.hopes[jnp.minimum(rank, TRIES - 1)] < state.placement.value)
            )

        def attempt(carry: tuple[Array, _Run]) -> tuple[Array, _Run]:
            rank, state = carry
            options: dict[str, Any] = {
                "tolerance": _TOLERANCE,
                "max_steps": _STEPS,
                "enabled": hopeful(carry),
                "coarse": True,
                "allowance": remaining(allowance, state.postponed),
            }
            descent = descend(basin, moves.z[rank], box, **options)
            point, merged, postponed = descent.point, descent.runaway, descent.postponed
            notes, lowest = state.notes, state.placement.value
            if bins:
                entry = point.z, jnp.where(jnp.all(active), point.value, jnp.inf), point.curvature
                notes = _note(notes, KEPT + count % len(visits) * TRIES + rank, *entry)
                notes = select(point.value < lowest, _note(notes, 0, *entry), notes)
            reached = Placement(point.z, active, point.details.mean, point.value, merged)
            idle = jnp.where(point.value < lowest - _WORTHWHILE, 0, state.idle)
            placement = select(point.value < lowest, reached, state.placement)
            return rank + 1, state._replace(placement=placement, notes=notes, postponed=postponed, idle=idle)

        value = jnp.where(jnp.all(state.placement.active == active), state.placement.value, jnp.inf)
        openings, strong = select(count == 0, (moves.z, moves.strengths > _RIVAL), (state.openings, state.strong))
        notes = state.notes
        if bins:
            notes = notes._replace(gains=notes.gains.at[count % len(visits)].set(moves.binned))
        placement = state.placement._replace(active=active, value=value)
        state = _Run(placement, notes, state.postponed, state.idle + 1, openings, strong)
        return count + 1, lax.while_loop(hopeful, attempt, (varying(first, enabled), state))[1]

    # All lanes visit the same slot, so that they share its candidates.
    return lax.while_loop(lambda carry: any_lane(pending(*carry)), visit, (jnp.array(0), start))[1]


def _tied_trial(problem: Problem, space: Space, grid: Grid, z: Array, opening: Array) -> tuple[np.ndarray, Array]:
    """The tied entries that a rerun holds while it places the components, and their values.

    Left free, a tied width swells to cover a blend, and the components that follow merge to make up for it.
    """
    first, layout = families(problem.model)[0], problem.model.layout
    tied = layout.mask(lambda parameter: first.opening and parameter in first.parameters and not parameter.components)
    entries = first.entries(layout)[0]
    placed = grid.place(jnp.full(len(entries), jnp.array(_TIED_TRIALS, z.dtype)[opening - 1]))
    return tied, space.coordinates(space.natural(z).at[entries].set(from_axis(placed, layout.logs[entries])))


def _note(notes: Notes, row: Any, *entry: Array) -> Notes:
    z, values, curvatures = (table.at[row].set(value) for table, value in zip(notes, entry, strict=False))
    return Notes(z, values, curvatures, notes.gains)
