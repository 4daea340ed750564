"""Where one data set stands in the search, and what it does next. Nothing here reads its points."""

from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxev._linalg.small import once, select
from jaxev._model.bound import BoundModel
from jaxev._model.problem import Problem
from jaxev._objective.point import Point, blank_point
from jaxev._objective.projected import Basin
from jaxev._objective.space import Box, Space
from jaxev._optimize import descent
from jaxev._optimize.descent import Descent, Progress, Rules
from jaxev._search.families import families
from jaxev._search.finish import Start
from jaxev._search.grid import Grid, from_axis
from jaxev._search.moves import TRIES, Moves, Placement
from jaxev._search.scan import KEPT

RULES = Rules(coarse=True)
_TOLERANCE, _STEPS = 0.1, 40
"""Of each descent."""

_SWEEPS = 6
"""The most visits to each component in a run."""

_WORTHWHILE = 0.02
"""The least fall in the cost that counts as a better basin."""

_TIED_TRIALS = (0.5, 0.25, 0.75, 0.1)
"""For each further run, where a tied parameter lies among its candidates."""


class Notes(NamedTuple):
    """What an integration wants of the search: the optima that it met, the best first, and each slot's scan."""

    z: Array
    values: Array
    curvatures: Array
    gains: Any

    def with_row(self, row: Any, needed: Array, *entry: Array) -> "Notes":
        chosen = needed & (jnp.arange(len(self.values)) == row)
        pairs = zip(self[:3], entry, strict=True)
        z, values, curvatures = (jnp.where(chosen.reshape(-1, *[1] * new.ndim), new, old) for old, new in pairs)
        return Notes(z, values, curvatures, self.gains)


class Run(NamedTuple):
    placement: Placement
    notes: Notes | None
    visits: Array
    """How many have begun."""
    idle: Array
    """How many of those have passed since the last move."""
    opening: Array
    """Above zero, it is the rank of the only first candidate to try."""

    @classmethod
    def at(cls, model: BoundModel, z: Array, active: Array, bins: int, opening: Any = 0) -> "Run":
        worst, zero = jnp.array(jnp.inf, z.dtype), jnp.int32(0)
        placement = Placement(z, active, Basin.blank(model.size, z.dtype), worst, jnp.array(False))
        slots = len(slots_of(model))
        rows = KEPT + slots * TRIES
        curvatures, gains = jnp.zeros((rows, len(z), len(z)), z.dtype), jnp.zeros((slots, bins), z.dtype)
        notes = Notes(jnp.tile(z, (rows, 1)), jnp.full(rows, worst), curvatures, gains)
        return cls(placement, notes if bins else None, zero, zero, zero + opening)


@jax.tree_util.register_static
@dataclass(frozen=True)
class Settings:
    restarts: bool
    bins: int


class Course(NamedTuple):
    settings: Settings
    first_z: Array
    first_active: Array
    run: Run
    moves: Moves
    """Of the present visit."""
    rank: Array
    """Of the next move to try."""
    openings: Array
    """The starts of a run's first visit."""
    strong: Array
    untried: Array
    """Which of those may yet get a run of their own."""
    runs: Array
    """How many have ended."""
    best: Placement
    best_notes: Notes | None
    descending: Array
    checking: Array
    """Whether it waits to hear which openings the last run left unused."""


class Needs(NamedTuple):
    """Flags for what a data set needs next."""

    scans: list
    """One for each family."""
    check: Any
    descent: Any

    @property
    def anything(self) -> Any:
        return reduce(or_, self.scans, self.check | self.descent)


def slots_of(model: BoundModel) -> np.ndarray:
    """The family and the slot of each visit of a sweep."""
    return np.array([(i, slot) for i, family in enumerate(families(model)) for slot in range(family.slots)], np.int32)


def next_slot(model: BoundModel, run: Run) -> tuple[Array, Array]:
    """The family and the slot of the run's next visit."""
    slots = slots_of(model)
    family, slot = jnp.asarray(slots)[run.visits % len(slots)]
    return family, slot


def restarts(model: BoundModel, fresh: bool) -> bool:
    """A rival pattern takes several components, and a baseline or a third to carry it."""
    return fresh and sum(family.slots for family in families(model) if not family.opening) > 1 and model.size >= 3


def can_split(model: BoundModel, family: int) -> bool:
    return families(model)[family].can_split(model)


def begin(outline: Problem, start: Start, *, fresh: bool, bins: int) -> tuple[Course, Progress, Array, Array, Array]:
    """The course, the descent, the z and the columns of the first scan, and which openings are unused."""
    model, (space, z, active) = outline.model, start
    run, zero, no = Run.at(model, z, active, bins), jnp.int32(0), jnp.array(False)
    moves, none = Moves(jnp.tile(z, (TRIES, 1)), jnp.full(TRIES, jnp.inf, z.dtype)), jnp.zeros(TRIES, bool)
    settings = Settings(restarts(model, fresh), bins)
    course = Course(settings, z, active, run, moves, zero, moves.z, none, ~none, zero, run.placement, run.notes, no, no)
    return course, _descent_from(model, z, space.box)[0], z, _others(model, run), none


