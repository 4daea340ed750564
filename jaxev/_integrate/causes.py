"""Why one data set's integral has no value, as far as one point shows."""

import jax.numpy as jnp
from jax import Array

from jaxev._integrate.integrand import evaluate
from jaxev._model.problem import Problem
from jaxev._objective.cost import NO_MODE
from jaxev._uncertainty.diagnosis import column_range, data_cause
from jaxev._uncertainty.status import Cause
from jaxev.kernels.criteria import exact_rss
from jaxev.kernels.marginal import Solution

_SINGLE_POINT = 1.5
"""A column whose sum is below this multiple of its largest entry hardly reaches a second point."""


def inspect(problem: Problem, natural: Array) -> tuple[Array, Array]:
    """The log likelihood at the point, with θ integrated out, and the `Cause` there."""
    found = evaluate(problem, natural, None)
    solution = found.marginal.solution
    causes = {
        Cause.NO_MODE: solution.singular == NO_MODE,
        Cause.HUGE_COLUMN: _is_out_of_range(problem, natural),
        Cause.DEPENDENT_COLUMN: solution.singular > 0,
        Cause.EXACT: fits_exactly(problem, solution),
    }
    cause = jnp.select(list(causes.values()), [cause.value for cause in causes], Cause.REGULAR.value)
    return found.log_value, jnp.where(problem.valid, cause, data_cause(problem))


def fits_exactly(problem: Problem, solution: Solution) -> Array:
    """The integral over σ then diverges."""
    return problem.model.noise_is_free & (solution.rss <= exact_rss(solution.mean, solution.norms))


def may_be_irregular(problem: Problem, norms: Array) -> Array:
    """Whether the data are invalid, or a whitened column of these lengths is near the end of the floats."""
    least, most = column_range(norms.dtype)
    return ~problem.valid | ~jnp.all((norms > least * jnp.sqrt(problem.points)) & (norms < most))


def _is_out_of_range(problem: Problem, natural: Array) -> Array:
    """Whether a column is so near the end of the floats that the integral would be cut off there.

    That does not apply to the tail of a peak beyond the data, which meets a single point however far away it is.
    """
    model, part = problem.model, problem.thinned()
    if not any(block.moves for block in model.filled):
        return jnp.array(False)
    sizes = jnp.where(part.present, jnp.abs(jnp.concatenate(part.columns(model.values(natural)))), 0)
    heights, (least, most) = jnp.max(sizes, axis=1), column_range(natural.dtype)
    spread = jnp.sum(sizes, axis=1) > _SINGLE_POINT * heights
    return jnp.any((heights > most) | ((heights < least) & spread & model.scale_free))
