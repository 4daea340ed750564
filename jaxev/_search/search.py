"""The global search: place the components one at a time, then re-place each given the rest until none moves.

It works on the cost without its penalty term, which has no poles. A *visit* to a component scans its candidates, and
descends from those that might beat the best so far. A *run* visits the components in turn. Moving one at a time cannot
turn a row of dips into the row of peaks between them, so there is a further run from each strong first candidate that
the result has left unused, and from the others too while components end up merged.

Each data set keeps its own place in that course, and says what it needs next. So the descents of a batch share their
steps, whichever visit or run each belongs to.
"""

from typing import Any, NamedTuple

from jax import Array

from jaxev._objective.job import Job
from jaxev._objective.projected import Measured
from jaxev._objective.routes import Projected
from jaxev._optimize.descent import Going, go_on
from jaxev._runtime.hardware import STRAGGLERS
from jaxev._runtime.lanes import Flags, Held
from jaxev._search import course
from jaxev._search.course import RULES, Course, Needs, Notes
from jaxev._search.finish import Start
from jaxev._search.grid import Grid
from jaxev._search.moves import Placement
from jaxev._search.visit import add_split, fit_others, open_visit, scan_candidates, unused_openings


class Found(NamedTuple):
    placement: Placement
    notes: Notes | None


class _State(NamedTuple):
    course: Held[Course]
    going: Going
    active: Held[Array]
    """The columns of the descent, or those that the scan keeps."""
    unused: Held[Array]
    needs: Needs


def search(
    job: Job, start: Start, grids: tuple[Held[Grid], ...], *, pooled: bool, fresh: bool, bins: int = 0
) -> Held[Found]:
    """The best basin found. Unless `fresh`, the components start where they are.

    With `bins`, it keeps notes, and also descends into basins that are some way above the best.
    """
    lanes, space, enabled = job.lanes, start.space, job.enabled(pooled)

    def cost_of(active: Held[Array]) -> Projected:
        return Projected(job, space, active, pooled=pooled, coarse=True)

    def visit(state: _State, family: int) -> _State:
        def scan(state: _State) -> Held[Course]:
            return _visit(cost_of(state.active), state.going.z, state.course, grids[family], family, bins, where)

        where = state.needs.scans[family]
        return state._replace(course=lanes.when(where, scan, state.course, state, usual=True))

    def check_openings(state: _State) -> Held[Array]:
        arguments = job.problem, space, state.course
        return lanes.update(unused_openings, (state.unused,), *arguments, where=state.needs.check)[0]

    def one_round(_: Any, state: _State, running: Flags) -> tuple[_State, Flags]:
        for family in range(len(grids)):
            state = visit(state, family)
        unused = state.unused
        if course.restarts(job.model, fresh):
            unused = lanes.when(state.needs.check, check_openings, unused, state, usual=True)

        lagging = state.needs.descent
        held = state.course, state.going.progress, state.going.z, state.active
        decided = lanes.update(course.decide, held, job.outline, space, grids[0], unused, where=running & ~lagging)
        onward, progress, z, active, wishes = decided
        needs = lanes.read(wishes)
        descending = lagging | needs.descent
        going = Going(progress, z, state.going.careful & lagging)
        going, lagging = go_on(cost_of(active), going, RULES, descending, STRAGGLERS)
        return _State(onward, going, active, unused, needs._replace(descent=lagging)), descending | needs.anything

    first, progress, z, active, unused = lanes.call(course.begin, job.outline, start, fresh=fresh, bins=bins)
    nowhere = enabled & ~enabled
    needs = Needs([enabled] + [nowhere] * (len(grids) - 1), nowhere, nowhere)
    state = _State(first, Going(progress, z, nowhere), active, unused, needs)
    return lanes.view(_found, lanes.repeat(one_round, state, enabled)[0].course)


def _visit(
    cost: Projected, z: Held[Array], state: Held[Course], grid: Held[Grid], family: int, bins: int, where: Flags
) -> Held[Course]:
    """Scan the candidates for each lane's next component, and list the moves that are worth a descent."""
    lanes, job, space = cost.lanes, cost.job, cost.space

    def others_of(measured: Held[Measured]) -> tuple:
        return lanes.call(fit_others, job.outline, space, state, measured, where=where, family=family)

    def stably(z: Held[Array]) -> tuple:
        return others_of(cost.measured_stably(measured, z, inaccurate))

    measured = cost.measured(z, where)
    others, flag = others_of(measured)
    inaccurate = lanes.read(flag)
    others, _ = lanes.when(inaccurate, stably, (others, flag), z)

    options: dict[str, Any] = {"where": where, "family": family, "pooled": cost.pooled}
    scanned = lanes.scanning().call(scan_candidates, job.problem, space, grid, others, bins=bins, **options)
    state, flag = lanes.update(open_visit, (state,), job.outline, space, grid, others, scanned, **options)
    if not course.can_split(job.model, family):
        return state

    def split(state: Held[Course]) -> Held[Course]:
        return lanes.update(add_split, (state,), job.problem, space, where=cancelling, family=family)[0]

    cancelling = lanes.read(flag)
    return lanes.when(cancelling, split, state, state)


def _found(state: Course) -> Found:
    return Found(state.best, state.best_notes)
