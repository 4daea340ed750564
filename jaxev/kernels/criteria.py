"""The one formula behind −log S, −log Z, every fake evidence and the profile likelihood."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxev._linalg.small import epsilon


class CostTerms(NamedTuple):
    """A cost split as in Eqs. 44 and 60. The three terms add up to it."""

    fitting: Array
    """RSS/2σ² for S; ½ yᵀ(ΦΣθΦᵀ + σ²I)⁻¹y for Z."""
    penalty: Array
    """½ log det ΦᵀΦ for S; ½ log det(ΦΣθΦᵀ + σ²I) for Z; zero for the profile."""
    constant: Array
    """The normalisation: (N − M)/2 log 2πσ² for S; N/2 log 2π for Z; N/2 log 2πσ² for the profile."""


def cost_terms(rss: Array, log_det: Array, dof: Array | int, variance: Array) -> CostTerms:
    """`dof` is the number of points less the flat coefficients that were integrated out."""
    return CostTerms(rss / (2 * variance), log_det, dof / 2 * jnp.log(2 * jnp.pi * variance))


def neg_log(rss: Array, log_det: Array, dof: Array | int, variance: Array) -> Array:
    fitting, penalty, constant = cost_terms(rss, log_det, dof, variance)
    return fitting + penalty + constant


def neg_log_over_sigma(rss: Array, log_det: Array, dof: Array | int) -> Array:
    """The cost with σ integrated under the prior 1/σ (Remark 13)."""
    log_gamma = jax.scipy.special.gammaln(jnp.asarray(dof / 2, rss.dtype))
    return log_det + dof / 2 * jnp.log(jnp.pi * rss) - log_gamma + math.log(2)


def rounding(theta: Array, norms: Array) -> Array:
    """The length of the residual that rounding in Φθ alone leaves."""
    return lax.stop_gradient(epsilon(theta) * jnp.sum(jnp.abs(theta) * norms))


def exact_rss(theta: Array, norms: Array) -> Array:
    """The RSS below which a fit is exact. Costs hold the RSS there, so that they stay finite."""
    return jnp.maximum((8 * rounding(theta, norms)) ** 2, float(jnp.finfo(theta.dtype).tiny) ** 0.6)
