"""The starts that the search tries when it visits one component."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxev._model.problem import Problem
from jaxev._objective.space import Space
from jaxev._optimize.pool import Pool
from jaxev._search.families import Family
from jaxev._search.grid import ANGLE, Grid, from_axis, to_axis
from jaxev._search.scan import KEPT, apart, fit_rest, scan
from jaxev._search.split import can_split, split

TRIES = KEPT + 1
_NOTED = 12
"""How far above the best, in nats, an optimum still matters to an integral."""


class Placement(NamedTuple):
    """Where the components are so far."""

    z: Array
    active: Array
    """Which columns have been placed."""
    theta: Array
    value: Array
    merged: Array
    """Whether components have run into each other, which is seldom the global optimum."""


class Moves(NamedTuple):
    """Starts to try, best first."""

    z: Array
    hopes: Array
    """The lowest cost that each might reach."""
    strengths: Array
    """Each one's merit in the scan, over the best."""
    columns: Array
    binned: Array
    """The scan's gains along the first dimension."""


def propose(
    family: Family, grid: Grid, problem: Problem, space: Space, pool: Pool, bins: int, state: Placement, slot: Array
) -> Moves:
    """The best candidates of a scan, and a split if that may help."""
    model = problem.model
    entries = family.entries(model.layout)
    logs = model.layout.logs[entries[0]]
    chosen = jnp.asarray(np.eye(model.layout.size, dtype=state.z.dtype)[entries])[slot]
    columns = jnp.asarray(np.eye(model.size, dtype=bool)[family.columns(model)].any(axis=1))[slot]
    natural = space.natural(state.z)
    values = model.values(natural)
    rest = fit_rest(problem, values, state.active & ~columns, state.theta)
    variance = problem.variance(rest.rss, values)
    (units, gains, merits), binned = scan(
        family, grid, problem, values, slot, rest, lambda fall: pool.sum(fall / (2 * variance)), bins
    )

    # A candidate can be half a cell from its optimum, which costs it this share of its gain.
    loss = min(len(logs) * ANGLE**2 / 2, 0.5)
    share = (gains + loss * jnp.abs(gains)) / pool.sum(rest.rss / (2 * variance))
    hopes = pool.sum(jax.vmap(lambda s: problem.basin_cost(rest.rss * jnp.maximum(1 - s, 0), values))(share))
    hopes += pool.sum(problem.total(lambda part: part.whitening(values).log_det)) - (_NOTED if bins else 1)
    here = apart(grid, units, grid.locate(to_axis(jnp.sum(chosen * natural, axis=1), logs))) < 1
    placed = jnp.all(state.active | ~columns) & jnp.isfinite(state.value)
    skipped = (placed & (here | family.opening)) | ~(merits > -jnp.inf)
    hopes = jnp.where(skipped, jnp.inf, jnp.where(state.merged, -jnp.inf, hopes))

    points = from_axis(grid.place(units), logs)
    starts = jnp.where(chosen.any(axis=0), jnp.sum(points[..., None] * chosen, axis=1), natural)
    halves, cancelling = natural, jnp.array(False)
    if can_split(family, problem):
        halves, cancelling = split(family, problem.thinned(), natural, state.theta, slot)
    starts, hopes = (
        jnp.concatenate([halves[None], starts]),
        jnp.append(jnp.where(placed & cancelling, -jnp.inf, jnp.inf), hopes),
    )

    # What is not worth a try goes last.
    skipped = ~(hopes < jnp.where(placed, state.value, jnp.inf))
    place = jnp.where(skipped, TRIES - jnp.cumsum(skipped), jnp.cumsum(~skipped) - 1)
    order = jnp.argmax(place == jnp.arange(TRIES)[:, None], axis=1)
    strengths = jnp.append(0, merits / merits[0]).astype(natural.dtype)
    return Moves(
        space.coordinates(starts)[order], hopes[order].astype(natural.dtype), strengths[order], columns, binned
    )
