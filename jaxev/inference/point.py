"""The cost near one point: its value, its gradient, its curvature, and θ there."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxev.kernels.criteria import rounding
from jaxev.kernels.small import diagonal, epsilon, matmul


class Linear(NamedTuple):
    """θ at one point."""

    mean: Array
    root: Array
    """Of the posterior covariance, without the factor `variance`."""
    sensitivity: Array
    """How the mean follows each basis coordinate: (basis parameters, M)."""
    variance: Array
    variance_slope: Array
    """How the logarithm of a σ² in closed form follows each coordinate."""
    singular: Array


class Point(NamedTuple):
    z: Array
    value: Array
    gradient: Array
    curvature: Any
    """None where there are too many parameters."""
    volume: Array
    """The penalty term of flat columns, which has poles."""
    volume_gradient: Array
    """The gradient of the penalty term in the basis parameters, whether or not it is part of the value."""
    blur: Array
    """How far rounding moves the optimum, in standard errors."""
    exact: Array
    details: Any


def moving(curvature: Array, sensitivity: Array, norms: Array, tolerance: float, floor: Array) -> Array:
    """Which parameters change the fit by more than rounding, once θ has made up for them.

    `floor` is the RSS of an exact fit, in which a component may have an amplitude of mere rounding; and else zero.
    """
    return ~(diagonal(curvature) <= tolerance * matmul(jnp.abs(sensitivity), norms) ** 2 + 1e4 * floor)


def blur_of(z: Array, curvature: Array | None, linear: Linear, norms: Array, exact: Array) -> Array:
    blur = jnp.where(exact, 0, rounding(linear.mean, norms) / jnp.sqrt(linear.variance))
    if curvature is None:
        return blur
    return blur + epsilon(z) * jnp.sqrt(jnp.sum(z**2 * jnp.abs(diagonal(curvature))))
