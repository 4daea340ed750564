"""A problem's cost at given parameter values, with θ, and any g, integrated out."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxev._model.bound import BoundModel
from jaxev._model.noise import White
from jaxev._model.part import Values
from jaxev._model.problem import Problem, System
from jaxev._model.reader import Inputs
from jaxev.kernels import gprior
from jaxev.kernels.criteria import exact_rss, neg_log, neg_log_over_sigma
from jaxev.kernels.marginal import Priors, Solution, solve

NO_MODE = 2
"""The value of a solution's `singular` where the likelihood leaves θ without a mode."""


class Marginal(NamedTuple):
    """The problem with θ integrated out."""

    cost: Array
    solution: Solution
    """In units of the noise level: its covariance lacks the factor `variance`."""
    variance: Array
    unshrunk: Solution
    """The solution with any g-prior flat. That prior follows its columns, so it does not keep them apart."""
    log_det: Array
    """The part of the cost that is a log determinant of the columns, other than any under a g-prior."""


def integrate_out(problem: Problem, values: Values, system: System | None = None, key: Array | None = None) -> Marginal:
    """With a `key`, the solution is given one g drawn from its posterior, not averaged over g."""
    model = problem.model
    columns, y, noise_log_det, has_mode = system or problem.system(values)
    priors = model.priors(values, y.dtype)
    full = solve(columns, y, priors)
    full = full._replace(singular=jnp.where(has_mode, full.singular, NO_MODE))
    floor = exact_rss(full.mean, full.norms)
    if any(model.g_blocks):
        priors_held = gprior.held_at_zero(priors, model.g_blocks)
        null = solve(columns, y, priors_held)
    else:
        priors_held, null = priors, full
    correction = fixed_log_det(problem, values)
    if model.drops_flat_log_det:
        correction -= null.log_det
        if model.has_gaussian:
            correction += solve(columns, y, tuple(prior.without_flat() for prior in priors_held)).log_det
    elif any(model.orthonormal):
        correction -= flat_log_det(problem, values, [True] * len(model.blocks))
    shift = noise_log_det + correction

    def score(rss: Array, log_det: Array) -> tuple[Array, Array]:
        return neg_log_at(problem, values, jnp.maximum(rss, floor), log_det + shift)

    if not any(model.g_blocks):
        cost, variance = score(full.rss, full.log_det)
        return Marginal(cost, full, variance, full, full.log_det + correction)
    cost, solution, variance = _over_g(problem, values, System(columns, y, shift), priors, null, full, score, key)
    return Marginal(cost, solution, variance, full, null.log_det + correction)


def root_width(model: BoundModel) -> int:
    """The columns of a solution's `root`. Under a g-prior alone it joins two solutions' roots and their difference."""
    return 2 * model.size + 1 if any(model.g_blocks) and not model.has_gaussian else model.size


def neg_log_at(problem: Problem, values: Values, rss: Array, log_det: Array) -> tuple[Array, Array]:
    """The cost, given its RSS and the sum of its log determinants; and the noise level σ²."""
    variance = problem.variance(rss, values)
    if problem.model.integrating and problem.model.concentrated:
        return neg_log_over_sigma(rss, log_det, problem.dof), variance
    return neg_log(rss, log_det, problem.dof, variance), variance


def flat_log_det(problem: Problem, values: Values, blocks: Sequence[bool]) -> Array:
    """½ log det FᵀF for the flat columns F of the chosen blocks, weighted by any error bars and by nothing else.

    A flat prior on an orthonormal basis of the moving columns F₁, beside fixed ones F₀, multiplies S by
    √(det FᵀF / det F₀ᵀF₀) for F = [F₀ F₁]. That takes this value for F from the cost, and adds the one for F₀.
    """
    model, dtype = problem.model, problem.y.dtype
    kept = [i for i, block in enumerate(model.blocks) if blocks[i] and block.size and block.prior.flat]
    if not kept:
        return jnp.zeros((), dtype)
    plain = model.replace(blocks=tuple(model.blocks[i] for i in kept), noise=White(1.0))
    inputs = Inputs(tuple(problem.inputs.terms[i] for i in kept), None)
    columns, y, *_ = problem._replace(model=plain, inputs=inputs, compressed=None).system(values)
    priors = tuple(prior.scaled(jnp.zeros((), dtype)) for prior in plain.priors(values, dtype))
    return solve(columns, y, priors).log_det


def fixed_log_det(problem: Problem, values: Values) -> Array:
    """The constant that the fixed flat columns add to the cost, where others have an orthonormal basis."""
    orthonormal = problem.model.orthonormal
    return flat_log_det(problem, values, [any(orthonormal) and not own for own in orthonormal])


def _over_g(
    problem: Problem,
    values: Values,
    system: System,
    priors: Priors,
    null: Solution,
    full: Solution,
    score: Callable[[Array, Array], tuple[Array, Array]],
    key: Array | None,
) -> tuple[Array, Solution, Array]:
    model = problem.model
    chosen = [block for block, g in zip(model.filled, model.g_blocks, strict=True) if g]
    size = sum(block.size for block in chosen)
    signal = (null.rss - full.rss) / (size * score(full.rss, full.log_det)[1])
    nodes, log_weights = gprior.quadrature(chosen[0].prior.params["g"], signal, size, problem.points)
    if model.has_gaussian:
        solutions = gprior.beside_gaussians(system.columns, system.y, priors, model.g_blocks, nodes)
        costs, variance = score(solutions.rss, solutions.log_det)
    else:
        costs, variance = score(*gprior.shrink(null, full, nodes, size))
    weights = jax.nn.softmax(log_weights - costs)
    if key is not None:
        passed = jnp.cumsum(weights) > jax.random.uniform(key, dtype=weights.dtype) * jnp.sum(weights)
        weights = jnp.diff(passed.astype(weights.dtype), prepend=0)
    variance = jnp.sum(weights * variance)
    solution = (
        gprior.average(solutions, weights, variance)
        if model.has_gaussian
        else gprior.blend(null, full, nodes, weights, size, variance)
    )
    return -jax.nn.logsumexp(log_weights - costs), solution, variance