def decide(
    course: Course,
    progress: Progress,
    _z: Array,
    _active: Array,
    outline: Problem,
    space: Space,
    grid: Grid,
    unused: Array,
) -> tuple[Course, Progress, Array, Array, Needs]:
    """After a scan, a descent or a check: take in what it gave, and set up what comes next."""
    model = outline.model
    course = once(_after_descent(course, progress.result, len(slots_of(model))))
    attempting = ~course.checking & _has_hopeful_move(course)
    visiting = ~course.checking & ~attempting & _has_unscanned_slot(course.run, len(slots_of(model)))
    was_checking, run_ends = course.checking, ~course.checking & ~attempting & ~visiting
    course = _after_run(course, run_ends)

    checking = jnp.array(False)
    if course.settings.restarts:
        course, checking, restarting = _choose_next_run(model, course, run_ends, was_checking, unused)
        visiting |= restarting

    box = _holding_tied(model, space, grid, course)
    progress, move = _descent_from(model, course.moves.z[jnp.minimum(course.rank, TRIES - 1)], box)
    placement, family = course.run.placement, next_slot(model, course.run)[0]
    z, active = select(attempting, (move, placement.active), (placement.z, _others(model, course.run)))
    needs = Needs([visiting & (family == i) for i in range(len(families(model)))], checking, attempting)
    return course._replace(descending=attempting, checking=checking), progress, z, active, needs


def _descent_from(model: BoundModel, z: Array, box: Box) -> tuple[Progress, Array]:
    def blank(z: Array) -> Point:
        return blank_point(z, Basin.blank(model.size, z.dtype))

    return descent.begin(blank, z, box, _TOLERANCE, _STEPS, rules=RULES)


def visited_columns(model: BoundModel, run: Run) -> Array:
    """Which columns belong to the slot of the run's next visit."""
    columns = [np.isin(np.arange(model.size), own) for family in families(model) for own in family.columns(model)]
    return jnp.asarray(np.array(columns))[run.visits % len(columns)]


def _others(model: BoundModel, run: Run) -> Array:
    return run.placement.active & ~visited_columns(model, run)


def _after_descent(course: Course, result: Descent, slots: int) -> Course:
    run, point, lowest = course.run, result.point, course.run.placement.value
    better = course.descending & (point.value < lowest)
    reached = Placement(point.z, run.placement.active, point.details, point.value, result.runaway)
    idle = jnp.where(better & (point.value < lowest - _WORTHWHILE), 0, run.idle)
    notes = run.notes
    if notes is not None:
        entry = point.z, jnp.where(jnp.all(reached.active), point.value, jnp.inf), point.curvature
        row = KEPT + (run.visits - 1) % slots * TRIES + course.rank
        notes = notes.with_row(row, course.descending, *entry).with_row(0, better, *entry)
    run = run._replace(placement=select(better, reached, run.placement), notes=notes, idle=idle)
    return course._replace(run=run, rank=course.rank + course.descending)


def _has_hopeful_move(course: Course) -> Array:
    run = course.run
    end = jnp.where((run.visits == 1) & (run.opening > 0), run.opening + 1, TRIES)
    return (course.rank < end) & (course.moves.hopes[jnp.minimum(course.rank, TRIES - 1)] < run.placement.value)


def _has_unscanned_slot(run: Run, slots: int) -> Array:
    """Whether some slot has not been scanned since the last move."""
    return ((run.visits < slots) | (run.idle < slots - 1)) & (run.visits < _SWEEPS * slots)


def _after_run(course: Course, ended: Array) -> Course:
    run, notes = course.run, course.best_notes
    better = ended & ((course.runs == 0) | (run.placement.value < course.best.value - _WORTHWHILE))
    if notes is not None and run.notes is not None:
        loser = select(better, *([table[0] for table in own[:3]] for own in (notes, run.notes)))
        notes = select(better, run.notes, notes).with_row(course.runs, ended & (course.runs > 0), *loser)
    return course._replace(best=select(better, run.placement, course.best), best_notes=notes, runs=course.runs + ended)


def _choose_next_run(
    model: BoundModel, course: Course, run_ends: Array, was_checking: Array, unused: Array
) -> tuple[Course, Array, Array]:
    """Also returns whether the openings must first be checked, and whether a run begins."""
    ranks, merged = jnp.arange(TRIES), course.best.merged
    later = course.untried & (ranks > course.run.opening) & jnp.where(merged, ranks < KEPT, course.strong)
    untried = jnp.where(was_checking, course.untried & unused, jnp.where(run_ends, later, course.untried))
    checking = run_ends & ~merged & untried.any()
    restarting = (was_checking | (run_ends & merged)) & untried.any()
    opening = jnp.argmax(untried).astype(jnp.int32)
    run = Run.at(model, course.first_z, course.first_active, course.settings.bins, opening)
    return course._replace(untried=untried, run=select(restarting, run, course.run)), checking, restarting


def _holding_tied(model: BoundModel, space: Space, grid: Grid, course: Course) -> Box:
    """A further run holds the tied entries at a trial value while it places the components.

    Left free, a tied width swells to cover a blend, and the components that follow merge to make up for it.
    """
    first, layout, run = families(model)[0], model.layout, course.run
    tied = layout.mask(lambda parameter: first.opening and parameter in first.parameters and not parameter.components)
    if not tied.any():
        return space.box
    entries = first.entries(layout)[0]
    placed = grid.place(jnp.full(len(entries), jnp.array(_TIED_TRIALS, space.unit.dtype)[run.opening - 1]))
    trial = space.natural(course.first_z).at[entries].set(from_axis(placed, layout.logs[entries]))
    placing = (run.opening > 0) & (run.visits < len(slots_of(model)))
    return space.box.holding(tied & placing, space.coordinates(trial))
