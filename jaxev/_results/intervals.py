"""Confidence intervals, from the estimates and their standard errors. Ends have the shape (2, data sets, entries)."""

import numpy as np
from jax import Array

from jaxev._batch.stages import for_each, lanes
from jaxev._io.data import Arrays, Data
from jaxev._io.origins import Origins
from jaxev._model.bound import BoundModel
from jaxev._model.layout import Role
from jaxev._model.problem import Problem
from jaxev._runtime.precision import concretely
from jaxev._uncertainty.estimate import Estimate
from jaxev._uncertainty.satterthwaite import satterthwaite_dof
from jaxev._uncertainty.status import Status

_SIDES = np.array([-1, 1])[:, None, None]

_NEAR_BOUND, _LONGEST = 0.25, 2.0
"""An interval that reaches this share of the way to a bound is lengthened on its other side, by at most this factor."""


def degrees_of_freedom(data: Data, estimate: Estimate) -> np.ndarray:
    """Of Student's t, for θ and then the parameters: Satterthwaite's, but at most those of the residuals."""
    model = data.binding.model
    dof = np.full((data.total, model.size + estimate.params.shape[1]), np.inf)
    if model.noise_is_free:
        dof[:] = ((estimate.points - model.absorbed_dof) / estimate.inflation)[:, None]
    found = (estimate if estimate.dof is not None else with_satterthwaite(data, estimate)).dof
    if found.shape[1]:
        linear = np.append(np.arange(model.size), model.size + np.flatnonzero(model.layout.basis))
        dof[:, linear] = np.minimum(dof[:, linear], found)
    return dof


def with_satterthwaite(data: Data, estimate: Estimate) -> Estimate:
    """The estimate with its `dof`. They take a pass over the data, so a fit leaves them until they are needed."""
    model = data.binding.model
    others = [parameter.name for parameter in model.layout.parameters if parameter.role is not Role.BASIS]
    only_level = others == ["sigma"] and model.noise.levelled and not model.has_gaussian
    if not (others and model.size and data.total and estimate.params_cov.shape[1]) or only_level:
        return estimate._replace(dof=np.zeros((data.total, 0)))
    found = _satterthwaite(data, estimate)
    if estimate.added.shape[1]:
        # These error bars already allow for the uncertainty of their variance.
        found[:, : model.size][np.diagonal(estimate.added, axis1=1, axis2=2) > 0] = np.inf
    return estimate._replace(dof=np.where(found > 0, np.maximum(found, 1), np.inf))


def _satterthwaite(data: Data, estimate: Estimate) -> np.ndarray:
    model = data.binding.model
    others = ~np.pad(model.layout.basis, (0, model.concentrated))
    squares, errors = _as_variances(model, estimate)
    with np.errstate(all="ignore"):
        # A variance at zero is on a bound, and does not scatter like the rest.
        stretch = np.where(_is_variance(model) & (squares == 0), 0, errors / _errors(estimate))[:, others]
        covariance = estimate.params_cov[:, others][:, :, others] * stretch[:, None] * stretch[:, :, None]
    covariance = np.nan_to_num(covariance, posinf=0, neginf=0)
    shifts = {term: np.broadcast_to(shift, data.total) for term, shift in data.origins.shifts.items()}
    with concretely():
        data = data.runnable(with_arrays=True).with_own(state=(squares, covariance, estimate.theta, shifts))
        chunk = lanes(model, data.binding.rows, max(data.total, 2), fewest=2)
        # `together` keeps it in this process, since the others of `jax.distributed` may not ask for intervals.
        return for_each(_dof_of_one, data, None, data.origins.kept, chunk)


def _dof_of_one(problem: Problem, arrays: Arrays, _: None, kept: frozenset[int]) -> Array:
    squares, covariance, theta, shifts = arrays.state
    origins = Origins(shifts, kept=kept)
    return satterthwaite_dof(
        problem, squares, covariance, theta, lambda rows: origins.translated(problem.model, squares, rows)
    )


