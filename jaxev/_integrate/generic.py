"""The same integration for any log likelihood, about which nothing else is known."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.random import Generator

from jaxev._integrate.axes import Axes
from jaxev._integrate.importance import Budget, learn
from jaxev._integrate.kernel import Kernel, Request, run_tasks
from jaxev._integrate.modes import Modes, first_proposal
from jaxev._integrate.outcome import Outcome, conclude, integral_of
from jaxev._integrate.target import Integral, Task, Values
from jaxev._model.term import Term
from jaxev._objective.point import Point
from jaxev._objective.routes import Function
from jaxev._objective.space import Box
from jaxev._optimize.descent import Rules, descend
from jaxev._runtime.batches import map_batch
from jaxev._runtime.lanes import TRACED
from jaxev._search.grid import lattice
from jaxev._uncertainty.status import Cause

_TRIALS, _DESCENTS, _CHUNK = 8192, 32, 64
_TOLERANCE, _STEPS = 1e-2, 200
_UNBOUNDED_RANGE = 4.0
"""Of the trials around the start, along an axis without bounds."""


def integrate_function(
    function: Term, axes: Axes, start: np.ndarray, rng: Generator, budget: Budget
) -> tuple[Outcome, np.ndarray]:
    """As `marginalise`, for a batch of one. The term's function is the log likelihood, and `start` is on the axes."""
    kernel = Kernel(_at_point, _CHUNK)

    def target(points: np.ndarray) -> Task[Values]:
        (log_value,) = yield Request(kernel, points)
        return Values(log_value, np.zeros(len(log_value), bool), np.zeros(len(log_value), np.uint32))

    def task(_: int) -> Task[tuple[Integral, bool]]:
        trials = _trials(axes, start)
        values = (yield from target(trials.T)).log_value
        # Newton's method from the start, and from the best of the trials in each stretch of the bounds.
        best = np.argmax(values.reshape(_DESCENTS, -1), axis=1) + np.arange(0, _TRIALS, _TRIALS // _DESCENTS)
        found = map_batch(_descents, (function, axes, np.concatenate([start[None], trials[best]])), None, None)
        order = np.argsort(-found.log_heights[0])
        modes = Modes(*(array[0, order] for array in found))
        if not np.isfinite(modes.positions[0]).all():
            return Integral.failed(len(start), budget.kept), False
        proposal = yield from learn(target, first_proposal(axes, modes), rng)
        return (yield from integral_of(target, proposal, rng, budget))

    integral, tempered = run_tasks(task, (Integral.failed(len(start), budget.kept), False), (function, axes), None, 1)
    return conclude(integral, axes, np.array([Cause.REGULAR])), np.asarray(tempered)


def _trials(axes: Axes, start: np.ndarray) -> np.ndarray:
    units, span = lattice(np.arange(_TRIALS, dtype=float), _TRIALS, len(start)), axes.high - axes.low
    around = np.clip(start + _UNBOUNDED_RANGE * (units - 0.5), axes.low, axes.high)
    return np.where(np.isfinite(span), axes.low + units * span, around)


def _log_integrand(function: Term, axes: Axes, position: Array) -> Array:
    log_likelihood = function.fn(**function.resolve(axes.layout.unflatten(axes.natural(position))))
    value = jnp.reshape(log_likelihood, ()) + axes.log_prior(position)
    return jnp.where(axes.holds(position) & (value < jnp.inf), value, -jnp.inf)


def _at_point(common: tuple[Term, Axes], _: tuple) -> Callable[[Array], Array]:
    return lambda position: _log_integrand(*common, position)[None]


def _descents(common: tuple[Term, Axes, Array], *_: None) -> Modes:
    function, axes, starts = common
    size, span = starts.shape[1], axes.high - axes.low
    bounded = jnp.isfinite(span)
    unit = jnp.where(bounded, span, 1 + jnp.abs(starts[0]))

    def cost(z: Array) -> Array:
        held = lax.stop_gradient(z)
        return -_log_integrand(function, axes, jnp.clip(held * unit, axes.low, axes.high) + (z - held) * unit)

    def evaluate(z: Array) -> Point:
        value, gradient = jax.value_and_grad(cost)(z)
        hessian = jax.hessian(cost)(z)
        scale = jnp.sqrt(jnp.abs(jnp.diag(hessian)) + 1e-12)
        strengths, directions = jnp.linalg.eigh(hessian / scale / scale[:, None])
        directions *= scale[:, None]
        curvature = directions * (jnp.abs(strengths) + 1e-12) @ directions.T + 1e-12 * jnp.eye(size)
        zero = jnp.zeros_like(value)
        return Point(z, value, gradient, curvature, zero, 0 * gradient, zero, jnp.array(False), None)

    box = Box(axes.low / unit, axes.high / unit, ~bounded & axes.layout.logs, bounded)
    rules = Rules(coarse=True)
    points = lax.map(
        lambda z: descend(Function(evaluate), z, box, _TOLERANCE, _STEPS, rules, TRACED.everywhere).point, starts / unit
    )
    return Modes(points.z * unit, -points.value, points.curvature / unit / unit[:, None])
