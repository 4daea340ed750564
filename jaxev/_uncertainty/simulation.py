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

_UNIDENTIFIED = 1e26
"""A variance inflation factor beyond this is that of dependent columns, but for rounding."""


class Truth(NamedTuple):
    params: Any
    """The layout's entries as users see them."""
    theta: Any


def _curve(problem: Problem, truth: Truth) -> Array:
    return problem.y + combine(truth.theta, problem.columns(problem.model.reported_values(truth.params)))


def draw_data(problem: Problem, truth: Truth, key: Array) -> Array:
    """One data set. The problem's y is zero, or NaN at points to leave out."""
    values = problem.model.reported_values(truth.params)
    y = problem.model.noise.simulate(key, values, _curve(problem, truth), problem.observations)
    return jnp.where(problem.present, y, jnp.nan)


def cramer_rao(problem: Problem, truth: Truth) -> Truth:
    """The least variance of an unbiased estimate of each entry; infinite where the data say nothing."""
    model, data = problem.model, problem.observations
    values, curve = model.reported_values(truth.params), _curve(problem, truth)
    whitening, level = model.noise.fisher_whitening(values, curve, data)
    in_curve = np.concatenate([model.layout.basis, ~model.known])
    jacobian = jnp.concatenate(jax.jacfwd(lambda truth: _curve(problem, truth))(truth), axis=1).T[in_curve]
    factor, inverse, *_ = project([whitening.whiten(jacobian)], [problem.y[None]])
    of_curve = jnp.where(inflation(factor, inverse) < _UNIDENTIFIED, level * jnp.sum(inverse**2, axis=1), jnp.inf)

    bound = jnp.concatenate([jnp.full(model.layout.size, jnp.inf), jnp.zeros(model.size)]).at[in_curve].set(of_curve)
    of_noise = np.flatnonzero(model.layout.noise)
    if len(of_noise):
        expected_cost = model.noise.expected_cost(values, curve, data)

        def cost(entries: Array) -> Array:
            return expected_cost(model.reported_values(truth.params.at[of_noise].set(entries)))

        variances = diagonal(jnp.linalg.inv(jax.hessian(cost)(truth.params[of_noise])))
        bound = bound.at[of_noise].set(jnp.nan_to_num(variances, nan=jnp.inf, posinf=jnp.inf))
    return Truth(*jnp.split(bound, [model.layout.size]))
