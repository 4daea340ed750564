"""Ready-made columns are computed from an origin x₀ near the data, where they are neither dependent nor out of range.

Their span is the same from any origin: Φ(x − x₀) = Φ(x) T. So coefficients θ of the first are Tθ of the second.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxev._model.arrays import array_library

_LARGEST_EXPONENT = 300
"""Beyond exp of this, the variance of an amplitude leaves the range of float64."""


@dataclass(frozen=True)
class Translation:
    """How one component's columns follow a change of origin. `value` is that of the parameter `keyword`."""

    keyword = ""
    rotates = False
    """Whether T is orthogonal, so that it leaves an isotropic prior as it is."""
    scales = False
    """Whether the determinant of T is other than 1."""

    def origin(self, low: Any, high: Any) -> Any:
        """For data between `low` and `high`: their middle, if they lie farther from zero than they are wide."""
        far = (low > high - low) | (-high > high - low)
        return array_library(low).where(far, (low + high) / 2, 0.0)

    def matrix(self, origin: Any, value: Any) -> Any:
        """T, on two new last axes."""
        raise NotImplementedError

    def slope(self, origin: Any, value: Any) -> Any:
        """The derivative of T in `value`."""
        raise NotImplementedError

    def log_det(self, origin: Any, value: Any) -> Any:
        return 0 * origin

    def overflows(self, origin: Any, value: Any) -> Any:
        return abs(self.log_det(origin, value)) > _LARGEST_EXPONENT


@dataclass(frozen=True)
class Powers(Translation):
    """(x − x₀)ʲ = Σᵢ C(j, i) (−x₀)ʲ⁻ⁱ xⁱ."""

    degree: int

    def matrix(self, origin: Any, value: Any) -> Any:
        orders = np.arange(self.degree + 1)
        binomials = np.array([[math.comb(j, i) for j in orders] for i in orders], float)
        return binomials * (-origin[..., None, None]) ** np.maximum(orders - orders[:, None], 0)


@dataclass(frozen=True)
class Decay(Translation):
    """exp(−(x − x₀)/τ) = exp(−x/τ) exp(x₀/τ)."""

    keyword = "lifetime"
    scales = True

    def origin(self, low: Any, high: Any) -> Any:
        return low

    def log_det(self, origin: Any, value: Any) -> Any:
        return origin / value

    def matrix(self, origin: Any, value: Any) -> Any:
        return array_library(origin, value).exp(origin / value)[..., None, None]

    def slope(self, origin: Any, value: Any) -> Any:
        return self.matrix(origin, value) * (-origin / value**2)[..., None, None]


@dataclass(frozen=True)
class Rotation(Translation):
    """A cosine and a sine turn by the angle 2πf x₀."""

    keyword = "frequency"
    rotates = True

    def matrix(self, origin: Any, value: Any) -> Any:
        library = array_library(origin, value)
        angle = 2 * np.pi * (origin * value % 1)[..., None, None]
        return library.cos(angle) * np.eye(2) + library.sin(angle) * _QUARTER_TURN

    def slope(self, origin: Any, value: Any) -> Any:
        return 2 * np.pi * origin[..., None, None] * (_QUARTER_TURN @ self.matrix(origin, value))


_QUARTER_TURN = np.array([[0.0, -1.0], [1.0, 0.0]])
