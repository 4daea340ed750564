"""The base of Gaussian noise models, under which θ integrates exactly; and the default one."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxev._model.free import Free
from jaxev._model.likelihood import Design, Likelihood, Observations
from jaxev._model.part import Values
from jaxev._model.whitening import Independent, Whitening

_EXACT_ROWS, _PROBES = 2048, 64
"""Past this many points, a trace over correlated noise is estimated from this many random vectors."""


class Noise(Likelihood):
    """Gaussian noise: y ~ N(Φθ, σ²V), where σ is 1 unless the model is `levelled`.

    Independent noise overrides `deviation`. Correlated noise sets `correlated`, and overrides `whitening` and
    `covariance`. In these methods, x is what the encoder from `meet` returned.
    """

    gaussian = True

    def deviation(self, values: Values, x: Any, yerr: Array | None) -> Array | None:
        """The standard deviation of the part that is independent from point to point; None for 1."""
        return yerr

    def covariance(self, values: Values, first: Any, second: Any) -> Array:
        """The covariance of the correlated part at two points, each given as (x, yerr)."""
        raise NotImplementedError(f"{type(self).__name__} is correlated, so it must define covariance")

    def whitening(self, values: Values, x: Any, yerr: Array | None, present: Array) -> Whitening:
        """W such that WᵀW = V⁻¹ over the points that are present."""
        if self.correlated:
            raise NotImplementedError(f"{type(self).__name__} is correlated, so it must define whitening")
        return Independent(self.deviation(values, x, yerr), present)

    def _whitening_of(self, values: Values, data: Observations) -> Whitening:
        return self.whitening(values, data.x, data.yerr, data.present)

    def linearise(self, values: Values, data: Observations, design: Design, order: int) -> Whitening:
        return self._whitening_of(values, data)

    def moments(self, values: Values, predictor: Array, x: Any, yerr: Array | None) -> tuple[Array, Array]:
        zeros = jnp.zeros_like(predictor)
        if self.correlated and not self.has_process:
            return predictor, zeros
        deviation = self.deviation(values, x, yerr)
        return predictor, self.level(values) * (zeros + (1 if deviation is None else deviation**2))

    def simulate(self, key: Array, values: Values, predictor: Array, data: Observations) -> Array:
        white = jax.random.normal(key, predictor.shape, predictor.dtype)
        return predictor + self._whitening_of(values, data).colour(white) * jnp.sqrt(self.level(values))

    def fisher_whitening(self, values: Values, predictor: Array, data: Observations) -> tuple[Whitening, Any]:
        return self._whitening_of(values, data), self.level(values)

    def expected_cost(self, truth: Values, predictor: Array, data: Observations) -> Callable[[Values], Array]:
        """½ log det C + ½ tr(C⁻¹C₀), for the covariance C and its true value C₀."""
        # The trace needs white vectors whose outer products average to the identity. For independent noise only
        # the diagonal matters, so one vector is exact.
        rows, dtype = len(predictor), predictor.dtype
        if not self.correlated:
            probes = jnp.ones((1, rows), dtype)
        elif rows <= _EXACT_ROWS:
            probes = jnp.eye(rows, dtype=dtype)
        else:
            probes = jax.random.rademacher(jax.random.key(0), (_PROBES, rows), dtype) / _PROBES**0.5
        noises = jax.vmap(self._whitening_of(truth, data).colour)(jnp.where(data.present[None], probes, 0))
        points = jnp.sum(data.present, dtype=dtype)

        def cost(values: Values) -> Array:
            whitening, ratio = self._whitening_of(values, data), self.level(values) / self.level(truth)
            trace = jnp.sum(whitening.whiten(noises) ** 2) / ratio
            return whitening.log_det + points / 2 * jnp.log(ratio) + trace / 2

        return cost

    def outputs(self, values: Values, data: Observations) -> Any:
        whitening = self._whitening_of(values, data)
        return whitening.whiten(data.y[None]), whitening.log_det, self.level(values)


class White(Noise):
    """Independent noise of standard deviation σ, or σ·yerr. With `sigma=1`, error bars are absolute."""

    scales = ("sigma",)
    levelled = pointwise = True

    def __init__(self, sigma: Any = None):
        self.set_params(sigma=noise_level(sigma))

    def _encode(self, x: Any) -> None:
        return None

    @property
    def is_white(self) -> bool:
        return type(self) is White  # A subclass may have its own deviation.


def noise_level(sigma: Any) -> Any:
    if sigma is None:
        return Free()
    if not isinstance(sigma, Free) and np.ndim(sigma):
        raise ValueError("sigma must be one number: give a standard deviation for each point as yerr")
    if isinstance(sigma, int | float) and sigma <= 0:
        raise ValueError(f"sigma must be positive, not {sigma}")
    return sigma
