"""What is reported of an optimum: the values, their covariance, and the status."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxev._linalg.small import diagonal, matmul, reciprocal
from jaxev._model.bound import BoundModel
from jaxev._model.layout import Layout
from jaxev._model.problem import Problem
from jaxev._objective.cost import integrate_out
from jaxev._objective.point import Point
from jaxev._objective.routes import evaluator
from jaxev._objective.space import Space
from jaxev._optimize.method import Method, pool_of, shared_entries
from jaxev._optimize.newton import solve_free
from jaxev._search.finish import without_flat_log_det
from jaxev._search.optimum import Optimum
from jaxev._search.ordering import ordering
from jaxev._uncertainty.boundary import added_covariance, with_raised_counts
from jaxev._uncertainty.cusps import with_chords
from jaxev._uncertainty.diagnosis import diagnose, require_error_bars
from jaxev._uncertainty.sandwich import with_sandwich

_MODERATE_FACTOR = 10
"""An entry of L in L D Lᵀ beyond this many of its units may be making up for a pivot that is on its floor."""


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
    cause: Any = None
    culprit: Any = None
    """What the cause concerns: an index into θ followed by `params`."""
    added: Any = None
    """What θ's covariance gains from prior variances that are close to zero; empty if the model has none."""
    units: Any = None
    """For each variance among `params`, the size below which the data hardly notice it."""
    dof: Any = None
    """Satterthwaite's, for θ and the basis parameters, once they have been computed; empty if they do not apply."""


def natural_optimum(problem: Problem, optimum: Optimum) -> Array:
    """The flat parameter vector, exactly on a bound where it is pressed against one."""
    model, space, z = problem.model, optimum.space, optimum.descent.point.z
    natural = jnp.where(z >= space.box.upper, model.high, space.natural(z))
    lowest = z <= space.coordinates(model.low)
    if model.layout.matrices.any():
        # A pivot on its floor is zero, unless a huge entry of L makes up for it.
        moderate = jnp.all(jnp.abs(z[model.layout.matrices & ~model.layout.variances]) < _MODERATE_FACTOR)
        lowest |= model.layout.matrices & moderate & (z <= space.box.lower)
    natural = jnp.where(lowest, model.low, natural)
    return jnp.clip(natural, model.low, model.high)


def reads_points(model: BoundModel, method: Method) -> bool:
    """Whether `estimate` needs more than the problem's outline, while no column is doubtful."""
    layout = model.layout
    prior_variances = any(parameter.terms and parameter.variances.any() for parameter in layout.parameters)
    return bool(model.may_have_cusps or model.noise.variance_can_vanish or prior_variances or method.shared)


def estimate(problem: Problem, optimum: Optimum, method: Method) -> Estimate:
    model, layout = problem.model, problem.model.layout
    point, space = optimum.descent.point, optimum.space
    shared, pool = shared_entries(model, method), pool_of(problem, method)
    cost = point.details.cost
    if method.unpenalised:
        cost = integrate_out(problem, model.values(space.natural(point.z))).cost
    if method.held:
        cost = jnp.where(point.details.singular, jnp.nan, cost)

    covariance = _covariance(point, space)
    diagnosis = diagnose(problem, optimum, diagonal(covariance))
    if model.may_have_cusps and point.curvature is not None and not shared.any():
        point = with_chords(problem, space, point)
        covariance = _covariance(point, space)
    if model.noise.variance_can_vanish and model.size:
        point = with_raised_counts(problem, space, point, own_curvature=not shared.any())
        covariance = _covariance(point, space)
    if (shared & layout.basis).any() and point.curvature is not None:
        evaluate = evaluator(
            problem._replace(model=without_flat_log_det(model) if method.unpenalised else model), space
        )
        covariance = with_sandwich(evaluate, point, space.box, covariance, layout.basis, shared, pool)

    tuned = (layout.basis & ~shared).sum() + (layout.basis & shared).sum() / pool.sum(jnp.ones((), cost.dtype))
    spare = jnp.maximum(problem.points - model.flat - tuned, 1).astype(cost.dtype)
    counted = model.noise_is_free and point.curvature is not None
    inflation = problem.dof / spare if counted else jnp.ones_like(cost)

    natural, linear = natural_optimum(problem, optimum), point.details
    order = ordering(model, natural)
    params, units = layout.reported(natural)[order.entries], space.unit[order.entries]
    if model.concentrated:
        params, units = jnp.append(params, jnp.sqrt(linear.variance)), jnp.pad(units, (0, 1))
    params_cov, sensitivity = covariance, linear.sensitivity
    if point.curvature is not None:
        covariance *= jnp.where(layout.basis & layout.basis[:, None], inflation, 1)
        params_cov = _reported_covariance(problem, space, point, covariance, spare, order.entries)
        among_basis = jnp.asarray(np.cumsum(layout.basis) - 1)[order.entries[layout.basis]]
        sensitivity = (sensitivity / space.stretch(point.z)[layout.basis, None])[among_basis]
    added = added_covariance(problem, space, point)

    numbers = Estimate(
        params=params,
        params_cov=params_cov,
        theta=linear.mean[order.columns],
        root=linear.root[order.columns] * jnp.sqrt(linear.variance),
        sensitivity=sensitivity[:, order.columns],
        inflation=inflation,
        cost=cost,
        points=None,
        status=None,
        added=added[order.columns][:, order.columns] if len(added) else added,
        units=units,
    )
    numbers = jax.tree.map(lambda leaf: jnp.where(problem.valid, leaf, jnp.nan), numbers)
    sources = jnp.concatenate([order.columns, model.size + order.entries, np.array([model.size + layout.size])])
    diagnosis = diagnosis._replace(culprit=jnp.argmax(sources == diagnosis.culprit).astype(jnp.int32))
    if not method.held:
        variances = jnp.append(jnp.sum(numbers.root**2, axis=1), diagonal(params_cov))
        # Neither a flat coefficient nor a basis parameter is ever known exactly.
        uncertain = np.concatenate([model.scale_free, layout.basis, np.ones(int(model.concentrated), bool)])
        diagnosis = require_error_bars(diagnosis, variances, uncertain[: len(variances)])
    return numbers._replace(points=problem.points, status=diagnosis.status, **diagnosis._asdict())


