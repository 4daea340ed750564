"""From starts or bounds to the regular optimum of each data set."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxev._linalg.small import select
from jaxev._model.problem import Problem
from jaxev._objective.job import Job, Summary
from jaxev._objective.pool import Pool
from jaxev._objective.routes import Evaluate, objective_of
from jaxev._objective.space import Space
from jaxev._optimize.descent import Descent
from jaxev._optimize.method import Method, pool_of, shared_entries
from jaxev._runtime.lanes import Flags, Held
from jaxev._search.axes import neutral
from jaxev._search.families import unplaced
from jaxev._search.finish import Start, alternate, finish
from jaxev._search.grid import Grid, Survey
from jaxev._search.ordering import ordering
from jaxev._search.search import Found, search
from jaxev._search.starts import Seeds, seed_variances, sweep, swept

_INSIDE = 0.01
"""How far a start on a bound is moved inside, as a share of the longest first step."""


class Optimum(NamedTuple):
    descent: Descent
    space: Space
    resolved: Any = True
    """Whether the search before it could cover the bounds."""


def find_optimum(job: Job, given: Held[Array], survey: Survey, max_steps: Any, method: Method) -> Held[Optimum]:
    """`given` holds the starts of the parameters that have them."""
    natural = job.lanes.view(neutral_start, job.outline, given)
    return refine(job, locate(job, natural, survey, method), survey, max_steps, method)


def neutral_start(outline: Problem, given: Array) -> Array:
    return neutral(outline.model, given)


def locate(job: Job, natural: Held[Array], survey: Survey, method: Method) -> Held[Array]:
    """The start with the searched parameters in their best basin. The noise and the priors stand at a guess."""
    if not survey.grids:
        return natural
    start = frame(job, natural, method, placed=False)
    return _searched(job.gaussian(), start, natural, survey, method, fresh=True)


def refine(job: Job, natural: Held[Array], survey: Survey, max_steps: Any, method: Method) -> Held[Optimum]:
    """From the basin to the optimum of the model's own cost."""
    lanes, model = job.lanes, job.model
    if shared_entries(model, method)[model.layout.basis].any():
        natural = lanes.call(_agreed, job.outline, natural, method=method)

    def attempt(natural: Held[Array]) -> Held[Optimum]:
        start = _swept(job, frame(job, natural, method), method)
        descent = (alternate if method.unpenalised else finish)(job, start, survey.rough, max_steps, method)
        return lanes.view(_optimum, descent, start.space, *survey.grids)

    if not survey.grids or (model.layout.basis.all() and model.noise.gaussian):
        return attempt(natural)

    # The first search ran under a guess of the noise and the priors, so search again under the tuned ones.
    def search_again(best: Held[Optimum]) -> Held[Array]:
        start, tuned = restart(job, best)
        return _searched(job.gaussian(tuned), start, natural, survey, method, fresh=False)

    def one_round(turn: Any, best: Held[Optimum], running: Flags) -> tuple[Held[Optimum], Flags]:
        trial = attempt(lanes.when(turn > 0, search_again, natural, best, usual=True))
        return lanes.call(_better, job.outline, best, trial, turn, pooled=bool(method.shared)), running & (turn == 0)

    blank = lanes.call(_blank_optimum, objective_of(job, None, None).blank, job.outline, natural)  # type: ignore[arg-type]
    return lanes.repeat(one_round, blank, lanes.everywhere)[0]


def frame(job: Job, natural: Held[Array], method: Method, *, placed: bool = True) -> Start:
    """The coordinates, and the start in them, with the variances seeded."""
    seeds = None
    if job.model.layout.variances.any():
        seeds = job.lanes.call(_seeds, job.problem, natural, placed=placed)
    arguments = job.outline, job.summary, natural, seeds
    return Start(*job.lanes.call(_frame, *arguments, shared=method.shared, held=method.held, placed=placed))


def restart(job: Job, optimum: Held[Optimum]) -> tuple[Start, Held[Array]]:
    """A start at an optimum, and its natural values."""
    space, z, active, natural = job.lanes.call(_restart, job.outline, optimum)
    return Start(space, z, active), natural


def _searched(job: Job, start: Start, natural: Held[Array], survey: Survey, method: Method, *, fresh: bool) -> Array:
    """Data sets are searched together if all basis parameters are shared, and else each alone."""
    pooled = bool(shared_entries(job.model, method)[job.model.layout.basis].all())
    found = search(job, start, survey.grids, pooled=pooled, fresh=fresh)
    in_order = bool(method.shared) and not pooled
    return job.lanes.view(_with_found_basis, job.outline, start.space, found, natural, in_order=in_order)


