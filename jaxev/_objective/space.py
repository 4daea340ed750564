"""The coordinates in which parameters are tuned, which do not depend on their units."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxev._model.bound import BoundModel
from jaxev._model.layout import Layout
from jaxev._model.part import Part

_REACH, _LOG_REACH = 0.3, 3.0


class Box(NamedTuple):
    lower: Array
    upper: Array
    unitless: Array
    """Which coordinates are logarithms or ratios, so that a step of a few is always moderate."""
    bounded: Array

    def reach(self, z: Array) -> Array:
        """The longest first step from z. Short steps keep a start in its basin, and components in their order."""
        size = jnp.where(self.bounded, 1, jnp.abs(z) + 0.01)
        return jnp.where(self.unitless, _LOG_REACH, _REACH * size)

    def clip(self, z: Array) -> Array:
        return jnp.clip(z, self.lower, self.upper)

    def free(self, z: Array, gradient: Array) -> Array:
        """Which coordinates are not pressed against a bound."""
        return ~(((z <= self.lower) & (gradient >= 0)) | ((z >= self.upper) & (gradient <= 0)))

    def holding(self, held: Array | np.ndarray, z: Array) -> "Box":
        return self._replace(lower=jnp.where(held, z, self.lower), upper=jnp.where(held, z, self.upper))


class Space(Part):
    """z is value/unit, or log(value), or, for a variance, log(1 + value/unit).

    The last is logarithmic where the variance matters and linear below `unit`, so that zero is an
    ordinary bound, which a step can reach and leave.
    """

    def __init__(self, model: BoundModel, start: Array, variance_unit: Array, variance_floor: Array):
        self.layout: Layout = model.layout
        span = model.high - model.low
        size = jnp.where(jnp.isfinite(span), span, jnp.where(start == 0, 1, jnp.abs(start)))
        # A network's weights keep the common unit that optimisers such as Adam expect of them.
        weights = self.layout.mask(lambda parameter: parameter.is_weights)
        self.unit = jnp.where(self.layout.variances | self.layout.matrices, variance_unit, jnp.where(weights, 1, size))
        low = jnp.where(self.layout.variances, jnp.maximum(model.low, variance_floor), model.low)
        lower, upper = self.coordinates(low), self.coordinates(model.high)
        self.box = Box(
            lower,
            upper,
            jnp.asarray(self.layout.variances | self.layout.logs | self.layout.matrices),
            jnp.isfinite(upper - lower),
        )

    def natural(self, z: Array) -> Array:
        variances, logs = self.layout.variances, self.layout.logs
        value = self.unit * (jnp.where(variances, jnp.expm1(jnp.where(variances, z, 0)), z) if variances.any() else z)
        return jnp.where(logs, jnp.exp(jnp.where(logs, z, 0)), value) if logs.any() else value

    def coordinates(self, natural: Array) -> Array:
        variances, logs = self.layout.variances, self.layout.logs
        z = natural / self.unit
        z = jnp.where(variances, jnp.log1p(z), z) if variances.any() else z
        return jnp.where(logs, jnp.log(natural), z) if logs.any() else z

    def stretch(self, z: Array) -> Array:
        """The derivative of each natural value in its coordinate."""
        natural = self.natural(z)
        return jnp.where(self.layout.logs, natural, self.unit + jnp.where(self.layout.variances, natural, 0))
