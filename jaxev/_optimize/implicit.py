"""Derivatives of an optimum, by the implicit function theorem."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxev._linalg.small import diagonal, epsilon
from jaxev._model.problem import Problem
from jaxev._objective.cost import integrate_out
from jaxev._objective.space import Space


@jax.custom_jvp
def following(problem: Problem, space: Space, z: Array, free: Array) -> Array:
    """z, an optimum, with the derivatives in the problem that keep the gradient zero in the free coordinates."""
    return z


@following.defjvp
def _following_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    problem, space, _, free = primals
    z = following(*primals)
    if not len(z):
        return z, z

    def gradient(problem: Problem, z: Array) -> Array:
        slope = jax.grad(lambda z: integrate_out(problem, problem.model.values(space.natural(z))).cost)(z)
        return jnp.where(free, slope, 0)

    def hessian_times(step: Array) -> Array:
        return jnp.where(free, jax.jvp(lambda z: gradient(problem, z), (z,), (jnp.where(free, step, 0),))[1], step)

    push = jax.jvp(lambda problem: gradient(problem, z), (problem,), (tangents[0],))[1]
    if not problem.model.has_curvature:
        return z, -jax.scipy.sparse.linalg.cg(hessian_times, push, tol=epsilon(z) ** 0.5)[0]
    hessian = jax.vmap(hessian_times)(jnp.eye(len(z), dtype=z.dtype))
    scale = lax.stop_gradient(jnp.abs(diagonal(hessian))) ** -0.5
    return z, -scale * jnp.linalg.solve(hessian * scale * scale[:, None], scale * push)
