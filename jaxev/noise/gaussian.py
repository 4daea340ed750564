"""Gaussian noise, under which θ integrates exactly."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxev._model.arrays import Encoder, chosen
from jaxev._model.free import Free
from jaxev._model.levels import Levels
from jaxev._model.noise import Noise
from jaxev._model.part import Values
from jaxev._model.tables import Selector
from jaxev._model.tracing import Source, Traced
from jaxev._model.whitening import Full, Whitening

_TAKES_POINTS = (
    "the kernel must take two single points and return one number, but it {}. jaxev maps it over the pairs of "
    "points: write x1 - x2 in place of x1[:, None] - x2[None, :]"
)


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
        return (self, self._encode) if self.on is None else self.recall(labels=chosen(x, self.on))

    def recall(self, labels: Any) -> tuple[Noise, Encoder]:
        """As `meet`, given what that took from x."""
        levels = Levels(labels, "Jitter(by=...)")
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
            variance = jnp.broadcast_to(variance, self.labels)[x.astype(int)] + 0 * x  # NaN where the label is missing.
        return jnp.sqrt(variance if yerr is None else variance + yerr**2)


class _Labelled:
    def __init__(self, on: Selector, levels: Levels):
        self.on, self.levels = on, levels

    def __call__(self, x: Any) -> np.ndarray:
        return self.levels.codes(chosen(x, self.on))


class Varying(Noise):
    """Independent noise whose standard deviation at each point is `fn(x, **params)`, times any `yerr`.

    Examples:
        >>> noise = Varying(lambda x, sigma, power: sigma * x**power, sigma=Free(), power=Free(-2, 2))
    """

    has_function = True

    def __init__(self, fn: Callable[..., Array], *, on: Selector = None, **params: Any):
        self.fn, self.on = fn, on
        self.set_params(**params)

    def traced(self, shapes: Values, x: Any, dtype: Any) -> Noise:
        return self.replace(fn=Traced.of(Source.of(self.fn, "the noise's function", (x,), self.resolve(shapes), dtype)))

    def deviation(self, values: Values, x: Any, yerr: Array | None) -> Array:
        deviation = self.fn(x, **self.resolve(values))
        return deviation if yerr is None else deviation * yerr


class Dense(Noise):
    """A Gaussian process: the covariance is `kernel(x1, x2, **params)`, of two points, plus σ²I or σ²yerr².

    It takes O(N²) memory and O(N³) time.

    Examples:
        >>> def kernel(a, b, height, length):
        ...     return height**2 * jnp.exp(-0.5 * ((a - b) / length) ** 2)
        >>> noise = Dense(kernel, height=Free(0.1, 100, log=True), length=Free(0.1, 10, log=True))
    """

    scales = ("sigma",)
    correlated = has_function = True
    dense_matrices = 8

    def __init__(self, kernel: Callable[..., Array], sigma: Any = None, *, on: Selector = None, **params: Any):
        self.kernel, self.on = kernel, on
        self.set_params(sigma=Free() if sigma is None else sigma, **params)

    def seed(self, spread: Array, yerr: Array | None, present: Array) -> tuple[Any, Any, Any]:
        return spread / 10, 1e-8 * spread, 1e-10 * spread

    def scale_width(self, spread: Array, mean_yerr: Array | float) -> Array:
        return spread / mean_yerr  # σ multiplies the error bars.

    def _variance(self, values: Values, yerr: Array | None) -> Array:
        return self.resolve(values)["sigma"] * (1 if yerr is None else yerr**2)

    def deviation(self, values: Values, x: Any, yerr: Array | None) -> Array:
        return jnp.sqrt(self._variance(values, yerr))

    def _kernel_params(self, values: Values) -> dict[str, Any]:
        return {keyword: value for keyword, value in self.resolve(values).items() if keyword != "sigma"}

    def traced(self, shapes: Values, x: Any, dtype: Any) -> Noise:
        def at(x: Any) -> Traced:
            return Traced.of(Source.of(self.kernel, "the kernel", (x, x), self._kernel_params(shapes), dtype))

        try:
            kernel = at(jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[1:], dtype), x))
        except (IndexError, TypeError, ValueError) as error:
            try:
                at(x)
            except (IndexError, TypeError, ValueError):
                raise error from error.__cause__
            raise TypeError(_TAKES_POINTS.format("works only on whole arrays")) from error
        if math.prod(kernel.shape) != 1:
            raise TypeError(_TAKES_POINTS.format(f"returns shape {kernel.shape}"))
        return self.replace(kernel=kernel)

    def covariance(self, values: Values, first: Any, second: Any) -> Array:
        return jnp.reshape(self.kernel(first[0], second[0], **self._kernel_params(values)), ())

    def whitening(self, values: Values, x: Any, yerr: Array | None, present: Array) -> Whitening:
        matrix = jax.vmap(lambda a: jax.vmap(lambda b: self.covariance(values, (a, None), (b, None)))(x))(x)
        return Full(matrix + jnp.eye(len(present), dtype=bool) * self._variance(values, yerr), present)
