"""The kernels of one visit of the search, and of its check for rival openings."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxev._linalg.projection import factor_products
from jaxev._linalg.small import diagonal, epsilon, once, select
from jaxev._linalg.vectors import stacked_products
from jaxev._model.problem import Problem
from jaxev._objective.pool import Pool
from jaxev._objective.projected import Measured
from jaxev._objective.space import Space
from jaxev._search.course import Course, next_slot, visited_columns
from jaxev._search.families import families, unplaced
from jaxev._search.grid import Grid
from jaxev._search.moves import propose
from jaxev._search.scan import Others, Scanned, regress_on_others, scan
from jaxev._search.split import split

_RIVAL = 0.4
"""The share of the best first candidate's gain that makes another worth a run of its own."""

_UNUSED = 0.5
"""An opening is unused if the placed columns leave this share of its sum of squares."""


def fit_others(
    outline: Problem, space: Space, course: Course, measured: Measured, *, family: int
) -> tuple[Others, Array]:
    """Also returns whether what was measured has lost too many digits."""
    model, run = outline.model, course.run
    active = run.placement.active & ~visited_columns(model, run)
    theta, slot = run.placement.basin.theta, next_slot(model, run)[1]
    others = regress_on_others(families(model)[family], outline, space, measured, active, theta, slot)
    return others, ~measured.is_accurate(others.variance, coarse=True)


def scan_candidates(
    problem: Problem, space: Space, grid: Grid, others: Others, *, family: int, bins: int, pooled: bool
) -> Scanned:
    return scan(families(problem.model)[family], grid, problem, others, Pool.of(problem, pooled), bins)


def open_visit(
    course: Course,
    outline: Problem,
    space: Space,
    grid: Grid,
    others: Others,
    scanned: Scanned,
    *,
    family: int,
    pooled: bool,
) -> tuple[Course, Array]:
    """Also returns whether the first move is a split, which is yet to be made."""
    model, run, pool = outline.model, course.run, Pool.of(outline, pooled)
    columns = visited_columns(model, run)
    moves, strengths, cancelling = propose(
        families(model)[family], grid, outline, space, pool, run.placement, columns, others, scanned
    )
    active = run.placement.active | columns
    value = jnp.where(jnp.all(run.placement.active == active), run.placement.value, jnp.inf)
    notes = run.notes
    if notes is not None:
        notes = notes._replace(gains=notes.gains.at[run.visits % len(notes.gains)].set(scanned.binned))
    is_first = run.visits == 0
    openings, strong = select(is_first, (moves.z, strengths > _RIVAL), (course.openings, course.strong))
    placement = run.placement._replace(active=active, value=value)
    visiting = run._replace(placement=placement, notes=notes, visits=run.visits + 1, idle=run.idle + 1)
    rank = jnp.where(is_first, run.opening, 0)
    return course._replace(run=visiting, moves=moves, rank=rank, openings=openings, strong=strong), cancelling


def add_split(course: Course, problem: Problem, space: Space, *, family: int) -> tuple[Course]:
    run = course.run
    slot = next_slot(problem.model, run._replace(visits=run.visits - 1))[1]
    natural = space.natural(run.placement.z)
    halves = split(families(problem.model)[family], problem.thinned(), natural, run.placement.basin, slot)
    return (course._replace(moves=course.moves._replace(z=course.moves.z.at[0].set(space.coordinates(halves)))),)


def unused_openings(_: Array, problem: Problem, space: Space, course: Course) -> tuple[Array]:
    """Which first candidates the columns of the placed components leave mostly unexplained."""
    model, part = problem.model, problem.thinned()

    def columns(z: Array) -> Array:
        return jnp.concatenate(part.columns(model.values(space.natural(z))))

    placed = columns(course.run.placement.z)[unplaced(model)]
    candidates = jax.vmap(columns)(course.openings)[:, families(model)[0].columns(model)[0]]
    stacked = once(jnp.concatenate([placed, candidates.reshape(-1, candidates.shape[-1])]))
    table = stacked_products(stacked, stacked)
    ridged = table * (1 + epsilon(table) ** 0.5 * jnp.eye(len(table), dtype=table.dtype))
    left = diagonal(factor_products(ridged, len(placed)).products).reshape(len(candidates), -1)
    whole = diagonal(table)[len(placed) :].reshape(len(candidates), -1)
    return (jnp.sum(left, axis=1) > _UNUSED * jnp.sum(whole, axis=1),)
