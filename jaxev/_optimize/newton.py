"""The default optimiser: a damped Newton method in a box, as an optax transformation."""

from typing import TYPE_CHECKING, Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxev._linalg.small import diagonal, epsilon, matmul, once, select, solve_positive
from jaxev._objective.space import Box

if TYPE_CHECKING:
    import optax

_NEAR = 10.0
"""A step shorter than the root of this, in standard errors, tells the curvature at its ends."""


class NewtonState(NamedTuple):
    """The best point so far, and what the steps from it have taught."""

    params: Array
    value: Array
    gradient: Array
    curvature: Array
    correction: Array | None
    """C, such that C H Cᵀ explains the changes in the gradient better than the given curvature H."""
    damping: Array
    trust: Array
    """The longest step, as a multiple of the box's reach."""
    shrink: Array
    """How much shorter the next step will be if this one fails."""


def solve_free(curvature: Array, rows: Array | np.ndarray, free: Array | np.ndarray) -> Array:
    """`rows @ inv(curvature)` over the free coordinates that have any curvature, and zero for the rest."""
    free = free & (diagonal(curvature) != 0)
    identity = np.eye(len(curvature), dtype=curvature.dtype)
    matrix = jnp.where(free & free[:, None], curvature * (1 + 16 * epsilon(curvature) * identity), identity)
    return solve_positive(*once((matrix, jnp.where(free, rows, 0))))


def damped_newton(*, secant: bool = True) -> "optax.GradientTransformationExtraArgs":
    """Levenberg–Marquardt steps on a given curvature, which secant updates correct near the optimum.

    `update` takes the cost's `value` and `curvature` at `params`, the `box` to stay in, and the
    `slack` within which two values count as equal. After a step that raised the cost, the next
    update returns to the best point and takes a shorter one. Steps do not depend on the units
    of the parameters.
    """
    import optax

    def init(params: Any) -> NewtonState:
        identity, one = jnp.eye(len(params), dtype=params.dtype), jnp.ones((), params.dtype)
        return NewtonState(
            params, one * jnp.inf, 0 * params, 0 * identity, identity if secant else None, 0 * one, one, 2 * one
        )

    def update(updates: Any, state: Any, params: Any = None, **extra: Any) -> tuple[Array, NewtonState]:
        new = state._replace(params=params, value=extra["value"], gradient=updates, curvature=extra["curvature"])
        state = _learn(state, new, extra["slack"], extra["box"])
        state = once(state)
        return _target(state, extra["box"]) - params, state

    return optax.GradientTransformationExtraArgs(init, update)


def _learn(old: NewtonState, new: NewtonState, slack: Array, box: Box) -> NewtonState:
    step = new.params - old.params
    length = jnp.sum(step * matmul(old.curvature, step))
    gain = (old.value - new.value + slack) / (-jnp.sum(step * old.gradient) - length / 2)
    relaxed = old.damping * jnp.where(gain > 0.75, 0.2, jnp.where(gain > 0.25, 0.6, 1.0))
    stretched = jnp.max(jnp.abs(step) / box.reach(old.params)) > old.trust / 2
    # The damping that shortens the failed step by `shrink`, however the curvature is conditioned.
    stiffness = length / jnp.sum(step**2 * diagonal(old.curvature))
    raised = old.shrink * old.damping + (old.shrink - 1) * jnp.where(stiffness > 0, stiffness, 1e-8)
    correction = None
    if old.correction is not None:
        correction, stiffer = _secant(old, new, old.correction, length)
        # A failed step that has taught a much higher curvature, as across a kink, needs no damping besides.
        raised = jnp.where(stiffer, old.damping, raised)
    trust = old.trust * jnp.where(stretched & (gain > 0.5), 1.4, 1)
    return select(
        once(new.value <= old.value + slack),
        new._replace(damping=relaxed, trust=trust, shrink=jnp.full_like(old.shrink, 2)),
        old._replace(damping=raised, trust=old.trust / (1 + stretched), shrink=jnp.minimum(2 * old.shrink, 8)),
    )._replace(correction=correction)


def _secant(old: NewtonState, new: NewtonState, correction: Array, length: Array) -> tuple[Array, Array]:
    """The BFGS update in product form, which keeps any curvature positive definite; and whether it stiffened."""
    step, change = new.params - old.params, new.gradient - old.gradient
    turned = matmul(step, correction)
    pushed = matmul(correction, matmul((old.curvature + new.curvature) / 2, turned))
    expected, observed = jnp.sum(step * pushed), jnp.sum(step * change)
    # Powell's damping: one step lowers the curvature along it at most fivefold.
    share = jnp.where(observed < 0.2 * expected, 0.8 * expected / (expected - observed), 1)
    change, observed = share * change + (1 - share) * pushed, jnp.maximum(observed, 0.2 * expected)
    learnt = correction + (change / jnp.sqrt(expected * observed) - pushed / expected)[:, None] * turned
    steady = jnp.abs(jnp.sum(step * matmul(new.curvature, step)) - length) < length / 2
    telling = (length < _NEAR) & steady & (expected > 0) & jnp.isfinite(observed)
    return jnp.where(telling, learnt, np.eye(len(step), dtype=step.dtype)), telling & (observed > 1.5 * expected)


def _target(state: NewtonState, box: Box) -> Array:
    curvature, scale = state.curvature, jnp.abs(diagonal(state.curvature))
    if state.correction is not None:
        curvature = matmul(matmul(state.correction, curvature), state.correction.T)
    # The second term keeps each coordinate within its reach, and vanishes at the optimum.
    stiffening = state.damping * scale + jnp.abs(state.gradient) / (state.trust * box.reach(state.params))
    free = box.free(state.params, state.gradient) & (scale != 0)
    step = solve_free(curvature + np.eye(len(scale), dtype=scale.dtype) * stiffening, -state.gradient[None], free)[0]
    # A matrix that rounding has made indefinite gives no step: go downhill along each axis instead.
    step = jnp.where(jnp.isfinite(step), step, -state.gradient / (len(scale) * (scale + stiffening)))
    return box.clip(state.params + jnp.where(free, step, 0))
