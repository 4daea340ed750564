"""From within a basin to its optimum, on the model's own cost."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxev._linalg.small import epsilon
from jaxev._model.criterion import LeastSquares
from jaxev._model.problem import Problem
from jaxev._objective.evaluator import evaluator
from jaxev._objective.space import Box, Space
from jaxev._optimize.descent import Descent, blank, descend
from jaxev._optimize.kinks import settle
from jaxev._optimize.lanes import Allowance, remaining
from jaxev._optimize.method import Method, pool_of, shared_entries
from jaxev._optimize.pool import descend_together
from jaxev._search.families import families
from jaxev._search.grid import Grid

_FIRST_PIVOT = 0.03
_ROUNDS = 4

_ROUGH_TOLERANCE = 3e-3
"""In standard errors. At a kink convergence is slow, and this is within a thousandth of a nat."""


def finish(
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
        return Descent.at(evaluate(z), steps=0, converged=True)
    tolerance = max(2e-7, 1e3 * epsilon(z)) if method.optimizer is None else 1e-4
    poles = model.has_poles and not any(model.g_blocks)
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
    return result._replace(resolved=jnp.all(jnp.array([grid.resolved for grid in grids], bool)))


def without_flat_log_det(problem: Problem) -> Problem:
    return problem._replace(model=problem.model.replace(criterion=LeastSquares()))


def alternate(
    problem: Problem, space: Space, z: Array, grids: tuple[Grid, ...], max_steps: Any, method: Method
) -> Descent:
    """Tune the basis parameters without the flat columns' determinant, and the rest with it, in turn.

    The two sets are orthogonal in the information, so a few rounds suffice, as in iterated generalised least squares.
    """
    basis = problem.model.layout.basis
    plain = without_flat_log_det(problem)

    def tune(problem: Problem, held: np.ndarray, z: Array, grids: tuple[Grid, ...], steps: Any) -> Descent:
        part = space.replace(box=space.box.holding(held, z))
        return finish(problem, part, z, grids, steps, method, None, jnp.array(False))

    if basis.all():
        return tune(plain, ~basis, z, grids, max_steps)

    def both(turn: Array, last: Descent) -> Descent:
        rest = tune(problem, basis, last.point.z, (), jnp.where(turn == 0, 0, max_steps))
        found = tune(plain, ~basis, rest.point.z, grids, max_steps)
        # Each set must be stationary in its own cost.
        return found._replace(
            point=found.point._replace(gradient=jnp.where(basis, found.point.gradient, rest.point.gradient)),
            gradients=jnp.where(basis, found.gradients, rest.gradients),
            converged=found.converged & rest.converged,
        )

    return lax.fori_loop(0, _ROUNDS, both, blank(evaluator(plain, space), z))