def _covariance(point: Point, space: Space) -> Array:
    """Of the coordinates."""
    if point.curvature is None or not len(point.z):
        return jnp.zeros((0, 0), point.z.dtype)
    scale = diagonal(point.curvature)
    identity = jnp.eye(len(scale), dtype=scale.dtype)
    # A variance at zero is left out of the inverse, since there can be more of those than points.
    free = ~(space.variances & (point.z <= space.box.lower)) & (scale > 0)
    covariance = solve_free(point.curvature, identity, free)
    return covariance + identity * jnp.where(free, 0, reciprocal(jnp.abs(scale)))


def _reported_covariance(
    problem: Problem, space: Space, point: Point, covariance: Array, residual_dof: Array, order: Any
) -> Array:
    """By the delta method, from that of the coordinates. A parameter without effect gets an infinite variance."""
    layout, linear = problem.model.layout, point.details
    jacobian = _reported_jacobian(layout, space, point.z)
    variances, scales = space.natural(point.z), layout.scales
    no_effect = (diagonal(point.curvature) == 0) & ~layout.matrices if layout.size else np.zeros(0, bool)
    if problem.model.concentrated:
        jacobian = jnp.concatenate([jacobian, linear.variance_slope[None] * linear.variance])
        order, no_effect = jnp.append(order, layout.size), jnp.append(no_effect, False)
        variances, scales = jnp.append(variances, linear.variance), np.append(scales, True)
    # A variance's row is taken in units of its own size, since its square may be beyond the range of a float.
    sizes = jnp.maximum(variances, jnp.max(jnp.abs(jacobian), axis=1, initial=0))
    sizes = jnp.where(scales & (sizes > 0), sizes, 1)
    jacobian /= sizes[:, None]
    reported = matmul(matmul(jacobian, covariance), jacobian.T)
    if problem.model.concentrated:
        reported = reported.at[-1, -1].add(2 * (linear.variance / sizes[-1]) ** 2 / residual_dof)  # As for a χ².
    # From variances to scales. Near zero, where the slope diverges, a scale's error is the root of its variance's.
    slope = jnp.sqrt(sizes / jnp.maximum(4 * variances / sizes, jnp.sqrt(diagonal(reported))))
    slope = jnp.where(scales, jnp.where(jnp.isfinite(slope), slope, 0), 1)
    reported = reported * slope[None] * slope[:, None]
    return jnp.where(jnp.diag(no_effect), jnp.inf, reported)[order][:, order]


def _reported_jacobian(layout: Layout, space: Space, z: Array) -> Array:
    """The derivatives of the reported entries in the coordinates, with each scale still a variance."""
    if not layout.matrices.any():
        return jnp.diag(space.stretch(z))

    def reported(z: Array) -> Array:
        natural = space.natural(z)
        return jnp.where(layout.scales, natural, layout.reported(natural))

    return jax.jacfwd(reported)(z)


def status_of(problem: Problem, optimum: Optimum) -> Array:
    return diagnose(problem, optimum, diagonal(_covariance(optimum.descent.point, optimum.space))).status
