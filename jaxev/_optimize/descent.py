"""The one loop in which every optimiser runs. Distances are in standard errors, as the curvature gives them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from jaxev._linalg.small import diagonal, epsilon, matmul, once, select, varying
from jaxev._objective.point import Point
from jaxev._objective.space import Box
from jaxev._optimize.lanes import Allowance, stragglers
from jaxev._optimize.newton import damped_newton, solve_free

Evaluate = Callable[[Array], Point]

_KINK = 100.0
"""At a kink, the gradient and the log determinant's stay below the root of this, per standard error."""

_NEGLIGIBLE, _DIGITS = 1e-4, 1e-7
"""A step below both, the first in standard errors and the second relative to each value, is not worth taking."""

_POLE, _MERGING = 1e8, 1e5
"""The same measure of the log determinant's gradient, beyond which a descent, or a coarse one, is given up."""

_STATIONARY = 0.03
"""How far Newton's step may reach from a point that counts as stationary."""

_NO_STEP = 1e-8
"""After a step this short, the default optimiser has nothing left to try."""

_NEARBY = 0.1
"""Gradients within this distance of the best point count as its own, which lets a kink be stationary."""


class Descent(NamedTuple):
    point: Point
    """The best point met."""
    steps: Array
    converged: Array
    runaway: Array
    """Whether it ended on its way into a pole, or where components merge."""
    postponed: Any
    """Whether it was cut off so as not to hold up other lanes. The rest then means nothing."""
    gradients: Array
    """The least and the greatest gradient, entry by entry, at the points near the best."""
    exhausted: Any
    """Whether the steps ran out."""
    blocked: Any
    """Whether a step near the best point met a cost or a gradient that is not finite."""
    resolved: Any
    """Whether the search before it could cover the bounds."""

    @classmethod
    def at(cls, point: Point, steps: int, converged: bool) -> "Descent":
        no, gradients = jnp.array(False), jnp.stack([point.gradient] * 2)
        return cls(point, jnp.array(steps, jnp.int32), jnp.array(converged), no, no, gradients, no, no, ~no)


class _State(NamedTuple):
    z: Array
    result: Descent
    optimizer: Any
    approaching: Array
    running: Array
    busy: Array


def blank(evaluate: Evaluate, z: Array) -> Descent:
    """A result that any finite point beats."""
    point = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), jax.eval_shape(evaluate, z))
    return Descent.at(point._replace(z=z, value=point.value + jnp.inf), steps=-1, converged=False)


def better_of(better: Array, trial: Descent, best: Descent) -> Descent:
    return select(better, trial, best)._replace(postponed=trial.postponed | best.postponed)


