"""Counts and binary data, by the Laplace approximation: a Gaussian problem that matches theirs at the mode of θ."""

import jax.numpy as jnp
from jax import Array, lax

from jaxev._linalg.small import epsilon
from jaxev._linalg.vectors import Blocks, combine
from jaxev._model.whitening import Independent
from jaxev.kernels.marginal import Priors, solve
from jaxev.noise import Counts

_STEPS = 100


class Working(Independent):
    """The weights and the response of the Gaussian problem about the predictor η.

    Its `log_det` also holds what the true log likelihood there has beyond the Gaussian one.
    """

    def __init__(self, noise: Counts, predictor: Array, y: Array, present: Array, *, observed: bool = False):
        score, curvature = noise.derivatives(predictor, y)
        weights = curvature if observed else noise.information(predictor)
        weights = jnp.maximum(weights, float(jnp.finfo(y.dtype).tiny) ** 0.5)
        super().__init__(lax.rsqrt(weights), present)
        self.response = predictor + score / weights
        gaussian = -(score**2) / (2 * weights) - jnp.log(2 * jnp.pi) / 2
        self.log_det = jnp.sum(jnp.where(present, gaussian - noise.log_likelihood(predictor, y), 0))
        self.settled = jnp.array(True)


def at_mode(noise: Counts, columns: Blocks, y: Array, present: Array, priors: Priors, order: int) -> Working:
    """Newton's method in θ. The result has exact derivatives up to `order`."""

    def newton(predictor: Array, columns: Blocks, y: Array, priors: Priors) -> Array:
        working = Working(noise, predictor, y, present, observed=True)
        theta = solve([working.whiten(block) for block in columns], working.whiten(working.response), priors).mean
        return jnp.where(present, combine(theta, columns), 1)

    frozen = lax.stop_gradient((columns, y, priors))

    def step(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        count, predictor, _ = state
        target = newton(predictor, *frozen)
        change = jnp.max(jnp.abs(target - predictor) / noise.unit(predictor))
        return count + 1, noise.towards(predictor, target, frozen[1]), change

    tolerance = epsilon(y) ** 0.4
    start = jnp.array(0), jnp.where(present, noise.initial(frozen[1]), 1), jnp.array(jnp.inf, y.dtype)
    _, predictor, change = lax.while_loop(lambda state: (state[0] < _STEPS) & (state[2] > tolerance), step, start)
    # At the mode a Newton step goes nowhere, but each doubles the order to which derivatives are right.
    for _ in range(order):
        predictor = noise.towards(predictor, newton(predictor, columns, y, priors), y)
    return Working(noise, predictor, y, present).replace(settled=change <= tolerance)


def excess(noise: Counts, working: Working, predictor: Array, y: Array) -> Array:
    """The true log likelihood at any predictor, less the Gaussian one that stands for it."""
    misfit = jnp.sum(working.whiten(working.response - predictor) ** 2) + jnp.sum(working.present) * jnp.log(2 * jnp.pi)
    true = jnp.sum(jnp.where(working.present, noise.log_likelihood(predictor, y), 0))
    return jnp.nan_to_num(true, nan=-jnp.inf, neginf=-jnp.inf) + misfit / 2 + working.log_det
