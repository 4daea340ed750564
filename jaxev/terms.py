"""Ready-made terms. Each takes `Term`'s keywords: `on`, `count`, `prior` and `name`.

They work from any origin of x. Where θ refers to x = 0, the keyword `origin` names another point.
"""

import difflib
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxev._linalg.turns import cos_sin
from jaxev._model.arrays import Encoder, chosen, concrete, numeric, only_column
from jaxev._model.levels import Levels
from jaxev._model.origins import Decay, Powers, Rotation, Translation
from jaxev._model.tables import Selector, column_names, is_table, pick
from jaxev._model.term import Term, whole
from jaxev._runtime.memory import require_memory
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
_OPTIONS = ("on", "count", "prior", "name")
_HIGHEST_DEGREE, _MOST_SPLINES = 100, 2000
_REQUIRED: Any = ...
"""The default of a keyword that must be given. Python's own check would not name one that is mistyped."""


def constant(**options: Any) -> Term:
    """A column of ones."""
    return _Constant(_constant, options)


def polynomial(degree: int, *, origin: float = 0, **options: Any) -> Term:
    """The raw powers 1, x, …, x^degree, of x less `origin`."""
    if not 0 <= whole(degree, "degree") <= _HIGHEST_DEGREE:
        raise ValueError(f"degree must not be negative, nor above {_HIGHEST_DEGREE}, but is {degree}; see splines")
    return _Translatable(_polynomial, options, Powers(int(degree)), origin, degree=int(degree))


def linear(**options: Any) -> Term:
    """The columns of x, with no intercept."""
    return _Columns(_linear, options)


def gaussian_peaks(*, center: Any = _REQUIRED, fwhm: Any = _REQUIRED, **options: Any) -> Term:
    """Gaussian peaks of unit area, so that θ is the area. `fwhm` is the full width at half maximum."""
    return _Univariate(_gaussian_peaks, options, center=center, fwhm=fwhm)


def lorentzian_peaks(*, center: Any = _REQUIRED, fwhm: Any = _REQUIRED, **options: Any) -> Term:
    """Lorentzian peaks of unit area."""
    return _Univariate(_lorentzian_peaks, options, center=center, fwhm=fwhm)


def laplace_peaks(*, center: Any = _REQUIRED, fwhm: Any = _REQUIRED, **options: Any) -> Term:
    """Two-sided exponential peaks of unit area."""
    return _Univariate(_laplace_peaks, options, center=center, fwhm=fwhm)


def decays(*, lifetime: Any = _REQUIRED, origin: float = 0, **options: Any) -> Term:
    """exp(−(x − origin)/lifetime), so that θ is the amplitude at `origin`.

    If the data lie so far from there that this amplitude overflows, θ is that at the least x: see `Fit.origins`.
    """
    return _Translatable(_decays, options, Decay(), origin, lifetime=lifetime)


def sinusoids(*, frequency: Any = _REQUIRED, origin: float = 0, **options: Any) -> Term:
    """cos, then sin, of 2π·frequency·(x − origin)."""
    return _Translatable(_sinusoids, options, Rotation(), origin, frequency=frequency)


def splines(size: int = 20, *, degree: int = 3, order: int = 2, **options: Any) -> Term:
    """`size` B-splines on equally spaced knots over the fitted x, continued as straight lines beyond it.

    They include the constant. The default prior is a `Penalty` on the differences of the given
    `order` between neighbouring coefficients (P-splines), with a free scale.
    """
    if not 0 <= whole(degree, "degree") < whole(size, "size") or not 0 <= whole(order, "order") < size:
        raise ValueError(f"size must exceed degree and order, but they are {size}, {degree} and {order}")
    remedy = "Use fewer: the penalty sets the smoothness, and a few hundred nearly always suffice."
    require_memory(64.0 * size**2, f"A basis of {size:,} splines", remedy)
    if size > _MOST_SPLINES:
        raise ValueError(f"size must not be above {_MOST_SPLINES}, but is {size:,}. {remedy}")
    if "prior" not in options:
        differences = np.diff(np.eye(size), order, axis=0)
        options["prior"] = Penalty(differences.T @ differences)
    return _Splines(_splines, options).replace(size=int(size), degree=int(degree))


