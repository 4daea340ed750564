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

from jaxev.inference.descent import Descent, Evaluate, blank, descend
from jaxev.inference.evaluator import evaluator
from jaxev.inference.families import families
from jaxev.inference.grid import Grid, survey
from jaxev.inference.ordering import ordering
from jaxev.inference.pool import AXIS, Pool, descend_together
from jaxev.inference.probe import settle
from jaxev.inference.search import search, unplaced
from jaxev.inference.space import Box, Space
from jaxev.inference.starts import neutral, seed_variances, sweep
from jaxev.kernels.small import epsilon, select
from jaxev.model.bound import BoundModel
from jaxev.model.problem import Problem
from jaxev.noise import Counts

_FIRST_PIVOT = 0.03
_ROUGH_TOLERANCE = 3e-3
"""In standard errors. At a kink convergence is slow, and this is within a thousandth of a nat."""


@dataclass(frozen=True)
class Method:
    optimizer: optax.GradientTransformation | None = None
    shared: tuple[str, ...] = ()
    """The parameters common to the lanes of a `vmap` over `pool.AXIS`."""
    held: tuple[int, ...] = ()
    """The entries that stay at their starts."""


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
        return refine(problem, locate(problem, start, grids, method), grids, max_steps, method)

    one_lane = jax.vmap(lambda _: stages(), out_axes=None, axis_name=AXIS)
    return one_lane(jnp.zeros(1))


def locate(problem: Problem, start: Array, grids: tuple[Grid, ...], method: Method) -> Array:
    """The start with the searched parameters in their best basin, under a guess of the noise and the priors."""
    if not grids:
        return start
    space, z = frame(problem, start, ~unplaced(problem), method)
    return jnp.where(problem.model.layout.basis, _search(problem, space, z, grids, method, fresh=True), start)


def refine(problem: Problem, start: Array, grids: tuple[Grid, ...], max_steps: Any, method: Method) -> Optimum:
    """From the basin to the optimum of the model's own cost."""
    model, layout = problem.model, problem.model.layout
    problem = problem.compress(model.values(start))
    shared, pool = shared_entries(model, method), pool_of(problem, method)
    if shared[layout.basis].any():
        start = pool.median(start) if shared.all() else jnp.where(shared & layout.basis, pool.median(start), start)

    def attempt(natural: Array) -> Optimum:
        space, z = frame(problem, natural, None, method)
        z = sweep(problem, space, z, (pool if shared.all() else Pool()).sum)
        if shared.any() and not shared.all():
            z = jnp.where(shared, pool.median(z), z)
        return Optimum(_finish(problem, space, z, grids, max_steps, method, shared, pool), space)

    if not grids or (layout.basis.all() and not isinstance(model.noise, Counts)):
        return attempt(start)

    # The first search ran under a guess of the noise and the priors, so search again under the tuned ones.
    def again(turn: Array, best: Optimum) -> Optimum:
        searched = partial(_search, problem, best.space, best.descent.point.z, grids, method, fresh=False)
        trial = attempt(lax.cond(turn == 0, lambda: start, lambda: jnp.where(layout.basis, searched(), start)))
        value, lowest = (pool.sum(optimum.descent.point.value) for optimum in (trial, best))
        sound = pool.sum(trial.descent.converged.astype(int) - best.descent.converged) >= 0
        return select((turn == 0) | ((value < lowest) & sound), trial, best)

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


def _search(problem: Problem, space: Space, z: Array, grids: tuple[Grid, ...], method: Method, *, fresh: bool) -> Array:
    """Data sets are searched together if all basis parameters are shared, and else each alone."""
    model = problem.model
    together = shared_entries(model, method)[model.layout.basis].all()
    problem = problem.gaussian(None if fresh else model.values(space.natural(z)))
    natural = space.natural(
        search(problem, space, z, grids, pool_of(problem, method) if together else Pool(), fresh=fresh).placement.z
    )
    return natural[ordering(model, natural).entries] if method.shared and not together else natural


def _finish(
    problem: Problem,
    space: Space,
    z: Array,
    grids: tuple[Grid, ...],
    max_steps: Any,
    method: Method,
    shared: np.ndarray,
    pool: Pool,
) -> Descent:
    """Descend on the model's own cost."""
    model = problem.model
    evaluate = jax.jit(evaluator(problem, space))
    if not len(z):
        return Descent(evaluate(z), jnp.zeros((), jnp.int32), jnp.array(True), jnp.array(False))
    tolerance = max(2e-7, 1e3 * epsilon(z)) if method.optimizer is None else 1e-4
    poles = model.flat and model.layout.basis.any() and not model.profile and not any(model.g_blocks)
    options = {
        "tolerance": tolerance if model.has_curvature else 1e-3,
        "max_steps": max_steps,
        "optimizer": method.optimizer,
        "approach": model.layout.basis if poles else None,
    }
    run: Callable = partial(descend_together, shared=shared, pool=pool) if shared.any() else descend
    valid = pool.enabled(problem.valid)
    if model.layout.matrices.any():
        run = partial(_in_two_stages, run, model.layout.matrices)
    kinks = [grid.rough for grid in grids if grid.rough is not None]
    if not kinks or (shared.any() and not shared.all()):
        result = run(evaluate, z, space.box, enabled=valid, **options)
    else:
        rough = valid & jnp.any(jnp.array(kinks))
        options["tolerance"] = jnp.where(rough, _ROUGH_TOLERANCE, tolerance).astype(z.dtype)
        entries = np.unique(np.concatenate([family.entries(model.layout).ravel() for family in families(model)]))

        def descend_from(z: Array, enabled: Array) -> Descent:
            return run(evaluate, z, space.box, enabled=valid & enabled, **options)

        result = settle(descend_from, lambda z: pool.total(evaluate(z)), z, space.box, entries, rough)
    return result._replace(converged=result.converged & jnp.all(jnp.array([grid.resolved for grid in grids])))


def _in_two_stages(
    run: Callable, matrices: np.ndarray, evaluate: Evaluate, z: Array, box: Box, **options: Any
) -> Descent:
    """A covariance's pivots are first kept well above zero, where the columns of L under them can still turn."""
    raised = jnp.where(matrices & (box.lower > 0), _FIRST_PIVOT, box.lower)

    def stage(turn: Array, last: Descent) -> Descent:
        return run(evaluate, last.point.z, box._replace(lower=jnp.where(turn == 0, raised, box.lower)), **options)

    return lax.fori_loop(0, 2, stage, blank(evaluate, z))