def _swept(job: Job, start: Start, method: Method) -> Start:
    shared, z = shared_entries(job.model, method), start.z
    if swept(job.model).any():
        z = job.lanes.call(_sweep, job.problem, start.space, z, pooled=bool(shared.all()))
    if shared.any() and not shared.all():
        z = job.lanes.call(_median_where_shared, job.outline, z, method=method)
    return start._replace(z=z)


def _seeds(problem: Problem, natural: Array, *, placed: bool) -> Seeds:
    return seed_variances(problem.gaussian(), natural, None if placed else ~unplaced(problem.model))


def _frame(
    outline: Problem,
    summary: Summary,
    natural: Array,
    seeds: Seeds | None,
    *,
    shared: tuple[int, ...],
    held: tuple[int, ...],
    placed: bool,
) -> tuple[Space, Array, Array]:
    model, layout = outline.model, outline.model.layout
    common = np.isin(np.arange(layout.size), shared)
    seeds = seeds or Seeds(natural, jnp.ones_like(natural), jnp.zeros_like(natural))
    if (common & layout.variances).any():
        seeds = Seeds(*(jnp.where(common, Pool(outline.valid).median(values), values) for values in seeds))
    space = Space.of(model, natural, seeds.unit, seeds.floor)
    box = space.box
    for name, least in summary.lower_limits.items():
        narrowed = layout.mask(lambda p, name=name: p.name == name and not p.terms) & ~common
        limit = jnp.minimum(space.coordinates(least.astype(natural.dtype)), box.upper)
        box = box._replace(lower=jnp.fmax(box.lower, jnp.where(narrowed, limit, -jnp.inf)))
    z = box.clip(space.coordinates(seeds.start))
    if held:
        box = box.holding(np.isin(np.arange(len(z)), held), z)
    # A start on a bound is moved just inside, since a root or a square has no slope at zero by which to leave it.
    inwards = _INSIDE * box.reach(z) * ((z <= box.lower).astype(z.dtype) - (z >= box.upper))
    z = jnp.where(layout.started & ~layout.variances, box.clip(z + inwards), z)
    return space._replace(box=box), z, jnp.asarray(placed | ~unplaced(model))


def _restart(outline: Problem, optimum: Optimum) -> tuple[Space, Array, Array, Array]:
    space, z = optimum.space, optimum.descent.point.z
    return space, z, jnp.ones(outline.model.size, bool), space.natural(z)


def _with_found_basis(outline: Problem, space: Space, found: Found, natural: Array, *, in_order: bool) -> Array:
    placed = space.natural(found.placement.z)
    if in_order:
        placed = placed[ordering(outline.model, placed).entries]
    return jnp.where(outline.model.layout.basis, placed, natural)


def _agreed(outline: Problem, natural: Array, *, method: Method) -> Array:
    """With the batch's median for each shared basis parameter; and for the rest too, if all are shared."""
    shared = shared_entries(outline.model, method)
    agreed = shared if shared.all() else shared & outline.model.layout.basis
    return jnp.where(agreed, pool_of(outline, method).median(natural), natural)


def _median_where_shared(outline: Problem, z: Array, *, method: Method) -> Array:
    return jnp.where(shared_entries(outline.model, method), pool_of(outline, method).median(z), z)


def _sweep(problem: Problem, space: Space, z: Array, *, pooled: bool) -> Array:
    return sweep(problem, space, z, Pool.of(problem, pooled).sum)


def _optimum(descent: Descent, space: Space, *grids: Grid) -> Optimum:
    return Optimum(descent, space, jnp.all(jnp.array([grid.resolved for grid in grids], bool)))


def _blank_optimum(blank: Evaluate, outline: Problem, natural: Array) -> Optimum:
    space = Space.of(outline.model, natural, jnp.ones_like(natural), jnp.zeros_like(natural))
    return _optimum(Descent.at(blank(natural), -1, False), space)


def _better(outline: Problem, best: Optimum, trial: Optimum, turn: Array, *, pooled: bool) -> Optimum:
    pool = Pool.of(outline, pooled)
    lower = pool.sum(trial.descent.point.value) < pool.sum(best.descent.point.value)
    as_sound = pool.sum(trial.descent.converged.astype(int) - best.descent.converged) >= 0
    return select((turn == 0) | (lower & as_sound), trial, best)
