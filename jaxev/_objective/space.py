"""The coordinates in which parameters are tuned, which do not depend on their units."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxev._model.bound import BoundModel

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


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Kinds:
    """Which entries are variances, and which are tuned as logarithms."""

    variances: tuple[bool, ...]
    logs: tuple[bool, ...]


class Space(NamedTuple):
    """z is value/unit, or log(value), or, for a variance, log(1 + value/unit).

    The last is logarithmic where the variance matters and linear below `unit`, so that zero is an
    ordinary bound, which a step can reach and leave.
    """

    kinds: _Kinds
    unit: Array
    box: Box

    @classmethod
    def of(cls, model: BoundModel, start: Array, variance_unit: Array, variance_floor: Array) -> "Space":
        layout, span = model.layout, model.high - model.low
        size = jnp.where(jnp.isfinite(span), span, jnp.where(start == 0, 1, jnp.abs(start)))
        # A network's weights keep the common unit that optimisers such as Adam expect of them.
        weights = layout.mask(lambda parameter: parameter.is_weights)
        unit = jnp.where(layout.variances | layout.matrices, variance_unit, jnp.where(weights, 1, size))
        unitless = jnp.asarray(layout.variances | layout.logs | layout.matrices)
        kinds = _Kinds(tuple(layout.variances.tolist()), tuple(layout.logs.tolist()))
        unbounded = cls(kinds, unit, Box(-jnp.inf * unit, jnp.inf * unit, unitless, unitless))
        low = jnp.where(layout.variances, jnp.maximum(model.low, variance_floor), model.low)
        lower, upper = unbounded.coordinates(low), unbounded.coordinates(model.high)
        return cls(kinds, unit, Box(lower, upper, unitless, jnp.isfinite(upper - lower)))

    @property
    def variances(self) -> np.ndarray:
        return np.array(self.kinds.variances, bool)

    @property
    def logs(self) -> np.ndarray:
        return np.array(self.kinds.logs, bool)

    def natural(self, z: Array) -> Array:
        variances, logs = self.variances, self.logs
        value = self.unit * (jnp.where(variances, jnp.expm1(jnp.where(variances, z, 0)), z) if variances.any() else z)
        return jnp.where(logs, jnp.exp(jnp.where(logs, z, 0)), value) if logs.any() else value

    def coordinates(self, natural: Array) -> Array:
        variances, logs = self.variances, self.logs
        z = natural / self.unit
        z = jnp.where(variances, jnp.log1p(z), z) if variances.any() else z
        return jnp.where(logs, jnp.log(natural), z) if logs.any() else z

    def stretch(self, z: Array) -> Array:
        """The derivative of each natural value in its coordinate."""
        natural = self.natural(z)
        return jnp.where(self.logs, natural, self.unit + jnp.where(self.variances, natural, 0))

    def holding(self, held: Array | np.ndarray, z: Array) -> "Space":
        return self._replace(box=self.box.holding(held, z))
