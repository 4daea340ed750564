"""What is reported of an optimum: the values, their covariance, and the status."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxev.inference.method import Method, pool_of, shared_entries
from jaxev.inference.newton import solve_free
from jaxev.inference.optimum import Optimum
from jaxev.inference.ordering import ordering
from jaxev.inference.point import Point
from jaxev.inference.space import Space
from jaxev.inference.status import Status
from jaxev.kernels.small import diagonal, epsilon, matmul, reciprocal
from jaxev.model.cost import integrate_out
from jaxev.model.problem import Problem


class Estimate(NamedTuple):
    params: Any
    """The layout's entries as users see them, then a σ in closed form."""
    params_cov: Any
    """Empty where there are too many parameters for a curvature."""
    theta: Any
    root: Any
    """Of the covariance of θ given the parameters."""
    sensitivity: Any
    """How θ follows each basis parameter: (basis parameters, M)."""
    inflation: Any
    """What counting every fitted parameter in the degrees of freedom adds to variances."""
    cost: Any
    points: Any
    status: Any


def natural_optimum(problem: Problem, optimum: Optimum) -> Array:
    """The flat parameter vector, exactly on a bound where it is pressed against one."""
    model, space, z = problem.model, optimum.space, optimum.descent.point.z
    natural = jnp.where(z >= space.box.upper, model.high, space.natural(z))
    lowest = z <= space.coordinates(model.low)
    if model.layout.matrices.any():
        # A pivot on its floor is zero, unless a huge entry of L makes up for it.
        moderate = jnp.all(jnp.abs(z[model.layout.matrices & ~model.layout.variances]) < 10)
        lowest |= model.layout.matrices & moderate & (z <= space.box.lower)
    natural = jnp.where(lowest, model.low, natural)
    return jnp.clip(natural, model.low, model.high)


def estimate(problem: Problem, optimum: Optimum, method: Method) -> Estimate:
    model, layout = problem.model, problem.model.layout
    point, space = optimum.descent.point, optimum.space
    linear = point.details
    shared, pool = shared_entries(model, method), pool_of(problem, method)
    cost = integrate_out(problem, model.values(space.natural(point.z))).cost if shared.any() else point.value

    if method.held:
        cost = jnp.where(linear.singular, jnp.nan, cost)

    tuned = (layout.basis & ~shared).sum() + (layout.basis & shared).sum() / pool.sum(jnp.ones((), cost.dtype))
    spare = jnp.maximum(problem.points - model.flat - tuned, 1).astype(cost.dtype)
    counted = model.noise_is_free and point.curvature is not None
    inflation = problem.dof / spare if counted else jnp.ones_like(cost)

    natural = natural_optimum(problem, optimum)
    order = ordering(model, natural)
    params = layout.reported(natural)[order.entries]
    if model.concentrated:
        params = jnp.append(params, jnp.sqrt(linear.variance))
    covariance, determined = _covariance(point, space)
    params_cov, sensitivity = covariance, linear.sensitivity
    if point.curvature is not None:
        covariance *= jnp.where(layout.basis & layout.basis[:, None], inflation, 1)
        params_cov = _reported_covariance(problem, space, point, covariance, spare, order.entries)
        among_basis = jnp.asarray(np.cumsum(layout.basis) - 1)[order.entries[layout.basis]]
        sensitivity = (sensitivity / space.stretch(point.z)[layout.basis, None])[among_basis]

    root = linear.root * jnp.sqrt(linear.variance)
    numbers = Estimate(
        params,
        params_cov,
        linear.mean[order.columns],
        root[order.columns],
        sensitivity[:, order.columns],
        inflation,
        cost,
        None,
        None,
    )
    numbers = jax.tree.map(lambda leaf: jnp.where(problem.valid, leaf, jnp.nan), numbers)
    return numbers._replace(points=problem.points, status=_status(problem, optimum, determined))


