"""Data drawn from a model, and the Cramér–Rao bound on what they can tell."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxev._linalg.projection import inflation, project
from jaxev._linalg.small import diagonal
from jaxev._linalg.vectors import combine
from jaxev._model.problem import Problem
from jaxev.noise import Counts, White

_EXACT_ROWS, _PROBES = 2048, 64


class Truth(NamedTuple):
    params: Any
    """The layout's entries as users see them."""
    theta: Any


def _curve(problem: Problem, truth: Truth) -> Array:
    return problem.y + combine(truth.theta, problem.columns(problem.model.reported_values(truth.params)))


def draw_data(problem: Problem, truth: Truth, key: Array) -> Array:
    """One data set. The problem's y is zero, or NaN at points to leave out."""
    if isinstance(problem.model.noise, Counts):
        return problem.model.noise.draw(key, _curve(problem, truth))
    values = problem.model.reported_values(truth.params)
    white = jax.random.normal(key, problem.y.shape, problem.y.dtype)
    noise = problem.whitening(values).colour(white) * jnp.sqrt(problem.model.noise.level(values))
    return jnp.where(problem.present, _curve(problem, truth) + noise, jnp.nan)


def cramer_rao(problem: Problem, truth: Truth) -> Truth:
    """The least variance of an unbiased estimate of each entry; infinite where the data say nothing."""
    model, rows, dtype = problem.model, len(problem.y), problem.y.dtype
    values = problem.model.reported_values(truth.params)
    if isinstance(model.noise, Counts):
        errors = model.noise.information(_curve(problem, truth)) ** -0.5
        return cramer_rao(problem._replace(model=model.replace(noise=White(1.0)), yerr=errors), truth)
    whitening, level = problem.whitening(values), model.noise.level(values)
    in_curve = np.concatenate([model.layout.basis, ~model.known])
    jacobian = jnp.concatenate(jax.jacfwd(lambda truth: _curve(problem, truth))(truth), axis=1).T[in_curve]
    factor, inverse, *_ = project([whitening.whiten(jacobian)], [problem.y[None]])
    of_curve = jnp.where(inflation(factor, inverse) < 1e26, level * jnp.sum(inverse**2, axis=1), jnp.inf)

    # The information in the noise is the curvature of the expected cost, which needs white vectors whose outer
    # products average to the identity. For independent noise only the diagonal matters, so one vector is exact.
    probes = jnp.ones((1, rows), dtype)
    if model.noise.correlated:
        signs = jax.random.rademacher(jax.random.key(0), (_PROBES, rows), dtype) / _PROBES**0.5
        probes = jnp.eye(rows, dtype=dtype) if rows <= _EXACT_ROWS else signs
    noises = jax.vmap(whitening.colour)(probes * problem.present)
    of_noise = np.flatnonzero(model.layout.mask(lambda parameter: not parameter.terms))

    def expected_cost(entries: Array) -> Array:
        moved = problem.model.reported_values(truth.params.at[of_noise].set(entries))
        other, ratio = problem.whitening(moved), model.noise.level(moved) / level
        return other.log_det + problem.points / 2 * jnp.log(ratio) + jnp.sum(other.whiten(noises) ** 2) / (2 * ratio)

    bound = jnp.concatenate([jnp.full(model.layout.size, jnp.inf), jnp.zeros(model.size)]).at[in_curve].set(of_curve)
    information = jax.hessian(expected_cost)(truth.params[of_noise])
    bound = bound.at[of_noise].set(jnp.nan_to_num(diagonal(jnp.linalg.inv(information)), nan=jnp.inf, posinf=jnp.inf))
    return Truth(*jnp.split(bound, [model.layout.size]))
