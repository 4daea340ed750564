"""Error bars where an estimated variance is close to zero.

Error bars take the estimated variances as true. One that the data cannot tell from zero then claims a precision that
the data do not have: a mean count of zero, or a group variance of zero, gives an error of zero. So for error bars such
a variance is raised to the size of its own uncertainty, as in Wilson's interval for a proportion.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxev._linalg.small import diagonal, matmul, select
from jaxev._linalg.vectors import combine
from jaxev._model.problem import Problem
from jaxev._objective.cost import integrate_out
from jaxev._objective.general import gauss_newton
from jaxev._objective.point import Point
from jaxev._objective.space import Space
from jaxev._runtime.lanes import replace_if
from jaxev.kernels.marginal import regress

_LEAST_ERRORS = 2.0
"""A mean count is raised to this many of its standard errors. With no counts, that gives Wilson's upper limit."""

_FIRST_RAISE = 0.1
"""What is added to each mean count to start from, so that none has a weight without limit."""

_LARGEST_ERROR = 2**0.5
"""Of a variance at zero, in its unit: the standard deviation of a χ² with one degree of freedom."""

_ROUNDS = 6
"""Each halves the distance, in logarithms, between the raised means and their standard errors."""


def with_raised_counts(problem: Problem, space: Space, point: Point, *, own_curvature: bool) -> Point:
    """For counts whose variance vanishes with their mean: the point with its error terms taken anew."""
    model, basis, linear = problem.model, problem.model.layout.basis, point.details
    values = model.values(space.natural(point.z))
    columns, priors = problem.columns(values), model.priors(values, point.z.dtype)
    mean = jnp.maximum(combine(linear.mean, columns), 0)

    def weighted(means: Array) -> Problem:
        variances = model.noise.moments(values, means, problem.inputs.noise, problem.yerr)[1]
        return problem.weighted(jnp.sqrt(jnp.maximum(variances, jnp.finfo(mean.dtype).eps)))

    def raise_means(_: Array, means: Array) -> Array:
        system = weighted(means).system(values)
        root = regress(system.columns, [system.y[None]], priors).root
        errors = jnp.sqrt(jnp.sum(matmul(root.T, jnp.concatenate(columns)) ** 2, axis=0))
        return jnp.maximum(mean, _LEAST_ERRORS * errors)

    means = lax.fori_loop(0, _ROUNDS, raise_means, mean + _FIRST_RAISE)
    gaussian = weighted(means)
    whitening = gaussian.whitening(values)
    system = gaussian.system(values, whitening)
    marginal = integrate_out(gaussian, values, system)
    raised = point._replace(details=linear._replace(root=marginal.solution.root))
    if basis.any() and point.curvature is not None:
        marginal = marginal._replace(solution=marginal.solution._replace(mean=linear.mean))
        block, sensitivity = gauss_newton(gaussian, space, point.z, marginal, system, whitening)
        raised = raised._replace(details=raised.details._replace(sensitivity=sensitivity))
        if own_curvature:
            raised = raised._replace(
                curvature=(point.curvature * (basis == basis[:, None])).at[np.ix_(basis, basis)].set(block)
            )
    return select(jnp.any(problem.present & (means > mean)), raised, point)


def added_covariance(problem: Problem, space: Space, point: Point) -> Array:
    """What θ's covariance gains, within the terms concerned, when prior variances are raised to their errors at zero.

    Its shape is (0, 0) for a model without such variances.
    """
    model, layout, linear = problem.model, problem.model.layout, point.details
    tuned = [parameter for parameter in layout.parameters if parameter.terms and parameter.variances.any()]
    if not tuned or point.curvature is None:
        return jnp.zeros((0, 0), point.z.dtype)
    # A coordinate is log(1 + variance/unit), so near zero its standard error is that of variance/unit.
    errors = jnp.minimum(lax.rsqrt(diagonal(point.curvature)), _LARGEST_ERROR)
    floor = jnp.where(layout.mask(lambda p: p in tuned) & layout.variances, jnp.log1p(errors), -jnp.inf)
    floor = jnp.minimum(floor, space.box.upper)
    terms = {term for parameter in tuned for term in parameter.terms}
    concerned = np.repeat([term in terms for term in range(len(model.blocks))], np.diff(model.offsets))

    def gain(problem: Problem, z: Array, root: Array) -> Array:
        raised = integrate_out(problem, model.values(space.natural(z))).solution.cov
        return jnp.where(concerned & concerned[:, None], raised - matmul(root, root.T), 0)

    nothing = jnp.zeros((model.size,) * 2, point.z.dtype)
    added = replace_if(jnp.any(point.z < floor), gain, nothing, problem, jnp.maximum(point.z, floor), linear.root)
    return added * linear.variance