def descend(
    evaluate: Evaluate,
    z: Array,
    box: Box,
    *,
    tolerance: Any,
    max_steps: Any,
    optimizer: optax.GradientTransformation | None = None,
    enabled: Any = True,
    approach: np.ndarray | None = None,
    coarse: bool = False,
    by_digits: bool = False,
    allowance: Allowance = None,
) -> Descent:
    """Minimise from z until the optimum is within `tolerance` standard errors.

    Where there is no curvature, the tolerance is on the length of the gradient instead. A `coarse`
    descent does without secant updates, which pay only close to the optimum. With `by_digits`, for
    basis parameters alone, it also ends once they and θ have seven digits.

    From a distant start S leads into its poles. So for a cost that has them, `approach` marks the basis
    coordinates, and the default optimiser first finds the basin in those alone, without the log determinant.
    """
    evaluate = jax.jit(evaluate)
    z = box.clip(z)
    start = blank(evaluate, z)
    newton = optimizer is None and start.point.curvature is not None
    solver = damped_newton(secant=not coarse) if newton else optax.with_extra_args_support(optimizer or optax.lbfgs())
    staged = newton and approach is not None

    def seen(point: Point, approaching: Array) -> Point:
        if not newton or approach is None:
            return point
        return point._replace(
            value=jnp.where(approaching, point.value - point.log_det, point.value),
            gradient=jnp.where(approaching, (point.gradient - point.log_det_gradient) * approach, point.gradient),
        )

    def step(state: _State) -> _State:
        last, approaching, first = state.result.point, state.approaching, state.result.steps < 0
        point = _usable(evaluate(state.z), last, box)
        value, lowest = seen(point, approaching).value, seen(last, approaching).value
        slack = jnp.where(first, 0, 8 * last.blur + 64 * epsilon(z) * (1 + jnp.abs(last.value)))
        better = first | (value <= lowest + slack)
        better, slack = once((better, slack))
        best = select(better, point, last)

        distance, pole, basin, uphill = _distances(best, box, approach if staged else None)
        # A long step in a unitless coordinate is no stall, however flat the cost is along it.
        moved = _length(best, state.z - last.z) + 1e-6 * jnp.sum((state.z - last.z) ** 2 * box.unitless)
        gradients, blocked = state.result.gradients, state.result.blocked
        if not coarse:
            gradients, blocked = _note_surroundings(state.result, point, ~first & (moved <= _NEARBY**2), better)
        # A step that is only within rounding of the best is progress close to a smooth optimum, but not at a kink.
        advanced = (value < lowest - slack) | (better & (distance < 1e-6))
        stalled = ~first & (moved <= jnp.where(advanced, 1e-3 * tolerance, jnp.clip(tolerance, 1e-5, 1e-2)) ** 2)
        approaching &= ~((basin <= 1 + (8 * best.blur) ** 2) | stalled)
        if not coarse:
            # Short steps end a descent only at a stationary point: a user's optimiser may choose them, as in a warm-up.
            hopeless = (optimizer is None) & (~(pole < _KINK) | (moved <= _NO_STEP**2 + best.blur**2))
            stalled &= is_stationary(best, gradients, box) | hopeless
        approaching, stalled = once((approaching, stalled & ~state.approaching))
        close = distance <= tolerance**2 + (jnp.where(value < lowest, 0.5, 8) * best.blur) ** 2
        if by_digits:
            close |= (distance <= _NEGLIGIBLE**2) & _keeps_digits(best, uphill, box)
        reached = ~approaching & close
        # No step helps at a kink either, but only at a pole or a merger are the gradients huge.
        wary, limit = (~first, _MERGING) if coarse else (approach is not None, _POLE)
        runaway = ~reached & ((stalled & ~(pole < _KINK)) | (wary & ~approaching & (pole > limit)))
        broken = jnp.isnan(best.value)
        converged = (reached | (stalled & ~runaway)) & ~broken
        steps = state.result.steps + 1
        running = ~(reached | stalled | runaway | broken) & (steps < max_steps)
        postponed, busy = stragglers(allowance, running & state.running, steps, state.busy)

        point, memory = seen(point, approaching), state.optimizer
        extra: dict[str, Any]
        if newton:
            extra = {"curvature": point.curvature, "slack": slack, "box": box}
            if staged:
                anchor = seen(last, approaching)
                memory = memory._replace(value=anchor.value, gradient=anchor.gradient)
                extra["box"] = box.holding(approaching & ~np.asarray(approach), best.z)
        else:
            extra = {"grad": point.gradient, "value_fn": _value_function(evaluate, box)}
        updates, memory = solver.update(point.gradient, memory, state.z, value=point.value, **extra)
        result = Descent(
            best, steps, converged, runaway, postponed, gradients, steps >= max_steps, blocked, start.resolved
        )
        return _State(box.clip(state.z + updates), result, memory, approaching, running & ~postponed, busy)

    state = _State(z, start, solver.init(z), jnp.array(staged), jnp.asarray(enabled, bool), jnp.array(0, jnp.int32))
    return lax.while_loop(lambda state: state.running, step, varying(state, state.running)).result


