"""Gaussian noise, under which θ integrates exactly."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxev._model.arrays import Encoder, chosen, numeric_tree
from jaxev._model.free import Free
from jaxev._model.levels import Levels
from jaxev._model.part import Part, Values
from jaxev._model.tables import Selector
from jaxev._model.tracing import Source, Traced
from jaxev._model.whitening import Full, Independent, Whitening

_TAKES_POINTS = (
    "the kernel must take two single points and return one number, but it {}. jaxev maps it over the pairs of "
    "points: write x1 - x2 in place of x1[:, None] - x2[None, :]"
)


class Noise(Part):
    """The base of noise models. In its methods, x is what the encoder from `meet` returned."""

    on: Selector = None
    levelled: ClassVar[bool] = False
    """Whether σ² multiplies the whole covariance. The other methods then leave that factor out."""
    correlated: ClassVar[bool] = False
    pointwise: ClassVar[bool] = False
    """Whether any part of the rows can be whitened without the others."""
    step: Any = None
    """If its "rho" is tuned as the correlation over a step of the data: that step, in units of the user's lag."""

    def meet(self, x: Any) -> tuple["Noise", Encoder]:
        """The noise model with whatever it takes from the fitted x fixed, and how it reads any x."""
        return self, self._encode

    def _encode(self, x: Any) -> Any:
        return numeric_tree(chosen(x, self.on), "the noise's x")

    def traced(self, shapes: Values, x: Any, dtype: Any) -> "Noise":
        """The noise model with any function of the user's replaced by its trace. `shapes` are the free values'."""
        return self

    def shape(self, keyword: str) -> tuple[int, ...] | None:
        """The shape of a free parameter, where the model decides it."""
        return () if keyword in self.scales else None

    def lower_limits(self, x: Any, present: Array) -> dict[str, Array]:
        """For free parameters whose range one data set narrows: the least value, by name."""
        return {}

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
        self.set_params(sigma=noise_level(sigma))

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
        levels = Levels(chosen(x, self.on), "Jitter(by=...)")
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


def noise_level(sigma: Any) -> Any:
    if sigma is None:
        return Free()
    if not isinstance(sigma, Free) and np.ndim(sigma):
        raise ValueError("sigma must be one number: give a standard deviation for each point as yerr")
    if isinstance(sigma, int | float) and sigma <= 0:
        raise ValueError(f"sigma must be positive, not {sigma}")
    return sigma
