"""From starts or bounds to the regular optimum of one data set."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from jaxev.inference.descent import Descent, blank, descend
from jaxev.inference.families import families
from jaxev.inference.grid import Grid, survey
from jaxev.inference.ordering import ordering
from jaxev.inference.point import evaluator, has_curvature
from jaxev.inference.pool import Pool, descend_together
from jaxev.inference.probe import settle
from jaxev.inference.search import search, unplaced
from jaxev.inference.space import Space
from jaxev.inference.starts import neutral, seed_variances, sweep
from jaxev.kernels.small import epsilon, select
from jaxev.model.problem import Problem


@dataclass(frozen=True)
class Method:
    optimizer: optax.GradientTransformation | None = None
    shared: tuple[str, ...] = ()
    """The parameters common to the lanes of a `vmap` over `pool.AXIS`."""


class Optimum(NamedTuple):
    descent: Descent
    space: Space


def find_optimum(
    problem: Problem, given: Array, grids: tuple[Grid, ...] | None, max_steps: Any, method: Method
) -> Optimum:
    """`given` holds the starts of the parameters that have them. Without `grids`, they are made here."""
    model, layout = problem.model, problem.model.layout
    start = neutral(model, given)
    problem = problem.compress(model.values(start))
    grids = survey(model, problem.inputs, start, problem.y) if grids is None else grids
    shared = layout.mask(lambda parameter: parameter.name in method.shared)
    pool = Pool(problem.valid if shared.any() else None)
    basis_pool = pool if shared[layout.basis].all() else Pool()

    def frame(natural: Array, active: Array | None) -> tuple[Space, Array]:
        seeded, unit, floor = seed_variances(problem, natural, active)
        if (shared & layout.variances).any():
            seeded, unit, floor = (jnp.where(shared, pool.median(v), v) for v in (seeded, unit, floor))
        space = Space(model, natural, unit, floor)
        return space, space.box.clip(space.coordinates(seeded))

    def attempt(space: Space, z: Array, fresh: Any) -> Optimum:
        if grids:
            z = search(problem, space, z, grids, basis_pool, fresh)
        if grids and layout.variances.any():
            space, z = frame(space.natural(z), None)
        z = sweep(problem, space, z, pool.sum if shared.all() else _same)
        if shared.any() and not (shared.all() and basis_pool is pool):
            z = z[ordering(model, space.natural(z)).entries] if grids else z
            z = jnp.where(shared, pool.median(z), z)
        return Optimum(_finish(problem, space, z, grids, max_steps, method, shared, pool), space)

    space, z = frame(start, ~unplaced(problem) if grids else None)
    if not grids or layout.basis.all():
        return attempt(space, z, True)

    # The first search ran under a guess of the noise and the priors, so search again under the tuned ones.
    def again(turn: Array, best: Optimum) -> Optimum:
        trial = attempt(best.space, best.descent.point.z, turn == 0)
        value, lowest = (pool.sum(optimum.descent.point.value) for optimum in (trial, best))
        return select(
            (turn == 0) | ((value < lowest) & (trial.descent.converged | ~best.descent.converged)),
            trial,
            best,
        )

    return lax.fori_loop(0, 2, again, Optimum(blank(evaluator(problem, space), z), space))


def _same(value: Array) -> Array:
    return value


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
    options = {
        "tolerance": tolerance if has_curvature(model) else 1e-3,
        "max_steps": max_steps,
        "optimizer": method.optimizer,
        "approach": model.layout.basis if model.flat and model.layout.basis.any() and not model.profile else None,
    }
    run = partial(descend_together, shared=shared, pool=pool) if shared.any() else descend
    valid = pool.enabled(problem.valid)
    if not grids:
        return run(evaluate, z, space.box, enabled=valid, **options)

    def descend_from(z: Array, enabled: Array) -> Descent:
        return run(evaluate, z, space.box, enabled=valid & enabled, **options)

    if shared.any() and not shared.all():
        result = descend_from(z, valid)
    else:
        entries = np.unique(np.concatenate([family.entries(model.layout).ravel() for family in families(model)]))
        rough = valid & jnp.any(jnp.array([grid.rough for grid in grids]))
        result = settle(descend_from, lambda z: pool.total(evaluate(z)), z, space.box, entries, rough)
    return result._replace(converged=result.converged & jnp.all(jnp.array([grid.resolved for grid in grids])))
