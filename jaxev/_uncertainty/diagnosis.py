"""Judge an optimum: whether it has earned the status `OK`, and if not, the one cause and what it concerns."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxev._linalg.small import diagonal, epsilon, select
from jaxev._model.bound import BoundModel
from jaxev._model.problem import Flaw, Problem
from jaxev._objective.point import Point
from jaxev._optimize.descent import Descent
from jaxev._optimize.termination import is_stationary, remaining_step
from jaxev._runtime.lanes import replace_if
from jaxev._search.optimum import Optimum
from jaxev._uncertainty.status import Cause

_RANGE = 0.45
"""A column must lie within this power of the smallest and the largest float, so that its square does too."""

_BESIDE_BOUND, _BESIDE_BOUND_ERRORS = 1e-3, 1e-2
"""A parameter is on a bound if it is within both, the first of its range and the second of its standard error."""

_CONFOUNDED_ROUNDINGS = 1e3
"""A parameter is confounded if the inverse of its variance inflation factor is within this many roundings of zero."""

_FLAWS = {
    Flaw.Y_INFINITE: Cause.Y_INFINITE,
    Flaw.X_NOT_FINITE: Cause.X_NOT_FINITE,
    Flaw.YERR_NOT_POSITIVE: Cause.YERR_NOT_POSITIVE,
    Flaw.Y_IMPOSSIBLE: Cause.Y_IMPOSSIBLE,
}


class Diagnosis(NamedTuple):
    cause: Array
    culprit: Array
    """The column or the parameter that the cause concerns: an index into θ followed by the parameters."""

    @property
    def status(self) -> Array:
        return self.cause // 10


class _Finding(NamedTuple):
    cause: Cause
    applies: Any
    suspects: Any
    """A score for each column, or for each parameter after `first`. The highest is blamed."""
    first: int = 0


def data_cause(problem: Problem) -> Array:
    """Why the data are invalid, supposing that they are."""
    causes = np.array([_FLAWS.get(flaw, Cause.TOO_FEW_POINTS) for flaw in Flaw], np.int32)
    return jnp.asarray(causes)[problem.flaw]


def diagnose(problem: Problem, optimum: Optimum, variances: Array) -> Diagnosis:
    """`variances` are those of the coordinates. Of the findings that apply, the first is the cause."""
    point = optimum.descent.point
    findings = [
        *_of_columns(problem, optimum),
        *_of_values(problem, optimum),
        *_of_identification(problem, optimum, variances),
        *_of_convergence_and_bounds(problem, optimum),
    ]
    cause = jnp.where(point.exact, Cause.EXACT.value, Cause.REGULAR.value)
    scores = jnp.zeros(problem.model.size + len(point.z) + 1, point.z.dtype)
    for finding in reversed(findings):
        own = jnp.asarray(finding.suspects, scores.dtype)
        own = jnp.pad(own, (finding.first, len(scores) - finding.first - len(own)), constant_values=-1)
        cause = jnp.where(finding.applies, finding.cause.value, cause)
        scores = jnp.where(finding.applies, own, scores)
    cause = jnp.where(problem.valid, cause, data_cause(problem))
    return Diagnosis(cause.astype(jnp.int32), jnp.argmax(scores).astype(jnp.int32))


def require_error_bars(diagnosis: Diagnosis, variances: Array, uncertain: np.ndarray) -> Diagnosis:
    """`variances` are those that are reported, of θ and the parameters. Where `uncertain`, zero is an underflow."""
    lost = jnp.append(~jnp.isfinite(variances) | (uncertain & (variances == 0)), False)
    applies = (diagnosis.cause == Cause.REGULAR.value) & lost.any()
    return select(applies, Diagnosis(jnp.int32(Cause.ERROR_OVERFLOW), jnp.argmax(lost).astype(jnp.int32)), diagnosis)


def column_range(dtype: Any) -> tuple[float, float]:
    """The least and the greatest length of a column."""
    return float(jnp.finfo(dtype).tiny) ** _RANGE, float(jnp.finfo(dtype).max) ** _RANGE


def columns_are_doubtful(model: BoundModel, point: Point) -> Array:
    """An overflow in one column spoils all the norms, so the columns themselves must be looked at then."""
    norms, (least, most) = point.details.norms, column_range(point.z.dtype)
    return ~jnp.all(norms < most) | jnp.any(_vanished(model, norms <= least)) if model.size else jnp.array(False)


def _among(cause: Cause, flags: Any, first: int = 0) -> _Finding:
    return _Finding(cause, jnp.any(flags), flags, first)


def _of_columns(problem: Problem, optimum: Optimum) -> list[_Finding]:
    model, point = problem.model, optimum.descent.point
    linear, (least, most) = point.details, column_range(point.z.dtype)
    no_mode = _Finding(Cause.NO_MODE, ~linear.has_mode & jnp.all(jnp.isfinite(linear.norms)), np.zeros(0))
    if not model.size:
        return [no_mode]

    def heights(problem: Problem, natural: Array) -> Array:
        part = problem.thinned()
        columns = jnp.concatenate(part.columns(model.values(natural)))
        return jnp.max(jnp.where(part.present, jnp.abs(columns), 0), axis=1)

    doubtful, sizes = columns_are_doubtful(model, point), linear.norms
    if problem.inputs.terms:
        sizes = replace_if(doubtful, heights, sizes, problem, optimum.space.natural(point.z))
    margin = jnp.sqrt(problem.points)
    inflation = linear.norms**2 * jnp.sum(linear.root**2, axis=1)
    # Of columns that are dependent, the last is blamed. Its row of the root is zero if they are so exactly.
    dependent = (inflation == 0) | ~(inflation < epsilon(inflation) ** -1)
    return [
        _among(Cause.HUGE_COLUMN, doubtful & (sizes > most / margin)),
        _among(Cause.COLUMN_NOT_FINITE, jnp.isnan(sizes)),
        _among(Cause.VANISHED_COLUMN, doubtful & _vanished(model, sizes <= least * margin)),
        no_mode,
        _Finding(Cause.DEPENDENT_COLUMN, linear.singular, (dependent & ~model.known) * np.arange(1, model.size + 1)),
    ]


def _vanished(model: BoundModel, tiny: Array) -> Array:
    """Under a Gaussian prior a column of zeros is harmless, unless its parameters have no other."""
    parts = zip(model.blocks, jnp.split(tiny, model.offsets[1:-1]), strict=True)
    whole = [jnp.full(len(part), block.moves & jnp.all(part)) for block, part in parts]
    return jnp.where(model.scale_free, tiny, jnp.concatenate(whole) & ~model.known)


def _of_values(problem: Problem, optimum: Optimum) -> list[_Finding]:
    point = optimum.descent.point
    steep = jnp.isfinite(point.details.cost) & ~jnp.isfinite(point.gradient)
    return [
        _among(Cause.SLOPE_NOT_FINITE, steep, problem.model.size),
        _Finding(Cause.COST_NOT_FINITE, ~jnp.isfinite(point.value), np.zeros(0)),
    ]


def _of_identification(problem: Problem, optimum: Optimum, variances: Array) -> list[_Finding]:
    model, descent, box = problem.model, optimum.descent, optimum.space.box
    point, layout = descent.point, model.layout
    cause = Cause.POLE if model.has_poles else Cause.MERGED
    runaway = _Finding(cause, descent.runaway, jnp.abs(point.log_det_gradient), model.size)
    if point.curvature is None or not layout.size:
        return [runaway]
    scale, tuned = diagonal(point.curvature), box.lower < box.upper
    # A covariance that is close to singular is a regular optimum, though its own coordinates are then dependent.
    tuned &= ~layout.matrices
    # Beside a bound such as ρ = 1 the curvature is lost to rounding, and the bound is the cause.
    tuned &= layout.basis | ~jnp.logical_or(*_on_bounds(problem, optimum))
    inside = box.free(point.z, point.gradient) | point.exact
    no_effect = tuned & ~(scale > 0) & (layout.basis & inside | ~layout.basis & ~point.exact)
    inflation = jnp.where(tuned, variances * scale, 0)
    confounded = ~(inflation < 1 / (_CONFOUNDED_ROUNDINGS * epsilon(scale)))
    return [
        runaway,
        _among(Cause.NO_EFFECT, no_effect, model.size),
        _among(Cause.CONFOUNDED, confounded, model.size),
    ]


def _of_convergence_and_bounds(problem: Problem, optimum: Optimum) -> list[_Finding]:
    model, descent, box = problem.model, optimum.descent, optimum.space.box
    point = descent.point
    lower, upper = _on_bounds(problem, optimum)
    inner = box.holding(lower | upper, point.z)
    remaining = remaining_step(point, descent.gradients, inner)
    # The optimiser's own verdict is not enough: it also stops where its steps have come to nothing.
    unfinished = ~is_stationary(point, jnp.sum(remaining)) | (~descent.converged & ~jnp.any(lower | upper))
    if model.level_bounds is not None:
        on_level = point.details.variance == model.level_bounds
        lower, upper = jnp.append(lower, on_level[0]), jnp.append(upper, on_level[1])
    return [
        _Finding(
            Cause.TOO_MANY_OPTIMA,
            jnp.logical_not(optimum.resolved),
            model.layout.basis & ~model.layout.started,
            model.size,
        ),
        *_why_unfinished(descent, unfinished, remaining, model.size),
        _among(Cause.LOWER_BOUND, lower & ~point.exact, model.size),
        _among(Cause.UPPER_BOUND, upper & ~point.exact, model.size),
    ]


def _why_unfinished(descent: Descent, unfinished: Array, remaining: Array, first: int) -> list[_Finding]:
    return [
        _Finding(Cause.OUT_OF_STEPS, unfinished & descent.exhausted, remaining, first),
        _Finding(Cause.AT_AN_EDGE, unfinished & descent.blocked, remaining, first),
        _Finding(Cause.STALLED, unfinished, remaining, first),
    ]


def _on_bounds(problem: Problem, optimum: Optimum) -> tuple[Array, Array]:
    """Which parameters are on their lower bound, and on their upper one. Zero is no bound for a variance."""
    model, point, box = problem.model, optimum.descent.point, optimum.space.box
    vanished = model.layout.variances & (model.low == 0)
    gaps = jnp.stack([jnp.where(vanished, jnp.inf, point.z - box.lower), box.upper - point.z])
    # Where the model is not finite on a bound, as for ρ = 1, a descent can only creep up to it.
    scale = 0 if point.curvature is None else diagonal(point.curvature)
    creeping = optimum.descent.blocked | (gaps**2 * scale < _BESIDE_BOUND_ERRORS**2)
    lower, upper = (box.lower < box.upper) & ((gaps <= 0) | ((gaps < _BESIDE_BOUND) & creeping & box.bounded))
    return lower, upper
