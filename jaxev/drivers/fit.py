"""`fit`."""

import warnings
from contextlib import nullcontext
from typing import Any

import jax
import numpy as np
import optax
from tqdm import tqdm

from jaxev.drivers.data import DENSE_COPIES, Arrays, Data, prepare
from jaxev.drivers.result import Fit
from jaxev.drivers.streaming import reduce, streams
from jaxev.inference.estimate import Estimate, estimate
from jaxev.inference.families import families
from jaxev.inference.grid import Grid, survey
from jaxev.inference.optimum import Method, locate, refine
from jaxev.inference.point import has_curvature
from jaxev.inference.pool import AXIS
from jaxev.inference.starts import neutral
from jaxev.inference.status import Status
from jaxev.model.bound import BoundModel
from jaxev.model.layout import Role
from jaxev.model.problem import Problem
from jaxev.model.term import Model, whole
from jaxev.noise import Dense
from jaxev.runtime.batches import Job, chunk_size, progress_bar
from jaxev.runtime.precision import as_dtype, is_traced


class FitWarning(UserWarning):
    """Some fits of a call are not `ok`."""


def fit(
    model: Model,
    x: Any,
    y: Any,
    *,
    yerr: Any = None,
    init: dict[str, Any] | None = None,
    criterion: str = "integrated",
    optimizer: optax.GradientTransformation | None = None,
    max_steps: int | None = None,
    batched_x: bool = False,
    shared: bool | str | list[str] | tuple[str, ...] = False,
) -> Fit:
    """Tune a model's free parameters on one data set or on many, with θ integrated out.

    Parameters without a start are searched for globally within their bounds; the others are tuned locally.

    Args:
        x: Any array, pytree or table. It is common to all data sets unless `batched_x`.
        y: Of shape (N,), or (..., N) for many data sets. NaN is a missing point.
        yerr: Error bars, which broadcast against y. The noise model says how they are used.
        init: Starts by name, each optionally with y's batch axes in front.
        criterion: "integrated" minimises −log S (Eq. 44), −log Z (Eq. 60) or a fake evidence, as the
            priors imply. "profile" maximises over the flat coefficients instead: least squares.
        optimizer: Any optax optimiser, in place of the damped Newton method.
        max_steps: The most steps of the local optimiser: 500 by default, or 5000 with `optimizer`.
        batched_x: Whether each array of x has y's batch axes in front.
        shared: The names of parameters common to all data sets; True for the basis parameters.

    Warns:
        FitWarning: Once a call, with counts, if any fit is not `ok`.

    Example:
        >>> x = np.linspace(0, 10, 50)
        >>> model = Model(terms.decays(lifetime=Free(0.1, 100, log=True)))
        >>> print(fit(model, x, 3 * np.exp(-x / 2)).params["lifetime"].round(6))
        2.0
    """
    options = {"init": init, "criterion": criterion, "optimizer": optimizer, "max_steps": max_steps}
    result = fit_quietly(model, x, y, yerr=yerr, batched_x=batched_x, shared=shared, **options)
    warn_of_failures(result.counts)
    return result


def fit_quietly(
    model: Model,
    x: Any,
    y: Any,
    *,
    optimizer: optax.GradientTransformation | None = None,
    max_steps: int | None = None,
    shared: Any = False,
    progress: tqdm | None = None,
    lone: bool = True,
    **options: Any,
) -> Fit:
    """`fit` without its warning. Unless `lone`, a single data set runs, and rounds, as it would in a batch."""
    if is_traced((model, x, y, options)):
        raise TypeError("fit needs concrete arrays: under jit, grad or vmap use jaxev.tune or jaxev.cost")
    if optimizer is not None and not isinstance(optimizer, optax.GradientTransformation):
        raise TypeError(f"optimizer must be an optax optimiser, such as optax.adam(0.01), not {optimizer!r}")
    names = () if isinstance(shared, bool) else (shared,) if isinstance(shared, str) else tuple(shared)
    with jax.enable_x64(True):
        data = prepare(model, x, y, concentrate="sigma" not in names, **options)
        data = data._replace(common=_widen(data.common), batched=_widen(data.batched))
        method = Method(optimizer, _shared(data.binding.model, names, shared is True))
        steps = step_limit(data.binding.model, method, max_steps)
        with progress_bar(data.total, "fits") if progress is None else nullcontext(progress) as bar:
            return Fit(data, _run(data, method, steps, bar, data.total if lone else max(data.total, 2)))


def _widen(arrays: Arrays) -> Arrays:
    return jax.tree.map(lambda leaf: leaf if leaf.dtype == np.float64 else leaf.astype(np.float64), arrays)


def step_limit(model: BoundModel, method: Method, max_steps: int | None) -> int:
    if max_steps is None:
        return 500 if method.optimizer is None and has_curvature(model) else 5000
    if whole(max_steps, "max_steps") < 0:
        raise ValueError(f"max_steps must not be negative, but is {max_steps}")
    return int(max_steps)


