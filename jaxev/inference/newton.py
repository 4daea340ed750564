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
    """C, such that C H Cᵀ explains the changes in the gradient better than the given curvature H."""
    damping: Array
    trust: Array
    """The longest step, as a multiple of the box's reach."""
    shrink: Array
    """How much shorter the next step will be if this one fails."""


def solve_free(curvature: Array, rows: Array, free: Array) -> Array:
    """`rows @ inv(curvature)` over the free coordinates that have any curvature, and zero for the rest."""
    free = free & (diagonal(curvature) != 0)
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
        identity, one = jnp.eye(len(params), dtype=params.dtype), jnp.ones((), params.dtype)
        return NewtonState(params, one * jnp.inf, 0 * params, 0 * identity, identity, 0 * one, one, 2 * one)

    def update(updates: Any, state: Any, params: Any = None, **extra: Any) -> tuple[Array, NewtonState]:
        new = state._replace(params=params, value=extra["value"], gradient=updates, curvature=extra["curvature"])
        state = _learn(state, new, extra["slack"], extra["box"])
        return _target(state, extra["box"]) - params, state

    return optax.GradientTransformationExtraArgs(init, update)


def _learn(old: NewtonState, new: NewtonState, slack: Array, box: Box) -> NewtonState:
    step = new.params - old.params
    accepted = new.value <= old.value + slack
    length = jnp.sum(step * matmul(old.curvature, step))

    # The BFGS update in product form, which keeps any curvature positive definite.
    turned = matmul(step, old.correction)
    pushed = matmul(old.correction, matmul((old.curvature + new.curvature) / 2, turned))
    change = new.gradient - old.gradient
    expected, observed = jnp.sum(step * pushed), jnp.sum(step * change)
    # Powell's damping: one step lowers the curvature along it at most fivefold.
    share = jnp.where(observed < 0.2 * expected, 0.8 * expected / (expected - observed), 1)
    change, observed = share * change + (1 - share) * pushed, jnp.maximum(observed, 0.2 * expected)
    learnt = old.correction + (change / jnp.sqrt(expected * observed) - pushed / expected)[:, None] * turned
    steady = jnp.abs(jnp.sum(step * matmul(new.curvature, step)) - length) < length / 2
    telling = (length < _NEAR) & steady & (expected > 0) & jnp.isfinite(observed)
    correction = jnp.where(telling, learnt, jnp.eye(len(step), dtype=step.dtype))

    gain = (old.value - new.value + slack) / (-jnp.sum(step * old.gradient) - length / 2)
    relaxed = old.damping * jnp.where(gain > 0.75, 0.2, jnp.where(gain > 0.25, 0.6, 1.0))
    stretched = jnp.max(jnp.abs(step) / box.reach(old.params)) > old.trust / 2
    trust = old.trust * jnp.where(stretched & (gain > 0.5), 1.4, 1)
    # The damping that shortens the failed step by `shrink`, however the curvature is conditioned.
    stiffness = length / jnp.sum(step**2 * diagonal(old.curvature))
    raised = old.shrink * old.damping + (old.shrink - 1) * jnp.where(stiffness > 0, stiffness, 1e-8)
    # A failed step that has taught a much higher curvature, as across a kink, needs no damping besides.
    raised = jnp.where(telling & (observed > 1.5 * expected), old.damping, raised)
    return select(
        accepted,
        new._replace(correction=correction, damping=relaxed, trust=trust, shrink=jnp.full_like(old.shrink, 2)),
        old._replace(
            correction=correction,
            damping=raised,
            trust=jnp.where(stretched, old.trust / 2, old.trust),
            shrink=jnp.minimum(2 * old.shrink, 8),
        ),
    )


def _target(state: NewtonState, box: Box) -> Array:
    scale = diagonal(state.curvature)
    free = box.free(state.params, state.gradient) & (scale != 0)
    curvature = matmul(matmul(state.correction, state.curvature), state.correction.T)
    # The second term keeps each coordinate within its reach, and vanishes at the optimum.
    stiffening = state.damping * jnp.abs(scale) + jnp.abs(state.gradient) / (state.trust * box.reach(state.params))
    step = solve_free(curvature + jnp.eye(len(scale), dtype=scale.dtype) * stiffening, -state.gradient[None], free)[0]
    # A matrix that rounding has made indefinite gives no step: go downhill along each axis instead.
    downhill = jnp.where(free, -state.gradient / (len(scale) * (jnp.abs(scale) + stiffening)), 0)
    return box.clip(state.params + jnp.where(jnp.all(jnp.isfinite(step)), step, downhill))
