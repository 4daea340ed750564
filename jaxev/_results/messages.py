"""What went wrong in a fit, in words that name the parameter or the column, and the next step."""

import warnings
from collections import Counter
from collections.abc import Mapping

import numpy as np

from jaxev._io.data import Data
from jaxev._model.bound import BoundModel
from jaxev._model.layout import Parameter, Role
from jaxev._uncertainty.estimate import Estimate
from jaxev._uncertainty.status import Cause, Status

_MOST_LINES = 6

_WEAK = 4.0
"""A component whose coefficients are all within this many standard errors of zero may be noise."""

_VAGUE = 0.5
"""A parameter is hardly determined if its standard error is this share of its value and of its range."""


class FitWarning(UserWarning):
    """Some fits of a call are not `ok`."""


_MESSAGES = {
    Cause.DEPENDENT_COLUMN: (
        "The column {name} is a combination of the others, so θ is not determined. Remove what is there twice, such as "
        "a constant or a component; or give the term a Gaussian prior."
    ),
    Cause.VANISHED_COLUMN: (
        "The column {name} is zero at every point, or underflows: it is too small for the range of a float. Measure x "
        "from an origin near the data, rescale the function, or keep its parameters where it meets the data."
    ),
    Cause.HUGE_COLUMN: (
        "The column {name} overflows: it is infinite at a point, or its square is beyond the range of a float. Measure "
        "x from an origin near the data, rescale the function, or leave out a point at which it has a pole."
    ),
    Cause.MERGED: (
        "Components have merged along {name}, so the data do not tell them apart. Use fewer components, or bounds "
        "that separate them."
    ),
    Cause.POLE: (
        'The fit ran along {name} into a pole of S, where columns merge or vanish. Use the criterion "restricted", '
        "fewer components, or bounds that separate them."
    ),
    Cause.NO_EFFECT: (
        "The parameter {name} has no effect near this value, so it has no error bar. If θ absorbs it, as it does an "
        "amplitude inside a function, remove it; if it is the position of a hard step, smooth that; and if it "
        "started where the function is symmetric, such as at 0, start elsewhere."
    ),
    Cause.ERROR_OVERFLOW: (
        "The variance of {name} is beyond the range of a float. Measure x from an origin near the data, or rescale "
        "the function or y."
    ),
    Cause.CONFOUNDED: "The parameter {name} has no effect that other parameters cannot undo. Fix one of them.",
    Cause.AMPLITUDE_OVERFLOW: (
        "The amplitude {name} overflows at the term's origin, since the lifetime is so short beside the distance to "
        "the data. Pass origin=, with the first x."
    ),
    Cause.OUT_OF_STEPS: (
        "The steps ran out while {name} was still moving. Raise max_steps or give a closer start; with an optax "
        "optimiser, choose a learning rate that gets there and then decays."
    ),
    Cause.COLUMN_NOT_FINITE: (
        "The column {name} is NaN at a point. Keep its parameters where the function is defined, or set y to NaN "
        "there; if it is a ratio of values that overflow, rewrite it."
    ),
    Cause.COST_NOT_FINITE: (
        "The cost is not finite at the start, though the columns are. Check that the noise's or the prior's function "
        "gives positive standard deviations, or a positive definite covariance, there."
    ),
    Cause.SLOPE_NOT_FINITE: (
        "The model is finite, but its derivative in {name} is not. Check any custom derivative, and any "
        "matrix decomposition whose values are repeated."
    ),
    Cause.AT_AN_EDGE: (
        "The cost was still falling along {name} where the model or its derivative stops being finite. Bound the "
        "parameter to where both are defined, or rewrite the function so that they are."
    ),
    Cause.STALLED: (
        "No step lowers the cost, although its slope in {name} is not zero. The function may jump there, or its "
        "derivative may not be that of its value."
    ),
    Cause.TOO_MANY_OPTIMA: "{name} has too many optima for the search: narrow the bounds, or give a start.",
    Cause.TOO_FEW_POINTS: "Fewer points are present than the {fewest} that the model needs.",
    Cause.Y_INFINITE: "y is infinite at a point. Set it to NaN there to leave the point out.",
    Cause.X_NOT_FINITE: "x is missing or infinite at a point that has a y. Set y to NaN there to leave the point out.",
    Cause.YERR_NOT_POSITIVE: "yerr is zero, negative or NaN at a point. Set y to NaN there to leave the point out.",
}

_CALLER = 4
"""The depth of the user's call in the stack: above `warn_of_failures`, the verb, and its wrapper `waiting`."""


def warn_of_failures(failures: Mapping[str, int], total: int, what: str = "fits", note: str = "") -> None:
    """`failures` counts the data sets that have each message."""
    if failures:
        headline = f"{sum(failures.values())} of {total} {what} are not ok.{note}"
        warnings.warn("\n".join([headline, *summary(failures)]), FitWarning, stacklevel=_CALLER)