def _shared(model: BoundModel, names: tuple[str, ...], basis: bool) -> tuple[str, ...]:
    free = [parameter.name for parameter in model.layout.parameters]
    if unknown := set(names) - set(free):
        raise ValueError(
            f"shared names {sorted(unknown)}, but the free parameters are {free + ['sigma'] * model.concentrated}"
        )
    names = tuple(p.name for p in model.layout.parameters if p.name in names or (basis and p.role is Role.BASIS))
    if names and len(names) < len(free) and not has_curvature(model):
        raise ValueError("with this many parameters, shared must name all of them except a white noise's sigma")
    return names


def _run(data: Data, method: Method, max_steps: int, progress: tqdm, total: int) -> Estimate:
    """The stages are separate programs, so that they compile side by side."""
    model, rows, common, batched = data.binding.model, data.binding.rows, data.common, data.batched
    # Data sets without gaps can share a factorisation, if their columns are the same.
    same_columns = method.shared or (total > 1 and not model.layout.basis.any() and model.size > 8)
    static = method, bool(same_columns) and not np.isnan(batched.y).any()
    chunk = (max(data.total, 1), AXIS) if method.shared else (chunk_size(total, rows, _elements(model, rows)), AXIS)
    steps = np.int32(max_steps)
    if streams(data):
        arguments = (model, common.start, steps), (reduce(data, batched.y.dtype), batched.start)
        return Job(_refine_reduced, *arguments, method, *chunk).run(*arguments, progress)
    if not families(model):
        arguments = (model, common, (), steps), (batched, None)
        return Job(_refine, *arguments, static, *chunk).run(*arguments, progress)

    if common.inputs is None:
        survey_arguments = (model, common), batched
    else:
        start = common.start if common.start is not None else np.nanmedian(batched.start, axis=0)
        survey_arguments = (model, common._replace(start=start)), None
    surveying = Job(_survey, *survey_arguments, rows, *(chunk if common.inputs is None else ()))

    def placed(grids: Any, start: Any = None) -> tuple[tuple, tuple]:
        """The arguments of a stage. Grids are common if x is."""
        own, mine = (grids, None) if common.inputs is None else (None, jax.tree.map(lambda leaf: leaf[0], grids))
        members = batched if start is None else batched._replace(start=start)
        return (model, common if start is None else common._replace(start=None), mine, steps), (members, own)

    searched = chunk if method.shared or model.size + model.slope_count < 6 else (min(chunk[0], 8), AXIS)
    locating = Job(_locate, *placed(surveying.blank()), static, *searched)
    grids = surveying.run(*survey_arguments)
    # Smooth models need not wait for the code that probes kinks to compile.
    known = tuple(grid if grid.rough.any() else grid._replace(rough=None) for grid in grids)
    refining = Job(_refine, *placed(known, locating.blank()), static, *chunk)
    starts = locating.run(*placed(grids), progress, share=0.5)
    return refining.run(*placed(known, starts), progress, share=0.5)


def _elements(model: BoundModel, rows: int) -> int:
    width = model.size + min(model.slope_count, 4 * model.size + 64) + 1
    return (rows + width) * width + isinstance(model.noise, Dense) * DENSE_COPIES * rows**2


def _survey(common: tuple, member: Arrays | None, rows: int) -> tuple[Grid, ...]:
    model, arrays = common
    inputs, _, _, start = arrays if member is None else arrays.merge(member)
    return survey(model, inputs, neutral(model, start), jax.numpy.zeros(rows, start.dtype))


def _unpack(common: tuple, member: tuple, complete: bool) -> tuple[Problem, jax.Array, tuple[Grid, ...]]:
    (model, arrays, grids, _), (own, own_grids) = common, member
    inputs, y, yerr, start = arrays.merge(own)
    return Problem.of(as_dtype(model, y.dtype), inputs, y, yerr, complete), start, own_grids or grids


def _locate(common: tuple, member: tuple, static: tuple[Method, bool]) -> jax.Array:
    problem, start, grids = _unpack(common, member, static[1])
    return locate(problem, neutral(problem.model, start), grids, static[0])


def _refine(common: tuple, member: tuple, static: tuple[Method, bool]) -> Estimate:
    problem, start, grids = _unpack(common, member, static[1])
    start = start if grids else neutral(problem.model, start)
    return estimate(problem, refine(problem, start, grids, common[-1], static[0]), static[0])


def _refine_reduced(common: tuple, member: tuple, method: Method) -> Estimate:
    (model, start, max_steps), (reduced, own_start) = common, member
    problem = Problem.of_reduced(as_dtype(model, reduced.vectors.dtype), reduced)
    start = neutral(problem.model, own_start if start is None else start)
    return estimate(problem, refine(problem, start, (), max_steps, method), method)


def warn_of_failures(counts: dict[Status, int]) -> None:
    failures = {status: count for status, count in counts.items() if count and not status.ok}
    if failures:
        lines = [f"{count} {status.name}: {status.message}" for status, count in failures.items()]
        headline = f"{sum(failures.values())} of {sum(counts.values())} fits are not ok."
        warnings.warn("\n".join([headline, *lines]), FitWarning, stacklevel=3)