def groups(slopes: Selector = None, **options: Any) -> Term:
    """An indicator column for each label in x (or in its part `on`), in sorted order.

    `slopes` names further columns of x. Each group then has its indicator, followed by the
    indicator times each of them.
    """
    listed = [] if slopes is None else list(slopes) if isinstance(slopes, list | tuple) else [slopes]
    return _Groups(_groups, options).replace(slopes=listed, group=1 + len(listed))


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
    absent = 0 * codes[:, None, None]  # NaN where the label is missing, so that a prediction there is NaN too.
    member = codes[:, None] == jnp.arange(levels)
    return jnp.where(member[:, :, None], within[:, None], absent).reshape(len(codes), -1)


class _Pointwise(Term):
    ready_made = True

    def __init__(self, fn: Callable[..., Any], options: dict[str, Any], **params: Any):
        label, known = fn.__name__.lstrip("_"), [*params, *_OPTIONS]
        for keyword in options.keys() - set(_OPTIONS):
            guess = "".join(f"; did you mean {match!r}?" for match in difflib.get_close_matches(keyword, known, 1))
            raise TypeError(f"{label}() has no keyword {keyword!r}{guess or f': it takes {known}'}")
        if missing := [keyword for keyword, value in params.items() if value is _REQUIRED]:
            raise TypeError(f"{label}() needs {' and '.join(missing)}, as a number or as Free(low, high)")
        super().__init__(fn, pointwise=True, **options, **params)


class _Constant(_Pointwise):
    def _encode(self, x: Any) -> None:
        return None


class _Columns(_Pointwise):
    """Reads a table as a matrix."""

    def _encode(self, x: Any) -> Any:
        part = chosen(x, self.on)
        return chosen(part, list(column_names(part))) if is_table(part) else numeric(part, "x")  # type: ignore[arg-type]


class _Univariate(_Pointwise):
    """A function of one column."""

    univariate = True

    def _encode(self, x: Any) -> Any:
        part = only_column(chosen(x, self.on))
        if is_table(part):
            raise ValueError(f"term {self.label} reads one column: choose among {list(part.keys())} with on=")
        return numeric(part, "x")


class _Translatable(_Univariate):
    def __init__(self, fn: Callable[..., Any], options: dict, translation: Translation, origin: float, **params: Any):
        if np.ndim(origin) or not np.isfinite(origin := numeric(origin, "origin")):
            raise ValueError(f"origin must be one finite number, not {origin}")
        super().__init__(fn, options, **params)
        self.translation, self.origin = translation, float(origin)

    def _encode(self, x: Any) -> Any:
        values = super()._encode(x)
        return values - self.origin if self.origin else values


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
        return self.recall(knots=low - margin + spacing * np.arange(-self.degree, self.size + 1))

    def recall(self, knots: np.ndarray) -> tuple[Term, Encoder]:
        """As `meet`, given what that took from x."""
        return self.replace(univariate=False), self.replace(knots=knots)._basis

    def _basis(self, x: Any) -> np.ndarray:
        from scipy.interpolate import BSpline

        knots = vars(self)["knots"]
        values = concrete(self._encode(x), "splines")
        purpose = f"A basis of {self.size:,} splines at {values.size:,} points"
        require_memory(32.0 * self.size * values.size, purpose, "Use fewer splines, or fewer points at a time.")
        inside = np.clip(values, knots[self.degree], knots[self.size])
        basis = BSpline(knots, np.eye(self.size), self.degree)
        beyond = (values - inside)[..., None]
        return basis(inside) + (basis(inside, nu=1) * beyond if self.degree else 0 * beyond)


class _Groups(_Pointwise):
    slopes: list
    levels: Levels

    def meet(self, x: Any) -> tuple[Term, Encoder]:
        return self.recall(labels=chosen(x, self.on))

    def recall(self, labels: Any) -> tuple[Term, Encoder]:
        """As `meet`, given what that took from x."""
        levels = Levels(labels, "groups(on=...)")
        return self.replace(params={"levels": len(levels.labels)}), self.replace(levels=levels)._encode

    def _encode(self, x: Any) -> Any:
        slopes = (numeric(pick(x, key), f"x[{key!r}]") for key in self.slopes)
        return (self.levels.codes(chosen(x, self.on)), *slopes)
