"""How uncertain the error bars themselves are, where the noise and the priors have tuned parameters.

An error bar's square v is a function of those parameters φ. Satterthwaite takes it to be a multiple of a χ² with
ν = 2v²/Var v degrees of freedom, where Var v = gᵀ Cov(φ) g and g is the gradient of v.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxev._linalg.small import diagonal, matmul
from jaxev._model.problem import Problem
from jaxev.kernels.marginal import BlockPrior, solve

_DIRECTIONS = 8
"""Derivatives taken at once."""


def satterthwaite_dof(
    problem: Problem, squares: Array, covariance: Array, theta: Array, translate: Callable[[Array], Array]
) -> Array:
    """ν for each coefficient, and then for each basis parameter.

    Args:
        squares: The reported parameters, with scales squared.
        covariance: That of the ones among them that are not basis parameters.
        translate: Takes rows like θ to the origin at which they are reported.
    """
    model = problem.model
    basis = np.pad(model.layout.basis, (0, model.concentrated))

    problem = problem.gaussian(model.named(squares)).compress(model.named(squares))

    def curve(entries: Array) -> Array:
        return matmul(theta, jnp.concatenate(problem.columns(model.named(squares.at[basis].set(entries)))))

    # To first order, a basis parameter is one more flat coefficient.
    slopes = jax.jacfwd(curve)(squares[basis]).T if basis.any() and not problem.is_tall else None

    def log_variances(others: Array) -> Array:
        values = model.named(squares.at[~basis].set(others))
        whitening = None if problem.is_tall else problem.whitening(values)
        columns, y, *_ = problem.system(values, whitening)
        priors = problem.model.priors(values, y.dtype)
        if slopes is not None and whitening is not None:
            columns, priors = [*columns, whitening.whiten(slopes)], (*priors, BlockPrior.uniform(len(slopes), y.dtype))
        cov = solve(columns, y, priors).cov * problem.model.noise.level(values)
        of_theta = translate(translate(cov[: model.size, : model.size]).T)
        return jnp.log(jnp.concatenate([diagonal(of_theta), diagonal(cov)[model.size :]]))

    def gradient(direction: Array) -> Array:
        return jax.jvp(log_variances, (squares[~basis],), (direction,))[1]

    directions = jnp.eye(len(covariance), dtype=squares.dtype)
    gradients = lax.map(gradient, directions, batch_size=min(_DIRECTIONS, len(directions)))
    dof = 2 / jnp.sum(gradients * matmul(covariance, gradients), axis=0)
    return jnp.pad(dof, (0, model.size + basis.sum() - len(dof)), constant_values=jnp.inf)
