"""`cost` and `tune`: a model's cost, and its optimum, as pure functions for `jit`, `grad` and `vmap`."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxev.drivers.data import Arrays
from jaxev.drivers.fit import step_limit
from jaxev.drivers.intake import prepare
from jaxev.drivers.values import named_values
from jaxev.inference.estimate import natural_optimum, status_of
from jaxev.inference.implicit import following
from jaxev.inference.method import Method
from jaxev.inference.optimum import find_optimum
from jaxev.inference.ordering import ordering
from jaxev.inference.status import Status
from jaxev.kernels.small import diagonal
from jaxev.model.bound import BoundModel
from jaxev.model.cost import integrate_out
from jaxev.model.term import Model
from jaxev.runtime.compilation import compiled
from jaxev.runtime.precision import as_dtype, in_precision, is_traced


class Tuned(NamedTuple):
    params: dict[str, Any]
    cost: Any
    status: Any
    """A `Status`, or under a transformation its integer value."""
    theta: Any


def cost(
    model: Model,
    params: dict[str, Any],
    x: Any,
    y: Any,
    *,
    yerr: Any = None,
    criterion: str = "integrated",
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
        options = {"criterion": criterion, "concentrate": "sigma" not in params, "with_starts": False}
        bound, arrays = _one_data_set(model, x, y, yerr=yerr, **options)
        arguments = as_dtype((bound, arrays, named_values(bound.layout, params, "params")), dtype)
        return compiled(_cost, arguments)

    return in_precision(compute, (model, params, x, y, yerr), dtype)


def tune(
    model: Model,
    x: Any,
    y: Any,
    init: dict[str, Any] | None = None,
    *,
    yerr: Any = None,
    criterion: str = "integrated",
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
        bound, arrays = _one_data_set(model, x, y, yerr=yerr, init=init, criterion=criterion)
        steps = np.int32(step_limit(bound, Method(), max_steps))
        return compiled(_tune, as_dtype((bound, arrays, steps), dtype))

    tuned = in_precision(compute, (model, x, y, init, yerr), dtype)
    return tuned if is_traced(tuned.status) else tuned._replace(status=Status(int(tuned.status)))


def _one_data_set(model: Model, x: Any, y: Any, **options: Any) -> tuple[BoundModel, Arrays]:
    data = prepare(model, x, y, **options)
    if data.shape:
        raise ValueError(f"y must have shape (N,), not {(*data.shape, data.binding.rows)}: use jax.vmap, or fit")
    return data.binding.model, data.common._replace(y=data.batched.y[0])


def _cost(model: BoundModel, arrays: Arrays, params: dict[str, Any]) -> Array:
    problem = arrays.problem(model)
    values = model.values(jnp.zeros(model.layout.size, arrays.y.dtype)) | model.layout.squared(params)
    marginal = integrate_out(problem, values)
    limit = -jnp.inf if model.kind in ("area", "fake evidence") else jnp.nan
    singular = (marginal.solution.singular > 0) & (model.flat > 0 or any(model.g_blocks))
    return jnp.where(problem.valid, jnp.where(singular, limit, marginal.cost), jnp.nan)


def _tune(model: BoundModel, arrays: Arrays, max_steps: Array) -> Tuned:
    layout = model.layout
    problem = arrays.problem(model)
    frozen = lax.stop_gradient(problem)
    optimum = find_optimum(frozen, lax.stop_gradient(arrays.start), max_steps, Method())
    point, space = optimum.descent.point, optimum.space
    free = space.box.free(point.z, point.gradient)
    if point.curvature is not None:
        free &= diagonal(point.curvature) > 0
    natural = space.natural(following(problem, space, point.z, free))
    marginal = integrate_out(problem, model.values(natural))

    settled = natural_optimum(frozen, optimum)
    order = ordering(model, settled)
    params = layout.unflatten(layout.reported(jnp.where(free, natural, settled))[order.entries])
    if model.concentrated:
        params["sigma"] = jnp.sqrt(marginal.variance)
    numbers = params, marginal.cost, marginal.solution.mean[order.columns]
    params, value, theta = jax.tree.map(lambda leaf: jnp.where(problem.valid, leaf, jnp.nan), numbers)
    return Tuned(params, value, status_of(frozen, optimum), theta)
