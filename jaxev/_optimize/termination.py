"""When a descent ends. Distances are in standard errors, as the curvature gives them, and are kept squared."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxev._linalg.small import diagonal, epsilon, matmul
from jaxev._objective.point import Point
from jaxev._objective.space import Box
from jaxev._optimize.newton import solve_free

_ROUNDINGS = 8
"""Differences within this multiple of the estimated rounding error count as none."""

_KINK = 100.0
"""At a kink, the gradient and the log determinant's stay below the root of this, per standard error."""

_POLE, _MERGING = 1e8, 1e5
"""The same measure of the log determinant's gradient, beyond which a descent, or a coarse one, is given up."""

_NEGLIGIBLE, _DIGITS = 1e-4, 1e-7
"""A step below both, the first in standard errors and the second relative to each value, is not worth taking."""

_STATIONARY = 0.03
"""How far Newton's step may reach from a point that counts as stationary."""

_SMOOTH_FINISH = 1e-3
"""This close to the optimum, a step that is only within rounding of the best still counts as progress."""

_SHORT_PROGRESS = 1e-3
"""A step that makes progress is short if it is below this share of the tolerance."""

_SHORT_FAILURE = (1e-5, 1e-2)
"""One that does not is short if it is below the tolerance, held within these limits."""

_NO_STEP = 1e-8
"""After a step this short, the default optimiser has nothing left to try."""

_UNITLESS_ERROR = 1e3
"""The standard error assumed of a unitless coordinate along which the cost is flat."""

_NEARBY = 0.1
"""Gradients within this distance of the best point count as its own, which lets a kink be stationary."""


class Distances(NamedTuple):
    """gᵀH⁻¹g over the coordinates that are free, for four gradients g."""

    to_optimum: Array
    of_log_det: Array
    """For the log determinant's gradient, which grows without limit towards a pole."""
    to_basin: Array
    """For the rest of the gradient, in the basis coordinates."""
    to_stationary: Array
    """For the gradient nearest to zero among those met nearby: the sum of `remaining_step`."""
    uphill: Array
    """H⁻¹g for the whole gradient: Newton's step, reversed."""

    @classmethod
    def at(cls, point: Point, gradients: Array, box: Box, basis: np.ndarray | None) -> "Distances":
        free = box.free(point.z, point.gradient)
        rows = [point.gradient, point.log_det_gradient, jnp.clip(0, *gradients)]
        if basis is not None:
            rest = (point.gradient - point.log_det_gradient) * basis
            rows.append(jnp.where(box.free(point.z, rest), rest, 0))
        table = jnp.where(free, jnp.stack(rows), 0)
        steps = table if point.curvature is None else solve_free(point.curvature, table, free)
        lengths = jnp.sum(table * steps, axis=1)
        to_stationary = jnp.where(jnp.any(_is_unbounded(point, table[2])), jnp.inf, lengths[2])
        return cls(lengths[0], lengths[1], lengths[0 if basis is None else 3], to_stationary, steps[0])

    @property
    def is_steep(self) -> Array:
        """No step helps at a kink either, but only at a pole or a merger are the gradients huge."""
        return ~(self.of_log_det < _KINK)

    def is_diverging(self, *, coarse: bool) -> Array:
        return self.of_log_det > (_MERGING if coarse else _POLE)


def slack_of(point: Point) -> Array:
    """How far above the point's cost another may be, and still count as equal."""
    return _ROUNDINGS * point.blur + _ROUNDINGS**2 * epsilon(point.z) * (1 + jnp.abs(point.value))


def step_length(point: Point, step: Array, box: Box) -> Array:
    """A long step in a unitless coordinate is no stall, however flat the cost is along it."""
    length = jnp.sum(step * (step if point.curvature is None else matmul(point.curvature, step)))
    return length + jnp.sum(step**2 * box.unitless) / _UNITLESS_ERROR**2


def is_near(length: Array) -> Array:
    return length <= _NEARBY**2


def is_short(length: Array, tolerance: Array, distances: Distances, *, fell: Array, kept: Array) -> Array:
    """`fell` says that the step lowered the cost by more than rounding, and `kept` that it did not raise it by more."""
    progress = fell | (kept & (distances.to_optimum < _SMOOTH_FINISH**2))
    return length <= jnp.where(progress, _SHORT_PROGRESS * tolerance, jnp.clip(tolerance, *_SHORT_FAILURE)) ** 2


def is_hopeless(point: Point, length: Array, distances: Distances) -> Array:
    return distances.is_steep | (length <= _NO_STEP**2 + point.blur**2)


def is_in_basin(point: Point, distances: Distances) -> Array:
    return distances.to_basin <= 1 + (_ROUNDINGS * point.blur) ** 2


def is_close(point: Point, distances: Distances, tolerance: Array, *, falling: Array) -> Array:
    """While the cost is still `falling`, rounding is less of an excuse."""
    return distances.to_optimum <= tolerance**2 + (jnp.where(falling, 0.5, _ROUNDINGS) * point.blur) ** 2


def has_its_digits(point: Point, distances: Distances, box: Box) -> Array:
    """Whether Newton's step would change neither a basis parameter nor θ in its first seven digits."""
    changes = jnp.concatenate([distances.uphill, matmul(distances.uphill, point.details.sensitivity)])
    sizes = jnp.concatenate([jnp.where(box.unitless, 1, point.z), point.details.mean])
    return (distances.to_optimum <= _NEGLIGIBLE**2) & jnp.all(jnp.abs(changes) <= _DIGITS * jnp.abs(sizes))


def remaining_step(point: Point, gradients: Array, box: Box) -> Array:
    """What each coordinate adds to gᵀH⁻¹g, for the gradient g nearest to zero among those met nearby.

    At a smooth optimum that is the gradient itself. At a kink the gradients on its two sides enclose zero.
    """
    free = box.free(point.z, point.gradient)
    gradient = jnp.where(free, jnp.clip(0, *gradients), 0)
    if point.curvature is None:
        return gradient**2
    shares = gradient * solve_free(point.curvature, gradient[None], free)[0]
    return jnp.where(_is_unbounded(point, gradient), jnp.inf, shares)


def _is_unbounded(point: Point, gradient: Array) -> Array:
    """Where there is a slope but no curvature, so that Newton's step has no end."""
    return jnp.array(False) if point.curvature is None else (diagonal(point.curvature) == 0) & (gradient != 0)


def is_stationary(point: Point, remaining: Array) -> Array:
    """`remaining` is the sum of `remaining_step`."""
    return remaining <= _STATIONARY**2 + (_ROUNDINGS * point.blur) ** 2