def student_factors(dof: np.ndarray, level: float) -> np.ndarray:
    """How many standard errors an interval reaches to each side."""
    from scipy.special import stdtrit

    if np.all(dof == dof[:, :1]):
        distinct, which = np.unique(dof[:, :1], return_inverse=True)
        return np.broadcast_to(stdtrit(distinct, (1 + level) / 2)[which], dof.shape)
    return stdtrit(dof, (1 + level) / 2)


def symmetric_ends(values: np.ndarray, reach: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return values + _SIDES * reach


@np.errstate(all="ignore")
def parameter_ends(model: BoundModel, estimate: Estimate, factors: np.ndarray, level: float) -> np.ndarray:
    """Within the bounds; along the logarithm for a parameter with `log=True`; and from a χ² for a variance."""
    values, errors = _as_variances(model, estimate)
    logs, variances = np.pad(model.layout.logs, (0, model.concentrated)), _is_variance(model)
    level_bounds = np.zeros((2, 0)) if model.level_bounds is None else model.level_bounds[:, None]
    bounds = np.concatenate([np.stack([model.low, model.high]), level_bounds], axis=1)
    if model.concentrated:
        # σ² counts the flat coefficients alone; its interval counts the basis parameters too.
        values[:, -1] *= estimate.inflation
        errors[:, -1] *= estimate.inflation

    reach, units = factors * errors, estimate.units[:, variances]
    ends = np.where(logs, values * np.exp(_SIDES * reach / values), _away_from_bounds(values, reach, bounds))
    ends[..., variances] = _chi_square_ends(values[:, variances], errors[:, variances], units, level)
    if model.concentrated and model.noise.level_is_reciprocal:
        # σ² is the innovations' variance over 1 − ρ², so its reciprocal is what is linear in ρ. As ρ
        # comes to a bound, it says nothing.
        ends[..., -1] = values[:, -1] / np.maximum(1 - _SIDES[..., 0] * reach[:, -1] / values[:, -1], 0)
        ends[:, estimate.status == Status.AT_BOUND, -1] = [[0], [np.inf]]
    ends = np.clip(ends, *bounds)
    ends[..., _is_scale(model)] **= 0.5
    return ends


def _away_from_bounds(values: np.ndarray, reach: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """A width or a lifetime that is poorly determined is skewed, like the logarithm of its distance from a bound."""
    room = np.stack([bounds[1] - values, values - bounds[0]])
    skewed = np.minimum(room * np.expm1(reach / room), _LONGEST * reach)
    return values + _SIDES * np.where(reach > _NEAR_BOUND * room, np.fmax(skewed, reach), reach)


def _chi_square_ends(variances: np.ndarray, errors: np.ndarray, units: np.ndarray, level: float) -> np.ndarray:
    """A variance, plus the `unit` of noise that is seen with it, is taken to be a multiple of a χ²."""
    from scipy.special import chdtri

    totals = variances + units
    dof = np.maximum(2 * (totals / errors) ** 2, 1).astype(np.float32)
    distinct, which = np.unique(dof, return_inverse=True)
    ratios = [(distinct / chdtri(distinct.astype(float), tail))[which] for tail in ((1 - level) / 2, (1 + level) / 2)]
    return np.where(errors > 0, totals * np.reshape(ratios, (2, *dof.shape)) - units, variances + errors)


def _is_scale(model: BoundModel) -> np.ndarray:
    return np.pad(model.layout.scales, (0, model.concentrated), constant_values=True)


def _is_variance(model: BoundModel) -> np.ndarray:
    return np.pad(model.layout.variances, (0, model.concentrated), constant_values=True)


def _errors(estimate: Estimate) -> np.ndarray:
    return np.sqrt(np.abs(np.diagonal(estimate.params_cov, axis1=1, axis2=2)))


@np.errstate(all="ignore")
def _as_variances(model: BoundModel, estimate: Estimate) -> tuple[np.ndarray, np.ndarray]:
    """The parameters and their errors, with each scale as a variance.

    A scale's error is its variance's over twice the scale; or, near zero, the root of its variance's.
    """
    values, errors, scales = estimate.params, _errors(estimate), _is_scale(model)
    return np.where(scales, values**2, values), np.where(scales, np.maximum(2 * values * errors, errors**2), errors)
