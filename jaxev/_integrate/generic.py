"""The same integration for any log likelihood, about which nothing else is known."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxev._integrate.axes import Axes
from jaxev._integrate.importance import Target
from jaxev._integrate.modes import first_proposal
from jaxev._integrate.proposal import Proposal
from jaxev._objective.point import Point
from jaxev._objective.space import Box
from jaxev._optimize.descent import descend
from jaxev._search.grid import lattice

_TRIALS, _DESCENTS, _LANES = 8192, 32, 64


def log_integrand(log_likelihood: Callable, axes: Axes, position: Array) -> Array:
    layout = axes.layout
    value = jnp.reshape(log_likelihood(**layout.unflatten(axes.natural(position))), ()) + axes.log_prior(position)
    return jnp.where(axes.holds(position) & (value < jnp.inf), value, -jnp.inf)


def generic_target(log_likelihood: Callable, axes: Axes) -> Target:
    def log_density(positions: Array, _: Array) -> tuple[Array, Array]:
        values = lax.map(
            lambda p: log_integrand(log_likelihood, axes, p), positions, batch_size=min(_LANES, len(positions))
        )
        return values, jnp.zeros(len(values), bool)

    return Target(log_density, ())


def generic_proposal(log_likelihood: Callable, axes: Axes, start: Array) -> Proposal:
    """Newton's method from the start, and from the best of many trials in each stretch of the bounds."""
    size, span = len(start), axes.high - axes.low
    bounded = jnp.isfinite(span)
    units = lattice(jnp.arange(_TRIALS, dtype=start.dtype), _TRIALS, size)
    trials = jnp.where(bounded, axes.low + units * span, jnp.clip(start + 4 * (units - 0.5), axes.low, axes.high))
    values = generic_target(log_likelihood, axes).log_density(trials, units)[0].reshape(_DESCENTS, -1)
    starts = trials.reshape(_DESCENTS, -1, size)[jnp.arange(_DESCENTS), jnp.argmax(values, axis=1)]
    unit = jnp.where(bounded, span, 1 + jnp.abs(start))

    def cost(z: Array) -> Array:
        return -log_integrand(
            log_likelihood,
            axes,
            jnp.clip(lax.stop_gradient(z) * unit, axes.low, axes.high) + (z - lax.stop_gradient(z)) * unit,
        )

    def evaluate(z: Array) -> Point:
        value, gradient = jax.value_and_grad(cost)(z)
        hessian = jax.hessian(cost)(z)
        scale = jnp.sqrt(jnp.abs(jnp.diag(hessian)) + 1e-12)
        strengths, directions = jnp.linalg.eigh(hessian / scale / scale[:, None])
        directions *= scale[:, None]
        curvature = directions * (jnp.abs(strengths) + 1e-12) @ directions.T + 1e-12 * jnp.eye(size)
        zero = jnp.zeros_like(value)
        return Point(z, value, gradient, curvature, zero, 0 * gradient, zero, jnp.array(False), None)

    box = Box(axes.low / unit, axes.high / unit, ~bounded & axes.layout.logs, bounded)
    points = lax.map(
        lambda z: descend(evaluate, z, box, tolerance=1e-2, max_steps=200, coarse=True).point,
        jnp.concatenate([start[None], starts]) / unit,
    )
    order = jnp.argsort(points.value)
    return first_proposal(
        axes, points.z[order] * unit, -points.value[order], points.curvature[order] / unit / unit[:, None]
    )
