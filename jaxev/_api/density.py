"""`log_density`: a model's posterior in the form that BlackJAX and NumPyro take."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxev._api.evidence import Integration
from jaxev._batch.optima import find_optima
from jaxev._batch.stages import Stage
from jaxev._integrate.axes import Axes
from jaxev._integrate.integrand import axes_of, evaluate, log_posterior
from jaxev._integrate.marginalise import find_modes
from jaxev._io.borrowed import copied
from jaxev._io.data import Arrays
from jaxev._model.functions import require_same_methods, restored
from jaxev._model.problem import Problem
from jaxev._model.term import Model
from jaxev._runtime.compilation import compiled
from jaxev._runtime.precision import as_dtype, in_precision
from jaxev._runtime.progress import waiting
from jaxev._search.starts import neutral


class LogDensity:
    """The unnormalised log posterior of the free parameters, as a function of one unconstrained vector.

    θ is integrated out, and so is a σ that has the prior 1/σ and a closed form. For counts that is by the
    Laplace approximation. Any poles of S are cut out as in `evidence`.

    Attributes:
        initial: The vector at the mode.
    """

    def __init__(self, integration: Integration):
        if integration.data.shape:
            raise ValueError("log_density is for one data set, so y must have shape (N,)")
        with jax.enable_x64(True):
            found = find_optima(integration.data) if integration.model.layout.size else (None, ())
            data = integration.data.with_own(state=found[0], grids=found[1])
            typical, self.initial, volume = (part[0] for part in Stage(_mode, data, None, None).run(data))
        arrays = integration.data.common._replace(y=data.batched.y[0])
        self._arguments = jax.tree.map(copied, (integration.model.replace(order=1), arrays, typical, volume))

    def __setstate__(self, state: dict[str, Any]) -> None:
        model, *rest = state["_arguments"]
        with jax.enable_x64(True):
            vars(self).update(state, _arguments=(restored(model), *rest))

    def _call(self, fn: Any, position: Any) -> Any:
        def compute(dtype: Any) -> Any:
            require_same_methods(self._arguments[0])
            return compiled(fn, as_dtype((position, *self._arguments), dtype))

        return in_precision(compute, position, None)

    def __call__(self, position: Any) -> Any:
        return self._call(_log_density, position)

    def params(self, position: Any) -> dict[str, Any]:
        """The parameters by name, at one vector or at an array of them."""
        return self._call(_params, position)


@waiting("preparing a density")
def log_density(model: Model, x: Any, y: Any, *, yerr: Any = None, criterion: str = "restricted") -> LogDensity:
    """The log posterior of the free parameters, under `evidence`'s priors, for another library's sampler.

    For BlackJAX it is the `logdensity_fn`; for NumPyro its negative is the `potential_fn`.
    """
    return LogDensity(Integration(model, x, y, criterion, yerr=yerr))


def _constrain(axes: Axes, free: Array) -> Array:
    above, below = jnp.isfinite(axes.low), jnp.isfinite(axes.high)
    low, high = jnp.where(above, axes.low, 0), jnp.where(below, axes.high, 0)
    one_sided = jnp.exp(jnp.where(above ^ below, free, 0))
    return jnp.select(
        [above & below, above, below],
        [low + (high - low) * jax.nn.sigmoid(free), low + one_sided, high - one_sided],
        free,
    )


def _mode(problem: Problem, arrays: Arrays, *_: None) -> tuple[Array, Array, Array]:
    axes = axes_of(problem, neutral(problem.model, arrays.start))
    mode = find_modes(problem, arrays.start, arrays.state, arrays.grids or ()).mode
    gaps = [
        jnp.where(jnp.isfinite(gap), jnp.log(jnp.maximum(gap, 1e-6 * jnp.abs(mode) + 1e-300)), 0)
        for gap in (mode - axes.low, axes.high - mode)
    ]
    above, below = jnp.isfinite(axes.low), jnp.isfinite(axes.high)
    free = jnp.select([above & below, above, below], [gaps[0] - gaps[1], *gaps], mode)
    return axes.typical, free, evaluate(problem, axes.natural(mode), None).marginal.solution.log_det


def _log_density(free: Array, model: Any, arrays: Arrays, typical: Array, volume: Array) -> Array:
    axes = Axes(model.layout, model.low, model.high, typical)
    position, slopes = jax.jvp(lambda free: _constrain(axes, free), (free,), (jnp.ones_like(free),))
    value, cut = log_posterior(arrays.problem(model), axes, position, None, volume)
    return jnp.where(cut, -jnp.inf, value + jnp.sum(jnp.log(jnp.abs(slopes))))


def _params(free: Array, model: Any, _: Arrays, typical: Array, __: Array) -> dict[str, Any]:
    axes = Axes(model.layout, model.low, model.high, typical)
    natural = axes.natural(_constrain(axes, free))
    reported = jnp.vectorize(model.layout.reported, signature="(k)->(k)")(natural)
    return model.layout.unflatten(model.stated(reported))