def summary(failures: Mapping[str, int]) -> list[str]:
    """A line for each of the commonest messages."""
    ranked = Counter(failures).most_common()
    lines = [f"{count} {message}" for message, count in ranked[:_MOST_LINES]]
    rest = sum(count for _, count in ranked[_MOST_LINES:])
    return [*lines, f"{rest} others, for which see each result's message."] if rest else lines


def data_message(model: BoundModel, cause: Cause) -> str:
    if cause is Cause.Y_IMPOSSIBLE:
        return f"y has a value that the likelihood does not allow: {model.noise.requirement}."
    return _MESSAGES[cause].format(fewest=model.fewest_points)


def fit_failures(data: Data, estimate: Estimate) -> Counter[str]:
    """How many data sets have each message, among those that are not `ok`."""
    failed = np.flatnonzero(estimate.status > Status.EXACT_FIT)
    if not failed.size:
        return Counter()
    if estimate.cause is None:
        return Counter(f"{Status(s).name}: {Status(s).message}" for s in estimate.status[failed].tolist())
    model, counts = data.binding.model, Counter[str]()
    culprits = np.where(estimate.status[failed] == Status.INVALID_DATA, 0, estimate.culprit[failed])
    kinds = np.column_stack([estimate.cause[failed], culprits, _is_weak(model, estimate, failed)])
    for (cause, culprit, weak), count in zip(*np.unique(kinds, axis=0, return_counts=True), strict=True):
        counts[f"{Cause(cause).status.name}: {_message(data, Cause(cause), culprit, weak)}"] += int(count)
    return counts


def _message(data: Data, cause: Cause, culprit: int, weak: bool) -> str:
    model = data.binding.model
    if cause.status is Status.INVALID_DATA:
        return data_message(model, cause)
    if cause is Cause.NO_MODE:
        return model.noise.no_mode_advice
    columns = [f"theta[{i}] (term {label!r})" for i, label in enumerate(data.column_labels)]
    labels = [repr(label) for parameter in model.layout.parameters for label in parameter.labels]
    name = [*columns, *labels, "'sigma'"][culprit]
    if cause is Cause.NO_EFFECT and weak:
        return f"The parameter {name} has no effect, since its component is absent. Drop that, or fix the parameter."
    if cause.status is not Status.AT_BOUND:
        return _MESSAGES[cause].format(name=name)
    side = "lower" if cause is Cause.LOWER_BOUND else "upper"
    return f"The parameter {name} ended on its {side} bound. {_bound_advice(model, culprit - model.size, side, weak)}"


def _parameter_at(model: BoundModel, entry: int) -> Parameter | None:
    return next((p for p in model.layout.parameters if entry < model.layout.slices[p.name].stop), None)


def _bound_advice(model: BoundModel, entry: int, side: str, weak: bool) -> str:
    parameter = _parameter_at(model, entry)
    if parameter is not None and not parameter.terms:
        bound = (model.low if side == "lower" else model.high)[entry]
        if advice := model.noise.bound_advice(parameter.name, bound):
            return advice
    if weak:
        return (
            "The data hardly determine it, so wider bounds would only let it drift further. Its part of the model may "
            "be absent: ask compare, or fix the parameter."
        )
    return "The data favour a value beyond it: widen that bound if such values are possible, or else fix the parameter."


def _is_weak(model: BoundModel, estimate: Estimate, failed: np.ndarray) -> np.ndarray:
    """For a parameter without effect, whether its component may be noise; for one on a bound, also if it is vague."""
    weak = np.zeros(len(failed), bool)
    on_bound = estimate.status[failed] == Status.AT_BOUND
    entries = np.where(
        on_bound | (estimate.cause[failed] == Cause.NO_EFFECT), estimate.culprit[failed] - model.size, -1
    )
    for entry in np.unique(entries[entries >= 0]):
        parameter, chosen = _parameter_at(model, entry), failed[entries == entry]
        if parameter is None or parameter.role is Role.SCALE or not estimate.params_cov.shape[1]:
            continue
        value, span = np.abs(estimate.params[chosen, entry]), model.high[entry] - model.low[entry]
        scale = value if parameter.log else np.minimum(np.where(value > 0, value, span), span)
        vague = on_bound[entries == entry] & ~(
            np.abs(estimate.params_cov[chosen, entry, entry]) ** 0.5 < _VAGUE * scale
        )
        if parameter.role is Role.BASIS and (columns := _own_columns(model, parameter, entry)).size:
            errors = np.linalg.norm(estimate.root[chosen][:, columns], axis=-1)
            vague |= np.all(np.abs(estimate.theta[chosen][:, columns]) <= _WEAK * errors, axis=-1)
        weak[entries == entry] = vague
    return weak


def _own_columns(model: BoundModel, parameter: Parameter, entry: int) -> np.ndarray:
    """Those that an entry of the parameter moves."""
    component = (entry - model.layout.slices[parameter.name].start) * (parameter.components or 0) // parameter.size
    columns = [model.offsets[term] + np.arange(model.blocks[term].size) for term in parameter.terms]
    return np.concatenate([own.reshape(parameter.components or 1, -1)[component] for own in columns])
