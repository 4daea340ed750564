"""`cost` and `tune`: a model's cost, and its optimum, as pure functions for `jit`, `grad` and `vmap`."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxev._api.fit import step_limit
from jaxev._io.data import Arrays
from jaxev._io.intake import prepare
from jaxev._io.origins import Origins
from jaxev._io.storable import storage
from jaxev._io.values import named_values
from jaxev._linalg.small import diagonal
from jaxev._model.binding import Purpose
from jaxev._model.bound import BoundModel
from jaxev._model.criterion import Criterion
from jaxev._model.term import Model
from jaxev._objective.cost import integrate_out
from jaxev._objective.job import Job
from jaxev._optimize.implicit import following
from jaxev._optimize.method import Method
from jaxev._runtime.compilation import compiled
from jaxev._runtime.lanes import TRACED
from jaxev._runtime.precision import as_dtype, in_precision, is_traced
from jaxev._runtime.progress import waiting
from jaxev._search.grid import survey
from jaxev._search.optimum import find_optimum
from jaxev._search.ordering import ordering
from jaxev._uncertainty.estimate import natural_optimum, status_of
from jaxev._uncertainty.status import Status


class Tuned(NamedTuple):
    params: dict[str, Any]
    cost: Any
    status: Any
    """A `Status`, or under a transformation its integer value."""
    theta: Any

    # A named tuple can have no other base.
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the result to a file that `jaxev.load` opens."""
        storage().save(self, Path(path))

    def __reduce__(self) -> tuple:
        return storage().reduce(self)


@waiting("computing a cost")
def cost(
    model: Model,
    params: dict[str, Any],
    x: Any,
    y: Any,
    *,
    yerr: Any = None,
    criterion: str = "restricted",
    dtype: Any = None,
) -> Any:
    """The cost that `fit` minimises, at `params`, for one data set; NaN if the data are invalid.

    "sigma" may be left out where its optimum has a closed form, and then stands there.

    Examples:
        >>> line = Model(terms.polynomial(1))
        >>> print(cost(line, {"sigma": 1}, [0, 1, 2, 3], [1, 3, 2, 5]).round(6))
        4.685743
    """

    def compute(dtype: np.dtype) -> Array:
        purpose = Purpose(Criterion.named(criterion), concentrate="sigma" not in params, dtype=dtype)
        bound, arrays, origins = _one_data_set(model, x, y, purpose, yerr=yerr, with_starts=False)
        values = named_values(bound.layout, params, "params")
        return compiled(_cost, as_dtype((bound, arrays, origins, values), dtype), _captured(bound))

    return in_precision(compute, (model, params, x, y, yerr), dtype)


@waiting("tuning")
def tune(
    model: Model,
    x: Any,
    y: Any,
    init: dict[str, Any] | None = None,
    *,
    yerr: Any = None,
    criterion: str = "restricted",
    max_steps: int | None = None,
    dtype: Any = None,
) -> Tuned:
    """One fit, as `fit` does it, differentiable in x, y, yerr and the model's fixed parameters.

    The derivatives come from the implicit function theorem, so they cost one linear solve however
    long the search took. A parameter on a bound has none.

    Examples:
        >>> x = np.linspace(0, 10, 50)
        >>> model = Model(terms.decays(lifetime=Free(0.1, 100, log=True)))
        >>> print(tune(model, x, 3 * np.exp(-x / 2)).params["lifetime"].round(6))
        2.0
    """

    def compute(dtype: np.dtype) -> Tuned:
        purpose = Purpose(Criterion.named(criterion), dtype=dtype)
        bound, arrays, origins = _one_data_set(model, x, y, purpose, yerr=yerr, init=init)
        steps = np.int32(step_limit(bound, Method(), max_steps))
        return compiled(_tune, as_dtype((bound, arrays, origins, steps), dtype), _captured(bound))

    tuned = in_precision(compute, (model, x, y, init, yerr), dtype)
    return tuned if is_traced(tuned.status) else tuned._replace(status=Status(int(tuned.status)))


def _captured(model: BoundModel) -> list:
    """What the methods of the user's own priors and likelihood have read."""
    return [method.traced for method in model.methods]


def _one_data_set(model: Model, x: Any, y: Any, purpose: Purpose, **options: Any) -> tuple[BoundModel, Arrays, dict]:
    """The model, the arrays, and the shifts of the terms' origins."""
    data = prepare(model, x, y, purpose, **options)
    if data.shape:
        raise ValueError(f"y must have shape (N,), not {(*data.shape, data.binding.rows)}: use jax.vmap, or fit")
    return data.binding.model, data.common._replace(y=data.batched.y[0]), data.origins.shifts


def _cost(model: BoundModel, arrays: Arrays, shifts: dict, params: dict[str, Any]) -> Array:
    problem, zeros = arrays.problem(model), jnp.zeros(model.layout.size, arrays.y.dtype)
    values = model.values(zeros) | model.stated_values(params)
    marginal = integrate_out(problem, values)
    value = marginal.cost - Origins(shifts).log_det(model, zeros + 1)
    limit = -jnp.inf if model.kind in ("area", "fake evidence") and not any(model.orthonormal) else jnp.nan
    singular = (marginal.solution.singular > 0) & (model.flat > 0 or any(model.g_blocks))
    return jnp.where(problem.valid, jnp.where(singular, limit, value), jnp.nan)


def _tune(model: BoundModel, arrays: Arrays, shifts: dict, max_steps: Array) -> Tuned:
    layout = model.layout
    problem = arrays.problem(model)
    frozen = lax.stop_gradient(problem)
    given = lax.stop_gradient(arrays.start)
    grids = survey(TRACED, frozen.model, frozen, frozen.model, given)
    optimum = find_optimum(Job.traced(frozen), given, grids, max_steps, Method())
    point, space = optimum.descent.point, optimum.space
    free = space.box.free(point.z, point.gradient)
    if point.curvature is not None:
        free &= diagonal(point.curvature) > 0
    natural = space.natural(following(problem, space, point.z, free))
    marginal = integrate_out(problem, model.values(natural))

    settled = natural_optimum(frozen, optimum)
    order = ordering(model, settled)
    entries = layout.reported(jnp.where(free, natural, settled))[order.entries]
    params = layout.unflatten(model.stated(entries))
    if model.concentrated:
        params["sigma"] = jnp.sqrt(marginal.variance)
    origins = Origins(shifts)
    theta = origins.translated(model, entries, marginal.solution.mean[order.columns][None])[0]
    numbers = params, marginal.cost - origins.log_det(model, entries), theta
    params, value, theta = jax.tree.map(lambda leaf: jnp.where(problem.valid, leaf, jnp.nan), numbers)
    return Tuned(params, value, status_of(frozen, optimum), theta)
