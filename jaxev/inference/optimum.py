"""From starts or bounds to the regular optimum of one data set."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from jaxev.inference.descent import Descent, better_of, blank, descend
from jaxev.inference.evaluator import evaluator
from jaxev.inference.families import families
from jaxev.inference.grid import Grid, survey
from jaxev.inference.lanes import AXIS, Allowance, remaining
from jaxev.inference.ordering import ordering
from jaxev.inference.pool import Pool, descend_together
from jaxev.inference.probe import settle
from jaxev.inference.search import search, unplaced
from jaxev.inference.space import Box, Space
from jaxev.inference.starts import neutral, seed_variances, sweep
from jaxev.kernels.small import epsilon, select
from jaxev.model.bound import BoundModel
from jaxev.model.problem import Problem
from jaxev.noise import Counts

_FIRST_PIVOT = 0.03
_ROUNDS = 4
_ROUGH_TOLERANCE = 3e-3
"""In standard errors. At a kink convergence is slow, and this is within a thousandth of a nat."""


@dataclass(frozen=True)
class Method:
    optimizer: optax.GradientTransformation | None = None
    shared: tuple[str, ...] = ()
    """The parameters common to the lanes of a `vmap` over `pool.AXIS`."""
    held: tuple[int, ...] = ()
    """The entries that stay at their starts."""
    unpenalised: bool = False
    """Whether the flat columns' determinant is left out in tuning the basis parameters."""


class Optimum(NamedTuple):
    descent: Descent
    space: Space


def shared_entries(model: BoundModel, method: Method) -> np.ndarray:
    return model.layout.mask(lambda parameter: parameter.name in method.shared)


def pool_of(problem: Problem, method: Method) -> Pool:
    return Pool(problem.valid if method.shared else None)


def find_optimum(problem: Problem, given: Array, max_steps: Any, method: Method) -> Optimum:
    """The three stages in one. `given` holds the starts of the parameters that have them."""

    def stages() -> Optimum:
        start = neutral(problem.model, given)
        grids = survey(problem.model, problem.inputs, start, problem.y)
        return refine(problem, locate(problem, start, grids, method)[0], grids, max_steps, method)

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
    problem = problem.compress(model.values(start))
    shared, pool = shared_entries(model, method), pool_of(problem, method)
    if shared[layout.basis].any():
        start = pool.median(start) if shared.all() else jnp.where(shared & layout.basis, pool.median(start), start)

    def attempt(natural: Array, postponed: Array) -> Optimum:
        space, z = frame(problem, natural, None, method)
        z = sweep(problem, space, z, (pool if shared.all() else Pool()).sum)
        if shared.any() and not shared.all():
            z = jnp.where(shared, pool.median(z), z)
        if method.unpenalised:
            return Optimum(_alternate(problem, space, z, grids, max_steps, method), space)
        return Optimum(_finish(problem, space, z, grids, max_steps, method, allowance, postponed), space)

    if not grids or (layout.basis.all() and not isinstance(model.noise, Counts)):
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
    z = space.box.clip(space.coordinates(seeded))
    if method.held:
        space.box = space.box.holding(np.isin(np.arange(len(z)), method.held), z)
    return space, z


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


def _alternate(
    problem: Problem, space: Space, z: Array, grids: tuple[Grid, ...], max_steps: Any, method: Method
) -> Descent:
    """Tune the basis parameters without the flat columns' determinant, and the rest with it, in turn.

    The two sets are orthogonal in the information, so a few rounds suffice, as in iterated generalised least squares.
    """
    basis = problem.model.layout.basis
    plain = problem._replace(model=problem.model.replace(profile=True, restricted=True))

    def tune(problem: Problem, held: np.ndarray, z: Array, grids: tuple[Grid, ...], steps: Any) -> Descent:
        part = space.replace(box=space.box.holding(held, z))
        return _finish(problem, part, z, grids, steps, method, None, jnp.array(False))

    if basis.all():
        return tune(plain, ~basis, z, grids, max_steps)

    def both(turn: Array, last: Descent) -> Descent:
        rest = tune(problem, basis, last.point.z, (), jnp.where(turn == 0, 0, max_steps))
        found = tune(plain, ~basis, rest.point.z, grids, max_steps)
        return found._replace(converged=found.converged & rest.converged)

    return lax.fori_loop(0, _ROUNDS, both, blank(evaluator(plain, space), z))


def _finish(
    problem: Problem,
    space: Space,
    z: Array,
    grids: tuple[Grid, ...],
    max_steps: Any,
    method: Method,
    allowance: Allowance,
    postponed: Array,
) -> Descent:
    """Descend on the model's own cost."""
    model, shared, pool = problem.model, shared_entries(problem.model, method), pool_of(problem, method)
    evaluate = jax.jit(evaluator(problem, space))
    if not len(z):
        return Descent(evaluate(z), jnp.zeros((), jnp.int32), jnp.array(True), jnp.array(False))
    tolerance = max(2e-7, 1e3 * epsilon(z)) if method.optimizer is None else 1e-4
    poles = model.flat and model.layout.basis.any() and not model.profile and not any(model.g_blocks)
    options = {
        "tolerance": tolerance if model.has_curvature else 1e-3,
        "max_steps": max_steps,
        "optimizer": method.optimizer,
        "by_digits": bool(model.layout.basis.all() and model.has_curvature and not shared.any()),
        "approach": model.layout.basis if poles else None,
    }
    run: Callable = partial(descend_together, shared=shared, pool=pool) if shared.any() else descend
    valid = pool.enabled(problem.valid)

    def descend_from(z: Array, enabled: Any, late: Array, box: Box = space.box) -> Descent:
        late |= postponed
        left = remaining(allowance, late)
        found = run(evaluate, z, box, enabled=valid & enabled & ~late, allowance=left, **options)
        return found._replace(postponed=found.postponed | late)

    def whole_descent(z: Array, enabled: Any, late: Array) -> Descent:
        """A covariance's pivots are first kept well above zero, where the columns of L under them can still turn."""
        if not model.layout.matrices.any():
            return descend_from(z, enabled, late)
        raised = jnp.where(model.layout.matrices & (space.box.lower > 0), _FIRST_PIVOT, space.box.lower)

        def stage(turn: Array, last: Descent) -> Descent:
            box = space.box._replace(lower=jnp.where(turn == 0, raised, space.box.lower))
            return descend_from(last.point.z, enabled, last.postponed, box)

        return lax.fori_loop(0, 2, stage, blank(evaluate, z)._replace(postponed=late))

    kinks = [grid.rough for grid in grids if grid.rough is not None]
    if not kinks or (shared.any() and not shared.all()):
        result = whole_descent(z, True, postponed)
    else:
        rough = valid & jnp.any(jnp.array(kinks))
        options["tolerance"] = jnp.where(rough, _ROUGH_TOLERANCE, tolerance).astype(z.dtype)
        entries = np.unique(np.concatenate([family.entries(model.layout).ravel() for family in families(model)]))
        result = settle(whole_descent, lambda z: pool.total(evaluate(z)), z, space.box, entries, rough)
    return result._replace(converged=result.converged & jnp.all(jnp.array([grid.resolved for grid in grids])))
