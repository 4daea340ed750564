"""Gaussian noise, under which θ integrates exactly."""

from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxev.model.arrays import Encoder, Levels, Selector, concrete, is_table, numeric, numeric_tree, pick
from jaxev.model.free import Free
from jaxev.model.part import Part, Values
from jaxev.model.whitening import Full, Independent, Markov, Whitening


class Noise(Part):
    """The base of noise models. In its methods, x is what the encoder from `meet` returned."""

    on: Selector = None
    levelled: ClassVar[bool] = False
    """Whether σ² multiplies the whole covariance. The other methods then leave that factor out."""
    correlated: ClassVar[bool] = False
    pointwise: ClassVar[bool] = False
    """Whether any part of the rows can be whitened without the others."""

    def meet(self, x: Any) -> tuple["Noise", Encoder]:
        """The noise model with whatever it takes from the fitted x fixed, and how it reads any x."""
        return self, self._encode

    def _encode(self, x: Any) -> Any:
        return numeric_tree(pick(x, self.on), "the noise's x")

    def shape(self, keyword: str) -> tuple[int, ...] | None:
        """The shape of a free parameter, where the model decides it."""
        return () if keyword in self.scales else None

    def level(self, values: Values) -> Any:
        return self.resolve(values)["sigma"] if self.levelled else 1.0

    def seed(self, spread: Array, yerr: Array | None, present: Array) -> tuple[Any, Any, Any]:
        """For a free variance: a start, the size below which it is as good as zero, and the least it may be.

        `spread` is the variance of a pilot fit's residuals, over yerr² if there are error bars.
        """
        return spread, 1e-10 * spread, 1e-16 * spread

    def deviation(self, values: Values, x: Any, yerr: Array | None) -> Array | None:
        """The standard deviation of the part that is independent from point to point; None for 1."""
        return yerr

    def covariance(self, values: Values, first: Any, second: Any) -> Array:
        """The covariance of the correlated part at two points, each given as (x, yerr)."""
        raise NotImplementedError

    def whitening(self, values: Values, x: Any, yerr: Array | None, present: Array) -> Whitening:
        deviation = self.deviation(values, x, yerr)
        return Independent(deviation, present)


class White(Noise):
    """Independent noise of standard deviation σ, or σ·yerr. With `sigma=1`, error bars are absolute."""

    scales = ("sigma",)
    levelled = pointwise = True

    def __init__(self, sigma: Any = None):
        self.set_params(sigma=_sigma(sigma))

    def _encode(self, x: Any) -> None:
        return None


class Jitter(Noise):
    """Independent noise of variance yerr² + jitter².

    Args:
        by: The part of x that holds labels, such as instruments. Each label then has its own
            jitter, in sorted order.
        jitter: The extra standard deviation; free by default.
    """

    scales = ("jitter",)
    pointwise = True
    labels: int | None = None

    def __init__(self, by: Selector = None, jitter: Any = None):
        self.on = by
        self.set_params(jitter=Free() if jitter is None else jitter)

    def meet(self, x: Any) -> tuple[Noise, Encoder]:
        if self.on is None:
            return self, self._encode
        levels = Levels(pick(x, self.on), "Jitter(by=...)")
        given = np.shape(self.params["jitter"])
        if given not in [(), levels.labels.shape]:
            raise ValueError(f"jitter has shape {given}, but there are {len(levels.labels)} labels")
        return self.replace(labels=len(levels.labels)), _Labelled(self.on, levels)

    def _encode(self, x: Any) -> None:
        return None

    def shape(self, keyword: str) -> tuple[int, ...]:
        return () if self.labels is None else (self.labels,)

    def seed(self, spread: Array, yerr: Array | None, present: Array) -> tuple[Any, Any, Any]:
        if yerr is None:
            return super().seed(spread, yerr, present)
        typical = jnp.sum(present) / jnp.sum(jnp.where(present, yerr**-2, 0))
        return spread * typical, typical, 0.0

    def deviation(self, values: Values, x: Any, yerr: Array | None) -> Array:
        variance = self.resolve(values)["jitter"]
        if self.labels is not None:
            variance = jnp.broadcast_to(variance, self.labels)[x.astype(int)]
        return jnp.sqrt(variance if yerr is None else variance + yerr**2)


class _Labelled:
    def __init__(self, on: Selector, levels: Levels):
        self.on, self.levels = on, levels

    def __call__(self, x: Any) -> np.ndarray:
        return self.levels.codes(pick(x, self.on))


class Varying(Noise):
    """Independent noise whose standard deviation at each point is `fn(x, **params)`, times any `yerr`.

    Examples:
        >>> noise = Varying(lambda x, sigma, power: sigma * x**power, sigma=Free(), power=Free(-2, 2))
    """

    def __init__(self, fn: Callable[..., Array], *, on: Selector = None, **params: Any):
        self.fn, self.on = fn, on
        self.set_params(**params)

    def deviation(self, values: Values, x: Any, yerr: Array | None) -> Array:
        deviation = self.fn(x, **self.resolve(values))
        return deviation if yerr is None else deviation * yerr


