"""Poisson draws at any mean. JAX's own are made in float32, and so are right only for moderate ones."""

import jax
import jax.numpy as jnp
from jax import Array

_SMALL, _LARGE = 1e-3, 1e3
_SMALL_TERMS = 5
"""Below the small mean, a higher count has a probability under 1e-20."""


def draw_poisson(key: Array, mean: Array) -> Array:
    """NaN where the mean is negative."""
    moderate = jax.random.poisson(key, jnp.where(mean < _LARGE, mean, 0))
    uniform = jax.random.uniform(jax.random.fold_in(key, 1), mean.shape, mean.dtype, minval=jnp.finfo(mean.dtype).tiny)
    counts = jnp.select([mean < _SMALL, mean < _LARGE], [_rare(uniform, mean), moderate], _many(uniform, mean))
    return jnp.where(mean >= 0, counts, jnp.nan)


def _rare(uniform: Array, mean: Array) -> Array:
    """By inversion: the count is k or more if the uniform lies below the probability of that."""
    tail, probability, count = -jnp.expm1(-mean), jnp.exp(-mean), jnp.zeros_like(mean)
    for k in range(1, _SMALL_TERMS + 1):
        count += uniform < tail
        probability *= mean / k
        tail -= probability
    return count


def _many(uniform: Array, mean: Array) -> Array:
    """By the Cornish–Fisher expansion of the quantile, whose error in probability is of order mean^(−3/2)."""
    normal, deviation = jax.scipy.special.ndtri(uniform), jnp.sqrt(mean)
    skew = 1 / 3 + normal**2 / 6
    kurtosis = -(normal / 36 + normal**3 / 72) / deviation
    return jnp.floor(mean + deviation * normal + skew + kurtosis)
