"""Likelihoods under which θ has no closed form. The predictor η = Φθ sets the mean through a link."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxev._model.laplace import LEAST_MEAN, Counts
from jaxev.kernels.poisson import draw_poisson

_BARRIER = 1e-7
"""A trace of a count in every bin keeps a mean that is not an exponential above zero."""


class Poisson(Counts):
    """Counts with the mean exp(Φθ) or, with `link="identity"`, as for photons, the mean Φθ.

    Args:
        fractional: Accept counts that are not whole numbers, such as expected or rebinned ones. Their variance is
            still taken to be their mean, which is not so for rates or for counts times a gain.
    """

    fractional = False

    def __init__(self, link: str = "log", *, fractional: bool = False):
        if link not in ("log", "identity"):
            raise ValueError(f'link must be "log" or "identity", not {link!r}')
        self.link, self.fractional = link, fractional

    def allows(self, y: Array) -> Array:
        return y >= 0 if self.fractional else super().allows(y)

    @property
    def requirement(self) -> str:
        if self.fractional:
            return "Poisson counts must not be negative"
        return (
            "Poisson counts must be whole numbers, and not negative. Fit the raw counts, not rates or scaled values; "
            "or pass Poisson(fractional=True) if these are meant"
        )

    def log_likelihood(self, predictor: Array, y: Array) -> Array:
        if self.link == "log":
            return y * predictor - jnp.exp(predictor) - jax.scipy.special.gammaln(y + 1)
        mean = jnp.maximum(predictor, LEAST_MEAN)
        value = jax.scipy.special.xlogy(y, mean) - predictor - jax.scipy.special.gammaln(y + 1)
        return jnp.where(predictor < -_BARRIER, -jnp.inf, value)

    def mean(self, predictor: Array) -> Array:
        return jnp.exp(predictor) if self.link == "log" else predictor

    def variance(self, predictor: Array) -> Array:
        return self.mean(predictor)

    def initial(self, y: Array) -> Array:
        return jnp.log(y + 0.5) if self.link == "log" else y + 1

    def draw(self, key: Array, predictor: Array) -> Array:
        return draw_poisson(key, self.mean(predictor))

    def information(self, predictor: Array) -> Array:
        return jnp.exp(predictor) if self.link == "log" else 1 / jnp.maximum(predictor, LEAST_MEAN)

    def derivatives(self, predictor: Array, y: Array) -> tuple[Array, Array]:
        if self.link == "log":
            return y - jnp.exp(predictor), jnp.exp(predictor)
        return (y + _BARRIER) / predictor - 1, (y + _BARRIER) / predictor**2


class Bernoulli(Counts):
    """Zeros and ones, with the probability 1/(1 + exp(−Φθ)) of a one."""

    link = "logit"

    @property
    def requirement(self) -> str:
        return "Bernoulli data must be 0 or 1"

    @property
    def no_mode_advice(self) -> str:
        return (
            "The classes show separation: a combination of the columns tells zeros from ones without error, for some "
            "or all points, so θ grows without limit. Give the coefficients a proper prior, such as "
            "priors.Gaussian(2.5)."
        )

    def allows(self, y: Array) -> Array:
        return (y == 0) | (y == 1)

    def log_likelihood(self, predictor: Array, y: Array) -> Array:
        return jax.nn.log_sigmoid((2 * y - 1) * predictor)

    def mean(self, predictor: Array) -> Array:
        return jax.nn.sigmoid(predictor)

    def variance(self, predictor: Array) -> Array:
        return jax.nn.sigmoid(predictor) * jax.nn.sigmoid(-predictor)

    def information(self, predictor: Array) -> Array:
        return self.variance(predictor)

    def derivatives(self, predictor: Array, y: Array) -> tuple[Array, Array]:
        return (2 * y - 1) * jax.nn.sigmoid((1 - 2 * y) * predictor), self.variance(predictor)

    def initial(self, y: Array) -> Array:
        return jnp.zeros_like(y)

    def towards(self, predictor: Array, target: Array, y: Array) -> Array:
        return jnp.clip(target, -2 - 2 * jnp.abs(predictor), 2 + 2 * jnp.abs(predictor))

    def draw(self, key: Array, predictor: Array) -> Array:
        return jax.random.bernoulli(key, self.mean(predictor)).astype(predictor.dtype)
