"""`log_density`: a model's posterior in the form that BlackJAX and NumPyro take."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxev._api.evidence import Integration
from jaxev._batch.stages import for_each
from jaxev._integrate.axes import Axes
from jaxev._integrate.integrand import evaluate
from jaxev._integrate.marginalise import Posteriors
from jaxev._integrate.poles import COLLAPSE
from jaxev._integrate.student import TINY
from jaxev._io.data import Arrays, Data
from jaxev._io.storable import Storable
from jaxev._model.problem import Problem
from jaxev._model.term import Model
from jaxev._runtime.compilation import compiled
from jaxev._runtime.precision import as_dtype, concretely, in_precision
from jaxev._runtime.progress import waiting

_INSIDE = 1e-6


class LogDensity(Storable):
    """The unnormalised log posterior of the free parameters, as a function of one unconstrained vector.

    θ is integrated out, and so is a σ that has the prior 1/σ and a closed form. For counts that is by the
    Laplace approximation. Any poles of S are cut out as in `evidence`.

    Attributes:
        initial: The vector at the mode.
    """

    def __init__(self, data: Data, initial: np.ndarray, typical: np.ndarray, volume: np.ndarray):
        self.initial, self._data, self._typical, self._volume = initial, data, typical, volume

    def _call(self, fn: Any, position: Any, data: Data) -> Any:
        arrays = data.common._replace(y=data.batched.y[0], start=None)
        arguments = data.binding.model.replace(order=1), arrays, self._typical, self._volume
        return in_precision(lambda dtype: compiled(fn, as_dtype((position, *arguments), dtype)), position, None)

    def _tuned_mode(self) -> np.ndarray:
        return self._call(_natural, self.initial, self._data)

    def __call__(self, position: Any) -> Any:
        with concretely():
            data = self._data.runnable(with_arrays=False)
        return self._call(_log_density, position, data)

    def params(self, position: Any) -> dict[str, Any]:
        """The parameters by name, at one vector or at an array of them."""
        return self._call(_params, position, self._data)


@waiting("preparing a density")
def log_density(model: Model, x: Any, y: Any, *, yerr: Any = None, criterion: str = "restricted") -> LogDensity:
    """The log posterior of the free parameters, under `evidence`'s priors, for another library's sampler.

    For BlackJAX it is the `logdensity_fn`; for NumPyro its negative is the `potential_fn`.
    """
    integration = Integration(model, x, y, criterion, yerr=yerr)
    data = integration.data
    if data.shape:
        raise ValueError("log_density is for one data set, so y must have shape (N,)")
    with concretely(), np.errstate(all="ignore"):
        batch = Posteriors(data)
        mode, typical, volume = batch.modes(0)[0].positions[0], batch.widths[0], np.zeros(())
        if integration.model.has_poles:
            volume = for_each(_log_det, data, batch.axes.natural(mode), None)[0]
        return LogDensity(data.kept().runnable(with_arrays=True), _unconstrained(batch.axes, mode), typical, volume)


def _constrain(axes: Axes, free: Array) -> Array:
    above, below = jnp.isfinite(axes.low), jnp.isfinite(axes.high)
    low, high = jnp.where(above, axes.low, 0), jnp.where(below, axes.high, 0)
    one_sided = jnp.exp(jnp.where(above ^ below, free, 0))
    return jnp.select(
        [above & below, above, below],
        [low + (high - low) * jax.nn.sigmoid(free), low + one_sided, high - one_sided],
        free,
    )


def _unconstrained(axes: Axes, position: np.ndarray) -> np.ndarray:
    """The inverse of `_constrain`. A position on a bound is moved just inside."""
    gaps = position - axes.low, axes.high - position
    logs = [np.log(np.maximum(gap, _INSIDE * np.abs(position) + TINY)) for gap in gaps]
    above, below = np.isfinite(axes.low), np.isfinite(axes.high)
    return np.select([above & below, above, below], [logs[0] - logs[1], *logs], position)


def _log_det(problem: Problem, _: Arrays, natural: Array, __: None) -> Array:
    return evaluate(problem, natural, None).marginal.solution.log_det


def _log_density(free: Array, model: Any, arrays: Arrays, typical: Array, volume: Array) -> Array:
    axes = Axes(model.layout, model.low, model.high, typical)
    position, slopes = jax.jvp(lambda free: _constrain(axes, free), (free,), (jnp.ones_like(free),))
    found = evaluate(arrays.problem(model), axes.natural(position), None)
    value, solution = found.log_value + axes.log_prior(position), found.marginal.solution
    cut = model.has_poles & (solution.log_det < volume - COLLAPSE)
    usable = axes.holds(position) & (solution.singular == 0) & jnp.isfinite(value) & ~cut
    return jnp.where(usable, value + jnp.sum(jnp.log(jnp.abs(slopes))), -jnp.inf)


def _natural(free: Array, model: Any, _: Arrays, typical: Array, __: Array) -> Array:
    axes = Axes(model.layout, model.low, model.high, typical)
    return axes.natural(_constrain(axes, free))


def _params(free: Array, model: Any, *rest: Any) -> dict[str, Any]:
    natural = _natural(free, model, *rest)
    reported = jnp.vectorize(model.layout.reported, signature="(k)->(k)")(natural)
    return model.layout.unflatten(model.stated(reported))
