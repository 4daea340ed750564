"""The one loop in which every optimiser runs."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxev.inference.newton import damped_newton, solve_free
from jaxev.inference.point import Point
from jaxev.inference.space import Box
from jaxev.kernels.small import epsilon, matmul, select

Evaluate = Callable[[Array], Point]

_KINK = 100.0
"""At a kink, the gradient and the penalty's gradient stay below the root of this, per standard error."""


class Descent(NamedTuple):
    point: Point
    """The best point met."""
    steps: Array
    converged: Array
    runaway: Array
    """Whether it ended on its way into a pole, or where components merge."""


class _State(NamedTuple):
    z: Array
    result: Descent
    optimizer: Any
    running: Array


def blank(evaluate: Evaluate, z: Array) -> Descent:
    """A result that any finite point beats."""
    point = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), jax.eval_shape(evaluate, z))
    point = point._replace(z=z, value=point.value + jnp.inf)
    return Descent(point, jnp.array(-1, jnp.int32), jnp.array(False), jnp.array(False))


def descend(
    evaluate: Evaluate,
    z: Array,
    box: Box,
    *,
    tolerance: Any,
    max_steps: Any,
    optimizer: optax.GradientTransformation | None = None,
    enabled: Any = True,
    stop_at_poles: bool = False,
) -> Descent:
    """Minimise from z until the optimum is within `tolerance` standard errors.

    Where there is no curvature, the tolerance is on the length of the gradient instead.
    """
    evaluate = jax.jit(evaluate)
    z = box.clip(z)
    start = blank(evaluate, z)
    default = damped_newton() if start.point.curvature is not None else optax.lbfgs()
    solver = optax.with_extra_args_support(optimizer or default)

    def step(state: _State) -> _State:
        point, last = evaluate(state.z), state.result.point
        finite = jnp.isfinite(point.value + jnp.sum(point.gradient))
        value = jnp.where(finite, point.value, jnp.nan)
        first = state.result.steps < 0
        slack = jnp.where(first, 0, 8 * last.blur + 64 * epsilon(z) * (1 + jnp.abs(last.value)))
        better = first | (value <= last.value + slack)
        best = select(better, point, last)

        distance, pole = _distances(best, box)
        reached = distance <= tolerance**2 + (jnp.where(value < last.value, 0.5, 8) * best.blur) ** 2
        moved = _length(best, state.z - last.z)
        stalled = ~first & (moved <= jnp.where(better, 1e-3 * tolerance, jnp.maximum(tolerance / 10, 1e-5)) ** 2)
        # No step helps at a kink either, but only at a pole or a merger are the gradients huge.
        runaway = ~reached & ((stalled & ~(pole < _KINK)) | (stop_at_poles & (pole > 1e8)))
        converged = (reached | (stalled & (distance < _KINK) & ~runaway)) & (finite | ~first)
        steps = state.result.steps + 1
        running = ~(reached | stalled | runaway | (first & ~finite)) & (steps < max_steps)

        updates, memory = solver.update(
            point.gradient,
            state.optimizer,
            state.z,
            value=value,
            grad=point.gradient,
            value_fn=_value_function(evaluate, box),
            **({} if optimizer or best.curvature is None else dict(curvature=point.curvature, slack=slack, box=box)),
        )
        return _State(box.clip(state.z + updates), Descent(best, steps, converged, runaway), memory, running)

    state = _State(z, start, solver.init(z), jnp.asarray(enabled, bool))
    return lax.while_loop(lambda state: state.running, step, state).result


def _distances(point: Point, box: Box) -> tuple[Array, Array]:
    """The squared lengths of the gradient and of the penalty's gradient, per standard error."""
    free = box.free(point.z, point.gradient)
    rows = jnp.where(free, jnp.stack([point.gradient, point.volume_gradient]), 0)
    steps = rows if point.curvature is None else solve_free(point.curvature, rows, free)
    distance, pole = jnp.sum(rows * steps, axis=1)
    return distance, pole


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
