"""The cost near one point: its value, its gradient, its curvature, and θ there."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxev._linalg.small import diagonal, epsilon, matmul
from jaxev.kernels.criteria import rounding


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
    norms: Array
    """The length of each whitened column."""
    has_mode: Array
    """For counts, whether θ has one."""
    cost: Array
    """This data set's own, whatever becomes of the point's value."""

    @classmethod
    def blank(cls, z: Array, columns: int, root_width: int, basis: int) -> "Linear":
        zero, no = jnp.zeros((), z.dtype), jnp.array(False)
        shapes = (columns,), (columns, root_width), (basis, columns)
        mean, root, sensitivity = (jnp.zeros(shape, z.dtype) for shape in shapes)
        return cls(mean, root, sensitivity, zero, jnp.zeros_like(z), no, mean, no, zero)


class Point(NamedTuple):
    z: Array
    value: Array
    gradient: Array
    curvature: Any
    """None where there are too many parameters."""
    log_det: Array
    """The part of the value that is a log determinant of the columns. That of S has poles."""
    log_det_gradient: Array
    """How fast columns that no prior keeps apart are merging, in each basis parameter.

    For a cost with poles it is the gradient of `log_det`. For any other it is that of the log determinant of those
    columns scaled to unit length, which does not depend on their units.
    """
    blur: Array
    """How far rounding moves the optimum, in standard errors."""
    exact: Array
    details: Any


class Trial(NamedTuple):
    point: Point
    accurate: Any
    """If not, the point has lost digits, and must be evaluated again with care."""
    rounding: Any = 0.0
    """The error of its value, beyond what its `blur` implies."""


def blank_point(z: Array, details: Any, *, has_curvature: bool = True) -> Point:
    """One that any finite point beats."""
    zero, zeros = jnp.zeros((), z.dtype), jnp.zeros_like(z)
    curvature = jnp.zeros((len(z), len(z)), z.dtype) if has_curvature else None
    return Point(z, zero + jnp.inf, zeros, curvature, zero, zeros, zero, jnp.array(False), details)


def moving(curvature: Array, sensitivity: Array, norms: Array, tolerance: float, floor: Array | float) -> Array:
    """Which parameters change the fit by more than rounding, once θ has made up for them.

    `floor` is the RSS of an exact fit, in which a component may have an amplitude of mere rounding; and else zero.
    """
    return ~(diagonal(curvature) <= tolerance * matmul(jnp.abs(sensitivity), norms) ** 2 + 1e4 * floor)


def blur_of(z: Array, curvature: Array | None, linear: Linear, exact: Array) -> Array:
    blur = jnp.where(exact, 0, rounding(linear.mean, linear.norms) / jnp.sqrt(linear.variance))
    if curvature is None:
        return blur
    return blur + epsilon(z) * jnp.sqrt(jnp.sum(z**2 * jnp.abs(diagonal(curvature))))