class AR1(Noise):
    """First-order autoregressive noise, in O(N): the covariance is σ² ρ^|i − j|, times any yerrᵢ yerrⱼ.

    σ is the marginal standard deviation. i and j are row numbers, or the times in the part of x
    that `on` names; times that are not whole numbers apart need ρ ≥ 0.
    """

    scales = ("sigma",)
    levelled = True
    correlated = True

    def __init__(self, rho: Any = None, sigma: Any = None, *, on: Selector = None):
        if isinstance(rho, int | float) and not -1 < rho < 1:
            raise ValueError(f"rho must lie strictly between -1 and 1, not at {rho}")
        self.on = on
        rho = float(rho) if isinstance(rho, int) else rho
        self.set_params(rho=Free(-1, 1) if rho is None else rho, sigma=_sigma(sigma))

    def meet(self, x: Any) -> tuple[Noise, Encoder]:
        if self.on is None:
            return self, RowNumbers(x)
        times = self._encode(x)
        if isinstance(times, np.ndarray) and np.any(np.diff(np.sort(times)) == 0):
            raise ValueError(f"AR1(on={self.on!r}) needs distinct times, but some are repeated")
        return self, self._encode

    def covariance(self, values: Values, first: Any, second: Any) -> Array:
        rho, lag = self.resolve(values)["rho"], jnp.abs(first[0] - second[0])
        correlation = jnp.abs(rho) ** lag * jnp.where(rho < 0, jnp.cos(jnp.pi * lag), 1)
        return correlation if first[1] is None else correlation * first[1] * second[1]

    def whitening(self, values: Values, x: Any, yerr: Array | None, present: Array) -> Whitening:
        rho = jnp.asarray(self.resolve(values)["rho"])
        times = jnp.arange(len(present), dtype=rho.dtype) if x is None else x
        return Markov(rho, times, Independent(yerr, present))


class RowNumbers:
    """Places new points among the fitted rows, which is possible when x is one increasing column."""

    def __init__(self, x: Any):
        self.fitted = x

    def __call__(self, x: Any) -> None:
        return None

    def locate(self, x: Any) -> np.ndarray:
        old, new = (concrete(numeric(self._column(v), "x"), "AR1") for v in (self.fitted, x))
        rows = np.flatnonzero(np.isfinite(old))
        if old.ndim != 1 or len(rows) < 2 or np.any(np.diff(old[rows]) <= 0):
            raise ValueError("AR1 cannot tell where new points lie in time: name the times with AR1(on=...)")
        old = old[rows]
        before = np.minimum(new - old[0], 0) * (rows[1] - rows[0]) / (old[1] - old[0])
        after = np.maximum(new - old[-1], 0) * (rows[-1] - rows[-2]) / (old[-1] - old[-2])
        return np.interp(new, old, rows) + before + after

    @staticmethod
    def _column(x: Any) -> Any:
        if not is_table(x):
            return x
        return pick(x, 0) if len(x.keys()) == 1 else np.zeros((0, 0))


class Dense(Noise):
    """A Gaussian process: the covariance is `kernel(x1, x2, **params)`, of two points, plus σ²I or σ²yerr².

    It takes O(N²) memory and O(N³) time.

    Examples:
        >>> def kernel(a, b, height, length):
        ...     return height**2 * jnp.exp(-0.5 * ((a - b) / length) ** 2)
        >>> noise = Dense(kernel, height=Free(0.1, 100, log=True), length=Free(0.1, 10, log=True))
    """

    scales = ("sigma",)
    correlated = True

    def __init__(self, kernel: Callable[..., Array], sigma: Any = None, *, on: Selector = None, **params: Any):
        self.kernel, self.on = kernel, on
        self.set_params(sigma=Free() if sigma is None else sigma, **params)

    def seed(self, spread: Array, yerr: Array | None, present: Array) -> tuple[Any, Any, Any]:
        return spread / 10, 1e-8 * spread, 1e-10 * spread

    def _variance(self, values: Values, yerr: Array | None) -> Array:
        return self.resolve(values)["sigma"] * (1 if yerr is None else yerr**2)

    def deviation(self, values: Values, x: Any, yerr: Array | None) -> Array:
        return jnp.sqrt(self._variance(values, yerr))

    def covariance(self, values: Values, first: Any, second: Any) -> Array:
        params = {keyword: value for keyword, value in self.resolve(values).items() if keyword != "sigma"}
        return jnp.reshape(self.kernel(first[0], second[0], **params), ())

    def whitening(self, values: Values, x: Any, yerr: Array | None, present: Array) -> Whitening:
        matrix = jax.vmap(lambda a: jax.vmap(lambda b: self.covariance(values, (a, None), (b, None)))(x))(x)
        return Full(matrix + jnp.eye(len(present), dtype=bool) * self._variance(values, yerr), present)


def _sigma(sigma: Any) -> Any:
    if sigma is None:
        return Free()
    if not isinstance(sigma, Free) and np.ndim(sigma):
        raise ValueError("sigma must be one number: give a standard deviation for each point as yerr")
    if isinstance(sigma, int | float) and sigma <= 0:
        raise ValueError(f"sigma must be positive, not {sigma}")
    return sigma