def _usable(point: Point, last: Point, box: Box) -> Point:
    """The point, with NaN as its value if no step could leave it.

    That is so if its gradient is not finite; or if a parameter has come to a bound and lost its slope there, as
    the argument of a root does at zero.
    """
    usable = jnp.isfinite(point.value + jnp.sum(point.gradient))
    if point.curvature is not None:
        on_bound = ((point.z <= box.lower) | (point.z >= box.upper)) & (point.z != last.z)
        usable &= point.exact | ~jnp.any(on_bound & (diagonal(point.curvature) == 0) & (diagonal(last.curvature) > 0))
    point = point._replace(value=jnp.where(usable, point.value, jnp.nan))
    return once(point._replace(details=None))._replace(details=point.details)


def _note_surroundings(result: Descent, trial: Point, near: Array, better: Array) -> tuple[Array, Array]:
    """`gradients` and `blocked` after a trial. A long step to a better point leaves the old surroundings behind."""
    finite, (least, greatest) = ~jnp.isnan(trial.value), result.gradients
    widened = jnp.stack([jnp.minimum(least, trial.gradient), jnp.maximum(greatest, trial.gradient)])
    gradients = jnp.where(near & finite, widened, jnp.where(better, trial.gradient, result.gradients))
    return gradients, jnp.where(near, result.blocked | ~finite, result.blocked & ~better)


def remaining_step(point: Point, gradients: Array, box: Box) -> Array:
    """What each coordinate adds to gᵀH⁻¹g, for the gradient g nearest to zero among those met nearby.

    At a smooth optimum that is the gradient itself. At a kink the gradients on its two sides enclose zero.
    """
    free = box.free(point.z, point.gradient)
    gradient = jnp.where(free, jnp.clip(0, *gradients), 0)
    if point.curvature is None:
        return gradient**2
    shares = gradient * solve_free(point.curvature, gradient[None], free)[0]
    return jnp.where((diagonal(point.curvature) == 0) & (gradient != 0), jnp.inf, shares)


def is_stationary(point: Point, gradients: Array, box: Box) -> Array:
    return jnp.sum(remaining_step(point, gradients, box)) <= _STATIONARY**2 + (8 * point.blur) ** 2


def _distances(point: Point, box: Box, basis: np.ndarray | None) -> tuple[Array, Array, Array, Array]:
    """The squared lengths, per standard error, of the gradient, of the log determinant's, and of the rest in the
    basis; and Newton's step, uphill."""
    free = box.free(point.z, point.gradient)
    rows = [point.gradient, point.log_det_gradient]
    if basis is not None:
        rest = (point.gradient - point.log_det_gradient) * basis
        rows.append(jnp.where(box.free(point.z, rest), rest, 0))
    table = jnp.where(free, jnp.stack(rows), 0)
    steps = table if point.curvature is None else solve_free(point.curvature, table, free)
    lengths = jnp.sum(table * steps, axis=1)
    return lengths[0], lengths[1], lengths[-1], steps[0]


def _keeps_digits(point: Point, step: Array, box: Box) -> Array:
    followed = matmul(step, point.details.sensitivity)
    sizes = jnp.concatenate([jnp.where(box.unitless, 1, point.z), point.details.mean])
    return jnp.all(jnp.abs(jnp.concatenate([step, followed])) <= _DIGITS * jnp.abs(sizes))


def _length(point: Point, step: Array) -> Array:
    return jnp.sum(step * (step if point.curvature is None else matmul(point.curvature, step)))


def _value_function(evaluate: Evaluate, box: Box) -> Callable[[Array], Array]:
    """The cost as line searches want it: flat beyond the box, and differentiable."""

    @jax.custom_jvp
    def value(z: Array) -> Array:
        return evaluate(box.clip(z)).value

    @value.defjvp
    def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
        point = evaluate(box.clip(primals[0]))
        inside = (point.z == primals[0]) & box.free(point.z, point.gradient)
        return point.value, jnp.sum(jnp.where(inside, point.gradient, 0) * tangents[0])

    return value
