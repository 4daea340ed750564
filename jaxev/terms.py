"""Ready-made terms. Each takes `Term`'s keywords: `on`, `count`, `prior` and `name`."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxev.kernels.turns import cos_sin
from jaxev.model.arrays import Encoder, Levels, Selector, concrete, is_table, numeric, pick
from jaxev.model.term import Term, whole
from jaxev.priors import Penalty

__all__ = [
    "constant",
    "decays",
    "gaussian_peaks",
    "groups",
    "laplace_peaks",
    "linear",
    "lorentzian_peaks",
    "polynomial",
    "sinusoids",
    "splines",
]

_LN2 = float(np.log(2))


def constant(**options: Any) -> Term:
    """A column of ones."""
    return _Constant(_constant, **options)


def polynomial(degree: int, **options: Any) -> Term:
    """The raw powers 1, x, …, x^degree."""
    if whole(degree, "degree") < 0:
        raise ValueError(f"degree must not be negative, but is {degree}")
    return _Univariate(_polynomial, degree=int(degree), **options)


def linear(**options: Any) -> Term:
    """The columns of x, with no intercept."""
    return _Columns(_linear, **options)


def gaussian_peaks(*, center: Any, fwhm: Any, **options: Any) -> Term:
    """Gaussian peaks of unit area, so that θ is the area. `fwhm` is the full width at half maximum."""
    return _Univariate(_gaussian_peaks, center=center, fwhm=fwhm, **options)


def lorentzian_peaks(*, center: Any, fwhm: Any, **options: Any) -> Term:
    """Lorentzian peaks of unit area."""
    return _Univariate(_lorentzian_peaks, center=center, fwhm=fwhm, **options)


def laplace_peaks(*, center: Any, fwhm: Any, **options: Any) -> Term:
    """Two-sided exponential peaks of unit area."""
    return _Univariate(_laplace_peaks, center=center, fwhm=fwhm, **options)


def decays(*, lifetime: Any, **options: Any) -> Term:
    """exp(−x/lifetime), so that θ is the amplitude at x = 0."""
    return _Univariate(_decays, lifetime=lifetime, **options)


def sinusoids(*, frequency: Any, **options: Any) -> Term:
    """cos, then sin, of 2π·frequency·x."""
    return _Univariate(_sinusoids, frequency=frequency, **options)


def splines(size: int = 20, *, degree: int = 3, order: int = 2, **options: Any) -> Term:
    """`size` B-splines on equally spaced knots over the fitted x, continued as straight lines beyond it.

    They include the constant. The default prior is a `Penalty` on the differences of the given
    `order` between neighbouring coefficients (P-splines), with a free scale.
    """
    if not 0 <= whole(degree, "degree") < whole(size, "size") or not 0 <= whole(order, "order") < size:
        raise ValueError(f"size must exceed degree and order, but they are {size}, {degree} and {order}")
    differences = np.diff(np.eye(size), order, axis=0)
    options.setdefault("prior", Penalty(differences.T @ differences))
    return _Splines(_splines, **options).replace(size=int(size), degree=int(degree))


def groups(slopes: Selector = None, **options: Any) -> Term:
    """An indicator column for each label in x (or in its part `on`), in sorted order.

    `slopes` names further columns of x. Each group then has its indicator, followed by the
    indicator times each of them.
    """
    listed = [] if slopes is None else list(slopes) if isinstance(slopes, list | tuple) else [slopes]
    return _Groups(_groups, **options).replace(slopes=listed, group=1 + len(listed))


def _constant(x: Any) -> float:
    return 1.0


def _polynomial(x: Array, degree: int) -> Array:
    return jnp.stack([x**power for power in range(degree + 1)]).T


def _linear(x: Array) -> Array:
    return x


def _splines(basis: Array) -> Array:
    return basis


def _gaussian_peaks(x: Array, center: Array, fwhm: Array) -> Array:
    rate = 2 * _LN2**0.5 / fwhm
    return jnp.exp(-(((x - center) * rate) ** 2)) * (rate / np.pi**0.5)


def _lorentzian_peaks(x: Array, center: Array, fwhm: Array) -> Array:
    half = fwhm / 2
    return (half / np.pi) * (1 / ((x - center) ** 2 + half**2))


def _laplace_peaks(x: Array, center: Array, fwhm: Array) -> Array:
    rate = 2 * _LN2 / fwhm
    return jnp.exp(-jnp.abs(x - center) * rate) * (rate / 2)


def _decays(x: Array, lifetime: Array) -> Array:
    return jnp.exp(x * (-1 / lifetime))


def _sinusoids(x: Array, frequency: Array) -> Array:
    return jnp.stack(cos_sin(frequency * x)).T


def _groups(x: tuple[Array, ...], levels: int) -> Array:
    codes, *slopes = x
    within = jnp.stack([jnp.ones_like(codes), *slopes], axis=-1)
    member = codes[:, None] == jnp.arange(levels)
    return jnp.where(member[:, :, None], within[:, None], 0).reshape(len(codes), -1)


class _Pointwise(Term):
    def __init__(self, fn: Callable[..., Any], **options: Any):
        super().__init__(fn, pointwise=True, **options)


class _Constant(_Pointwise):
    def _encode(self, x: Any) -> None:
        return None


class _Columns(_Pointwise):
    """Reads a table as a matrix."""

    def _encode(self, x: Any) -> Any:
        part = pick(x, self.on)
        return pick(part, list(part.keys())) if is_table(part) else numeric(part, "x")


class _Univariate(_Pointwise):
    """A function of one column."""

    univariate = True

    def _encode(self, x: Any) -> Any:
        part = pick(x, self.on)
        if is_table(part) and len(part.keys()) != 1:
            raise ValueError(f"term {self.label} reads one column: choose among {list(part.keys())} with on=")
        return numeric(pick(part, 0) if is_table(part) else part, "x")


class _Splines(_Univariate):
    size: int
    degree: int

    def meet(self, x: Any) -> tuple[Term, Encoder]:
        values = concrete(self._encode(x), "splines")
        low, high = np.nanmin(values), np.nanmax(values)
        if not low < high:
            raise ValueError("splines need at least two distinct values of x")
        margin = 1e-3 * (high - low)
        spacing = (high - low + 2 * margin) / (self.size - self.degree)
        knots = low - margin + spacing * np.arange(-self.degree, self.size + 1)
        return self.replace(univariate=False), self.replace(knots=knots)._basis

    def _basis(self, x: Any) -> np.ndarray:
        from scipy.interpolate import BSpline

        knots = vars(self)["knots"]
        values = concrete(self._encode(x), "splines")
        inside = np.clip(values, knots[self.degree], knots[self.size])
        basis = BSpline(knots, np.eye(self.size), self.degree)
        beyond = (values - inside)[..., None]
        return basis(inside) + (basis(inside, nu=1) * beyond if self.degree else 0 * beyond)


class _Groups(_Pointwise):
    slopes: list
    levels: Levels

    def meet(self, x: Any) -> tuple[Term, Encoder]:
        levels = Levels(pick(x, self.on), "groups(on=...)")
        return self.replace(params={"levels": len(levels.labels)}), self.replace(levels=levels)._encode

    def _encode(self, x: Any) -> Any:
        slopes = (numeric(pick(x, key), f"x[{key!r}]") for key in self.slopes)
        return (self.levels.codes(pick(x, self.on)), *slopes)
