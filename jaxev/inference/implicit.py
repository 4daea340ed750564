"""Derivatives of an optimum, by the implicit function theorem."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.sparse.linalg import cg

from jaxev.inference.point import has_curvature
from jaxev.inference.space import Space
from jaxev.kernels.small import diagonal, epsilon
from jaxev.model.problem import Problem


def following(problem: Problem, space: Space, z: Array, free: Array) -> Array:
    """z, an optimum, with the derivatives that keep the cost's gradient zero in the free coordinates."""
    if not len(z):
        return z

    def gradient(moved: Array) -> Array:
        held = jnp.where(free, moved, z)
        slope = jax.grad(lambda z: problem.marginal(problem.model.values(space.natural(z))).cost)(held)
        return jnp.where(free, slope, moved - z)

    def solve(hessian_times: Callable[[Array], Array], target: Array) -> Array:
        if not has_curvature(problem.model):
            return cg(hessian_times, target, tol=epsilon(z) ** 0.5)[0]
        hessian = jax.jacfwd(hessian_times)(z)
        scale = lax.stop_gradient(jnp.abs(diagonal(hessian))) ** -0.5
        return scale * jnp.linalg.solve(hessian * scale * scale[:, None], scale * target)

    return lax.custom_root(gradient, z, lambda _, z: z, solve)
