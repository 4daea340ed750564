"""From starts or bounds to the regular optimum of one data set."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxev._linalg.small import select
from jaxev._model.problem import Problem
from jaxev._objective.evaluator import evaluator
from jaxev._objective.space import Space
from jaxev._optimize.descent import Descent, better_of, blank
from jaxev._optimize.lanes import AXIS, Allowance, remaining
from jaxev._optimize.method import Method, pool_of, shared_entries
from jaxev._optimize.pool import Pool
from jaxev._search.finish import alternate, finish
from jaxev._search.grid import Grid, survey
from jaxev._search.ordering import ordering
from jaxev._search.search import search, unplaced
from jaxev._search.starts import neutral, seed_variances, sweep

_INSIDE = 0.01
"""As a share of the longest first step."""


class Optimum(NamedTuple):
    descent: Descent
    space: Space


def find_optimum(problem: Problem, given: Array, max_steps: Any, method: Method) -> Optimum:
    """The three stages in one. `given` holds the starts of the parameters that have them."""

    def stages() -> Optimum:
        start = neutral(problem.model, given)
        grids = survey(problem.model, problem.inputs, start, problem.y)
        start = locate(problem, start, grids, method)[0]
        return refine(problem.compress(problem.model.values(start)), start, grids, max_steps, method)

    one_lane = jax.vmap(lambda _: stages(), out_axes=None, axis_name=AXIS)
    return one_lane(jnp.zeros(1))


def locate(
    problem: Problem, start: Array, grids: tuple[Grid, ...], method: Method, allowance: Allowance = None
) -> tuple[Array, Array]:
    """The start with the searched parameters in their best basin, and whether the data set was postponed.

    The noise and the priors stand at a guess.
    """
    if not grids:
        return start, jnp.array(False)
    space, z = frame(problem, start, ~unplaced(problem), method)
    found, postponed = _search(problem, space, z, grids, method, allowance, fresh=True)
    return jnp.where(problem.model.layout.basis, found, start), postponed


def refine(
    problem: Problem, start: Array, grids: tuple[Grid, ...], max_steps: Any, method: Method, allowance: Allowance = None
) -> Optimum:
    """From the basin to the optimum of the model's own cost."""
    model, layout = problem.model, problem.model.layout
    shared, pool = shared_entries(model, method), pool_of(problem, method)
    if shared[layout.basis].any():
        start = pool.median(start) if shared.all() else jnp.where(shared & layout.basis, pool.median(start), start)

    def attempt(natural: Array, postponed: Array) -> Optimum:
        space, z = frame(problem, natural, None, method)
        z = sweep(problem, space, z, (pool if shared.all() else Pool()).sum)
        if shared.any() and not shared.all():
            z = jnp.where(shared, pool.median(z), z)
        if method.unpenalised:
            return Optimum(alternate(problem, space, z, grids, max_steps, method), space)
        return Optimum(finish(problem, space, z, grids, max_steps, method, allowance, postponed), space)

    if not grids or (layout.basis.all() and model.noise.gaussian):
        return attempt(start, jnp.array(False))

    # The first search ran under a guess of the noise and the priors, so search again under the tuned ones.
    def again(turn: Array, best: Optimum) -> Optimum:
        def searched() -> tuple[Array, Array]:
            left = remaining(allowance, best.descent.postponed)
            found, postponed = _search(problem, best.space, best.descent.point.z, grids, method, left, fresh=False)
            return jnp.where(layout.basis, found, start), postponed | best.descent.postponed

        trial = attempt(*lax.cond(turn == 0, lambda: (start, best.descent.postponed), searched))
        value, lowest = (pool.sum(optimum.descent.point.value) for optimum in (trial, best))
        sound = pool.sum(trial.descent.converged.astype(int) - best.descent.converged) >= 0
        better = (turn == 0) | ((value < lowest) & sound)
        return Optimum(better_of(better, trial.descent, best.descent), select(better, trial.space, best.space))

    space = Space(model, start, jnp.ones_like(start), jnp.zeros_like(start))
    return lax.fori_loop(0, 2, again, Optimum(blank(evaluator(problem, space), start), space))


def frame(problem: Problem, natural: Array, active: Any, method: Method) -> tuple[Space, Array]:
    """The coordinates, and the start in them, with the variances seeded."""
    shared = shared_entries(problem.model, method)
    seeded, unit, floor = seed_variances(problem.gaussian(), natural, active)
    if (shared & problem.model.layout.variances).any():
        pool = pool_of(problem, method)
        seeded, unit, floor = (jnp.where(shared, pool.median(v), v) for v in (seeded, unit, floor))
    space = Space(problem.model, natural, unit, floor)
    for name, least in problem.model.noise.lower_limits(problem.inputs.noise, problem.present).items():
        narrowed = problem.model.layout.mask(lambda p, name=name: p.name == name and not p.terms) & ~shared
        limit = jnp.minimum(space.coordinates(least.astype(natural.dtype)), space.box.upper)
        space = space.replace(
            box=space.box._replace(lower=jnp.fmax(space.box.lower, jnp.where(narrowed, limit, -jnp.inf)))
        )
    z = space.box.clip(space.coordinates(seeded))
    if method.held:
        space = space.replace(box=space.box.holding(np.isin(np.arange(len(z)), method.held), z))
    # A start on a bound is moved just inside, since a root or a square has no slope at zero by which to leave it.
    layout, box = problem.model.layout, space.box
    inwards = _INSIDE * box.reach(z) * ((z <= box.lower).astype(z.dtype) - (z >= box.upper))
    return space, jnp.where(layout.started & ~layout.variances, box.clip(z + inwards), z)


def _search(
    problem: Problem,
    space: Space,
    z: Array,
    grids: tuple[Grid, ...],
    method: Method,
    allowance: Allowance,
    *,
    fresh: bool,
) -> tuple[Array, Array]:
    """Data sets are searched together if all basis parameters are shared, and else each alone."""
    model = problem.model
    together = shared_entries(model, method)[model.layout.basis].all()
    problem = problem.gaussian(None if fresh else model.values(space.natural(z)))
    pool = pool_of(problem, method) if together else Pool()
    placement, _, postponed = search(problem, space, z, grids, pool, fresh=fresh, allowance=allowance)
    natural = space.natural(placement.z)
    return natural[ordering(model, natural).entries] if method.shared and not together else natural, postponed
