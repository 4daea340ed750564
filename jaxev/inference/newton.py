"""The default optimiser: a damped Newton method in a box, as an optax transformation."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import optax
from jax import Array

from jaxev.inference.space import Box
from jaxev.kernels.small import diagonal, epsilon, matmul, select, solve_positive

_NEAR = 10.0
"""A step shorter than the root of this, in standard errors, tells the curvature at its ends."""


class NewtonState(NamedTuple):
    """The best point so far, and what the steps from it have taught."""

    params: Array
    value: Array
    gradient: Array
    curvature: Array
    correction: Array
    """What the given curvature lacks, learnt from changes in the gradient."""
    damping: Array
    shrink: Array
    """How much shorter the next step will be if this one fails."""


def solve_free(curvature: Array, rows: Array, free: Array) -> Array:
    """`rows @ inv(curvature)` over the free coordinates that have any curvature, and zero for the rest."""
    free &= diagonal(curvature) != 0
    identity = jnp.eye(len(curvature), dtype=curvature.dtype)
    matrix = jnp.where(free & free[:, None], curvature * (1 + 16 * epsilon(curvature) * identity), identity)
    return solve_positive(matrix, jnp.where(free, rows, 0))


def damped_newton() -> optax.GradientTransformationExtraArgs:
    """Levenberg–Marquardt steps on a given curvature, which secant updates correct near the optimum.

    `update` takes the cost's `value` and `curvature` at `params`, the `box` to stay in, and the
    `slack` within which two values count as equal. After a step that raised the cost, the next
    update returns to the best point and takes a shorter one. Steps do not depend on the units
    of the parameters.
    """

    def init(params: Any) -> NewtonState:
        zeros, zero = jnp.zeros((len(params),) * 2, params.dtype), jnp.zeros((), params.dtype)
        return NewtonState(params, zero + jnp.inf, jnp.zeros_like(params), zeros, zeros, zero, zero + 2)

    def update(updates: Any, state: Any, params: Any = None, **extra: Any) -> tuple[Array, NewtonState]:
        state = _learn(state, params, extra["value"], updates, extra["curvature"], extra["slack"])
        return _target(state, extra["box"]) - params, state

    return optax.GradientTransformationExtraArgs(init, update)


def _learn(
    old: NewtonState, params: Array, value: Array, gradient: Array, curvature: Array, slack: Array
) -> NewtonState:
    step = params - old.params
    accepted = value <= old.value + slack
    pushed = matmul((old.curvature + curvature) / 2 + old.correction, step)
    change = gradient - old.gradient
    expected, observed = jnp.sum(step * pushed), jnp.sum(step * change)
    length = jnp.sum(step * matmul(old.curvature, step))

    # The BFGS update, on the corrected curvature.
    learnt = old.correction + change[:, None] * change / observed - pushed[:, None] * pushed / expected
    telling = (length < _NEAR) & (observed > 0.05 * expected) & (expected > 0)
    correction = jnp.where(telling, learnt, jnp.where(accepted, 0, old.correction))

    gain = (old.value - value + slack) / (-jnp.sum(step * old.gradient) - length / 2)
    relaxed = old.damping * jnp.where(gain > 0.75, 0.2, jnp.where(gain > 0.25, 0.6, 1.0))
    # The damping that shortens the failed step by `shrink`, however the curvature is conditioned.
    stiffness = length / jnp.sum(step**2 * diagonal(old.curvature))
    raised = old.shrink * old.damping + (old.shrink - 1) * jnp.where(stiffness > 0, stiffness, 1e-8)
    return select(
        accepted,
        NewtonState(params, value, gradient, curvature, correction, relaxed, jnp.full_like(old.shrink, 2)),
        old._replace(correction=correction, damping=raised, shrink=jnp.minimum(2 * old.shrink, 8)),
    )


def _target(state: NewtonState, box: Box) -> Array:
    scale = diagonal(state.curvature)
    free = box.free(state.params, state.gradient)
    stiff = jnp.maximum(scale, jnp.abs(state.gradient) / box.reach) * (1 + state.damping)
    damped = state.curvature + jnp.eye(len(scale), dtype=scale.dtype) * jnp.where(
        scale == 0, 0, stiff - scale
    )
    step = solve_free(damped + state.correction, -state.gradient[None], free)[0]
    # A matrix that is not positive definite gives no step: go downhill along each axis instead.
    downhill = jnp.where(free & (scale > 0), -state.gradient / (len(scale) * stiff), 0)
    return box.clip(state.params + jnp.where(jnp.all(jnp.isfinite(step)), step, downhill))
