"""The axes along which free parameters are integrated, and their priors there."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxev._model.arrays import array_library
from jaxev._model.layout import Layout, Parameter, Role
from jaxev._model.part import Part
from jaxev._search.axes import from_axis


def is_proper(parameter: Parameter, level: bool = False) -> bool:
    """Whether its prior is normalised. `level` marks a σ that multiplies the whole noise covariance."""
    defaulted = parameter.role in (Role.SCALE, Role.MATRIX) and not level
    return parameter.bounded or parameter.density is not None or defaulted or not parameter.size


class Axes(Part):
    """An entry's axis is its value, or its logarithm if it is a scale or has `log=True`.

    Within finite bounds the prior is uniform or log-uniform. Without them it is flat along the axis, and so
    improper, except where `typical` is positive: a scale then has a half-Cauchy prior of that width, and an
    entry of a covariance's unit triangle a Cauchy one.
    """

    def __init__(self, layout: Layout, low: Any, high: Any, typical: Any):
        """All but `log_prior`, which alone needs `typical`, work in NumPy as in JAX, on the last axis."""
        self.layout, self.typical = layout, typical
        self.low, self.high = self.position(low), self.position(high)

    @property
    def logs(self) -> np.ndarray:
        return self.layout.logs | self.layout.variances

    @property
    def _powers(self) -> np.ndarray:
        """A scale is held as its square."""
        return np.where(self.layout.variances, 2.0, 1.0)

    def position(self, natural: Any) -> Any:
        library, logs = array_library(natural), self.logs
        if not logs.any():
            return natural
        with np.errstate(divide="ignore", invalid="ignore"):
            return library.where(logs, library.log(natural) / self._powers.astype(natural.dtype), natural)

    def natural(self, position: Any) -> Any:
        library, logs = array_library(position), self.logs
        if not logs.any():
            return position
        exponent = library.where(logs, position, 0) * self._powers.astype(position.dtype)
        return library.where(logs, library.exp(exponent), position)

    def slope(self, natural: np.ndarray) -> np.ndarray:
        """The derivative of the position in the natural value."""
        return 1 / np.where(self.logs, natural * self._powers, 1)

    def holds(self, position: Any) -> Any:
        return ((position >= self.low) & (position <= self.high)).all(axis=-1)

    def log_prior(self, position: Array) -> Array:
        """The density along the axes, for a position within the bounds."""
        total = jnp.zeros((), position.dtype)
        values, low, high = (from_axis(place, self.logs) for place in (position, self.low, self.high))
        jacobian = jnp.where(self.logs, position, 0)
        for parameter in self.layout.parameters:
            own = self.layout.slices[parameter.name]
            if parameter.density is not None:
                density = parameter.density(parameter.unflatten(values[own]))
                total += jnp.sum(density) + jnp.sum(jacobian[own])
            elif parameter.bounded and parameter.log:
                total -= jnp.sum(jnp.log(self.high[own] - self.low[own]))
            elif parameter.bounded:
                total += jnp.sum(jacobian[own] - jnp.log(high[own] - low[own]))
            elif parameter.role in (Role.SCALE, Role.MATRIX):
                width = jnp.where(self.typical[own] > 0, self.typical[own], 1)
                mass = jnp.arctan(high[own] / width) - jnp.arctan(low[own] / width)
                cauchy = jacobian[own] - jnp.log(mass * width * (1 + (values[own] / width) ** 2))
                total += jnp.sum(jnp.where(self.typical[own] > 0, cauchy, 0))
        return total
