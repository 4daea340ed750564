"""Likelihoods under which θ has no closed form. The predictor η = Φθ sets the mean through a link."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln, xlogy

from jaxev.noise.gaussian import Noise

_BARRIER, _LEAST_MEAN = 1e-7, 1e-12
"""A trace of a count in every bin keeps a mean that is not an exponential above zero."""


class Counts(Noise):
    """The base of likelihoods that are independent from point to point and have no parameters."""

    link: str

    def __init__(self) -> None:
        self.set_params()

    def _encode(self, x: Any) -> None:
        return None

    def allows(self, y: Array) -> Array:
        raise NotImplementedError

    def log_likelihood(self, predictor: Array, y: Array) -> Array:
        raise NotImplementedError

    def mean(self, predictor: Array) -> Array:
        raise NotImplementedError

    def variance(self, predictor: Array) -> Array:
        raise NotImplementedError

    def initial(self, y: Array) -> Array:
        """A predictor close to the data."""
        raise NotImplementedError

    def draw(self, key: Array, predictor: Array) -> Array:
        raise NotImplementedError

    def information(self, predictor: Array) -> Array:
        """The Fisher weights, here for a canonical link."""
        return self.variance(predictor)

    def derivatives(self, predictor: Array, y: Array) -> tuple[Array, Array]:
        """The first derivative of each log likelihood in η, and minus the second."""
        return y - self.mean(predictor), self.variance(predictor)

    def unit(self, predictor: Array) -> Array | float:
        """The change in η over which a quadratic is a fair guide."""
        return 1.0

    def towards(self, predictor: Array, target: Array, y: Array) -> Array:
        """As far as Newton's step is trusted."""
        return jnp.clip(target, predictor - 2 - jnp.abs(predictor), jnp.maximum(predictor, 0) + 2)


class Poisson(Counts):
    """Counts with the mean exp(Φθ) or, with `link="identity"`, as for photons, the mean Φθ."""

    def __new__(cls, link: str = "log") -> "Poisson":
        if link not in ("log", "identity"):
            raise ValueError(f'link must be "log" or "identity", not {link!r}')
        return super().__new__(_Photons if link == "identity" else cls)

    def __init__(self, link: str = "log"):
        super().__init__()
        self.link = link

    def allows(self, y: Array) -> Array:
        return y >= 0

    def log_likelihood(self, predictor: Array, y: Array) -> Array:
        return y * predictor - jnp.exp(predictor) - gammaln(y + 1)

    def mean(self, predictor: Array) -> Array:
        return jnp.exp(predictor)

    def variance(self, predictor: Array) -> Array:
        return self.mean(predictor)

    def initial(self, y: Array) -> Array:
        return jnp.log(y + 0.5)

    def draw(self, key: Array, predictor: Array) -> Array:
        mean = self.mean(predictor)
        return jnp.where(mean >= 0, jax.random.poisson(key, mean), jnp.nan)


class _Photons(Poisson):
    def log_likelihood(self, predictor: Array, y: Array) -> Array:
        value = xlogy(y, jnp.maximum(predictor, _LEAST_MEAN)) - predictor - gammaln(y + 1)
        return jnp.where(predictor < -_BARRIER, -jnp.inf, value)

    def mean(self, predictor: Array) -> Array:
        return predictor

    def initial(self, y: Array) -> Array:
        return y + 1

    def information(self, predictor: Array) -> Array:
        return 1 / jnp.maximum(predictor, _LEAST_MEAN)

    def derivatives(self, predictor: Array, y: Array) -> tuple[Array, Array]:
        return (y + _BARRIER) / predictor - 1, (y + _BARRIER) / predictor**2

    def unit(self, predictor: Array) -> Array:
        return predictor + 1e-3

    def towards(self, predictor: Array, target: Array, y: Array) -> Array:
        return jnp.maximum(jnp.where((y == 0) & (target > 0), target, jnp.maximum(target, predictor / 5)), _LEAST_MEAN)


class Bernoulli(Counts):
    """Zeros and ones, with the probability 1/(1 + exp(−Φθ)) of a one."""

    link = "logit"

    def allows(self, y: Array) -> Array:
        return (y == 0) | (y == 1)

    def log_likelihood(self, predictor: Array, y: Array) -> Array:
        return jax.nn.log_sigmoid((2 * y - 1) * predictor)

    def mean(self, predictor: Array) -> Array:
        return jax.nn.sigmoid(predictor)

    def variance(self, predictor: Array) -> Array:
        return jax.nn.sigmoid(predictor) * jax.nn.sigmoid(-predictor)

    def derivatives(self, predictor: Array, y: Array) -> tuple[Array, Array]:
        return (2 * y - 1) * jax.nn.sigmoid((1 - 2 * y) * predictor), self.variance(predictor)

    def initial(self, y: Array) -> Array:
        return jnp.zeros_like(y)

    def towards(self, predictor: Array, target: Array, y: Array) -> Array:
        return jnp.clip(target, -2 - 2 * jnp.abs(predictor), 2 + 2 * jnp.abs(predictor))

    def draw(self, key: Array, predictor: Array) -> Array:
        return jax.random.bernoulli(key, self.mean(predictor)).astype(predictor.dtype)
