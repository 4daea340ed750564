"""The covariance of basis parameters that many weak data sets share.

Gauss–Newton's curvature holds each data set's θ̂², which exceeds θ² by the variance of θ̂. That excess does not average
out, so the curvature overstates what the batch knows. The sandwich A⁻¹BA⁻¹ does not: A is the observed Hessian of the
summed cost, and B the variance of its gradient.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxev._linalg.small import diagonal, matmul, solve_positive
from jaxev._objective.point import Point
from jaxev._objective.pool import Pool
from jaxev._objective.routes import Evaluate
from jaxev._objective.space import Box
from jaxev._optimize.newton import solve_free

_STEP = 0.2
"""Of the central differences, in standard errors."""

_LONGEST_STEP = 1 / 30
"""Of the same, as a share of the optimiser's longest first step."""

_MANY = 100
"""From this many data sets on, B is the scatter of their gradients. For fewer it is Gauss–Newton's curvature."""

_WORTHWHILE = 1.1
"""The sandwich is noisier than the plain covariance, so it is used only if it raises a variance by this factor."""


def with_sandwich(
    evaluate: Evaluate, point: Point, box: Box, covariance: Array, basis: np.ndarray, shared: np.ndarray, pool: Pool
) -> Array:
    """The covariance of one data set's coordinates, given the plain one. `evaluate` is of that data set alone."""
    common, among = basis & shared, shared[basis]
    plain = covariance[common][:, common]
    steps = jnp.minimum(_STEP * jnp.sqrt(diagonal(covariance)), _LONGEST_STEP * box.reach(point.z))

    def gradient(shift: Array) -> Array:
        return evaluate(point.z + shift).gradient[basis]

    shifts = (np.eye(len(steps), dtype=steps.dtype) * steps)[basis]
    gradients = lax.map(gradient, jnp.concatenate([shifts, -shifts, 0 * shifts[:1]]))
    above, below = jnp.split(gradients[:-1], 2)
    hessian = (above - below) / (2 * steps[basis, None])
    hessian = (hessian + hessian.T) / 2

    # A data set's own parameters follow the shared ones, which takes their Schur complement from the Hessian.
    own = ~among & (box.free(point.z, point.gradient) & (steps > 0))[basis]
    taken = matmul(solve_free(hessian, hessian[among], own), jnp.where(own, hessian[among], 0).T)
    observed = hessian[among][:, among] - jnp.where(jnp.isfinite(taken), taken, 0)
    score = gradients[-1][among]
    counted = ~point.exact & jnp.all(jnp.isfinite(observed))
    bread, scatter = (pool.sum(jnp.where(counted, part, 0)) for part in (observed, score * score[:, None]))
    identity = jnp.eye(len(plain), dtype=plain.dtype)
    meat = jnp.where(pool.sum(counted.astype(int)) >= _MANY, scatter, solve_positive(plain, identity))
    sandwich = solve_positive(bread, solve_positive(bread, meat).T)

    follow = solve_positive(plain, covariance[:, common])
    widened = covariance + matmul(matmul(follow, sandwich - plain), follow.T)
    worthwhile = jnp.any(diagonal(sandwich) > _WORTHWHILE * diagonal(plain)) & jnp.all(jnp.isfinite(widened))
    return jnp.where(worthwhile, widened, covariance)
