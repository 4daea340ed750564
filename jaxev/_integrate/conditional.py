"""θ and σ given drawn parameters (§4.4), and the predictions that average over the draws."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxev._integrate.integrand import evaluate
from jaxev._linalg.small import matmul
from jaxev._model.bound import BoundModel
from jaxev._model.problem import Problem
from jaxev._model.reader import Inputs
from jaxev._uncertainty.estimate import Estimate
from jaxev._uncertainty.predictive import Request, predictive


def complete_draw(problem: Problem, natural: Array, seed: Array, key: Array) -> tuple[Array, Array]:
    """The parameters as users see them, with any σ in closed form last, and θ."""
    model, params = problem.model, problem.model.layout.reported(natural)
    if not model.noise.gaussian:
        return params, evaluate(problem, natural, jax.random.key(seed)).theta
    keys = jax.random.split(key, 3)
    _, solution, variance, *_ = evaluate(problem, natural, keys[0]).marginal
    if model.concentrated:
        variance *= problem.dof / jax.random.chisquare(keys[1], problem.dof)
        params = jnp.append(params, jnp.sqrt(variance))
    white = jax.random.normal(keys[2], solution.root.shape[1:], natural.dtype)
    return params, solution.mean + matmul(solution.root, white) * jnp.sqrt(variance)


def averaged(
    problem: Problem,
    naturals: Array,
    seeds: Array,
    model: BoundModel,
    inputs: Inputs,
    yerr: Array | None,
    request: Request,
    lanes: int,
) -> tuple[Array, Array]:
    """The mean and the standard deviation of the mixture of each draw's prediction. `model` takes the `inputs`."""
    counts = not problem.model.noise.gaussian

    def one(draw: tuple[Array, Array]) -> tuple[Array, Array]:
        natural, seed = draw
        _, (_, solution, variance, *_), theta = evaluate(problem, natural, jax.random.key(seed) if counts else None)
        params = model.layout.reported(natural)
        if model.concentrated:
            variance *= problem.dof / jnp.maximum(problem.dof - 2, 0)
            params = jnp.append(params, jnp.sqrt(variance))
        root = solution.root * (0 if counts else jnp.sqrt(variance))
        given = Estimate(params, jnp.zeros((0, 0)), theta, root, jnp.zeros((0, len(theta))), 1, None, None, None)
        return predictive(model, given, inputs, yerr, problem if model.noise.correlated else None, request)[:2]

    means, deviations = lax.map(one, (naturals, seeds), batch_size=min(lanes, len(seeds)))
    return jnp.mean(means, axis=0), jnp.sqrt(jnp.mean(deviations**2, axis=0) + jnp.var(means, axis=0))