def _covariance(point: Point, space: Space) -> tuple[Array, Array]:
    """The covariance of the coordinates, and whether the data determine those that are free."""
    if point.curvature is None or not len(point.z):
        return jnp.zeros((0, 0), point.z.dtype), jnp.array(True)
    layout, scale = space.layout, diagonal(point.curvature)
    identity = jnp.eye(len(scale), dtype=scale.dtype)
    # A variance at zero is left out of the inverse, since there can be more of those than points.
    free = ~(layout.variances & (point.z <= space.box.lower)) & (scale > 0)
    covariance = solve_free(point.curvature, identity, free)
    inflation = diagonal(covariance) * scale
    inside = space.box.free(point.z, point.gradient) | (point.exact & (space.box.lower < space.box.upper))
    # A covariance that is close to singular is a regular optimum, though its own coordinates are then dependent.
    determined = jnp.all((inflation < 1 / (1e3 * epsilon(scale))) | layout.matrices) & jnp.all(
        (scale > 0) | ~layout.basis | ~inside
    )
    return covariance + identity * jnp.where(free, 0, reciprocal(jnp.abs(scale))), determined


def _reported_covariance(
    problem: Problem, space: Space, point: Point, covariance: Array, spare: Array, order: Any
) -> Array:
    layout, linear = problem.model.layout, point.details
    if layout.matrices.any():
        jacobian = jax.jacfwd(lambda z: jnp.where(layout.scales, space.natural(z), layout.reported(space.natural(z))))(
            point.z
        )
    else:
        jacobian = jnp.eye(layout.size, dtype=spare.dtype) * space.stretch(point.z)
    if problem.model.concentrated:
        jacobian = jnp.concatenate([jacobian, linear.variance_slope[None] * linear.variance])
        order = jnp.append(order, layout.size)
    reported = matmul(matmul(jacobian, covariance), jacobian.T)
    variances, scales = space.natural(point.z), layout.scales
    blind = diagonal(point.curvature) == 0 if layout.size else np.zeros(0, bool)
    if problem.model.concentrated:
        reported = reported.at[-1, -1].add(2 * linear.variance**2 / spare)
        variances, scales, blind = (
            jnp.append(variances, linear.variance),
            np.append(scales, True),
            jnp.append(blind, False),
        )
    # From variances to scales. Near zero, where the slope diverges, a scale's error is the root of its variance's.
    slope = 1 / jnp.sqrt(jnp.maximum(4 * variances, jnp.sqrt(diagonal(reported))))
    slope = jnp.where(scales, jnp.where(jnp.isfinite(slope), slope, 0), 1)
    reported = jnp.where(blind & jnp.eye(len(blind), dtype=bool), jnp.inf, reported * slope * slope[:, None])
    return reported[order][:, order]


def status_of(problem: Problem, optimum: Optimum) -> Array:
    return _status(problem, optimum, _covariance(optimum.descent.point, optimum.space)[1])


def _status(problem: Problem, optimum: Optimum, determined: Array) -> Array:
    model, descent, box = problem.model, optimum.descent, optimum.space.box
    z, linear = descent.point.z, descent.point.details
    vanished = model.layout.variances & (model.low == 0)
    gaps = jnp.stack([jnp.where(vanished, jnp.inf, z - box.lower), box.upper - z])
    # Where the model is not finite on a bound, as for ρ = 1, a descent can only creep up to it.
    scale = 0 if descent.point.curvature is None else diagonal(descent.point.curvature)
    at_bound = jnp.any(
        (box.lower < box.upper) & ((gaps <= 0) | ((gaps < 1e-3) & (gaps**2 * scale < 1e-4) & box.bounded))
    )
    if model.level_bounds is not None:
        at_bound |= jnp.any(linear.variance == model.level_bounds)
    evaluated = ~jnp.isnan(descent.point.value)
    verdicts = {
        Status.INVALID_DATA: ~problem.valid,
        Status.DEGENERATE: linear.singular | (evaluated & (descent.runaway | ~determined)),
        Status.NOT_CONVERGED: ~(descent.converged & jnp.isfinite(descent.point.value)),
        Status.AT_BOUND: at_bound & ~descent.point.exact,
        Status.EXACT_FIT: descent.point.exact,
    }
    status = jnp.array(Status.OK.value, jnp.int32)
    for verdict, applies in reversed(verdicts.items()):
        status = jnp.where(applies, verdict.value, status)
    return status
