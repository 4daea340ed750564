"""`simulate`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxev._io.intake import error_bars
from jaxev._io.limits import check_memory
from jaxev._io.values import named_values
from jaxev._model.arrays import numeric
from jaxev._model.binding import Purpose, bind
from jaxev._model.layout import Layout, Role
from jaxev._model.problem import Problem
from jaxev._model.term import Model, whole
from jaxev._runtime.batches import map_batch
from jaxev._runtime.compilation import compiled
from jaxev._runtime.hardware import chunk_size
from jaxev._runtime.memory import require_memory
from jaxev._runtime.precision import as_dtype, concretely
from jaxev._runtime.progress import waiting
from jaxev._search.ordering import ordering
from jaxev._uncertainty.simulation import Truth, cramer_rao, draw_data


@waiting("simulating")
def simulate(
    model: Model, x: Any, truth: dict[str, Any], *, trials: int | range, seed: int = 0, yerr: Any = None
) -> np.ndarray:
    """Data sets drawn from the model, of shape (trials, N). Trial i depends on the seed and on i only.

    Args:
        truth: "theta", and each free parameter of the terms and the noise.
        trials: How many, or a range of trial numbers.

    Examples:
        >>> model = Model(terms.decays(lifetime=Free(0.1, 10)))
        >>> simulate(model, np.arange(8), {"lifetime": 2, "theta": [5], "sigma": 0.1}, trials=3).shape
        (3, 8)
    """
    return Simulator(model, x, truth, seed, yerr).draw(trial_range(trials))


def trial_range(trials: int | range) -> range:
    trials = trials if isinstance(trials, range) else range(whole(trials, "trials"))
    if not trials or trials.step != 1 or trials.start < 0 or trials.stop > 2**32:
        raise ValueError(f"trials must be a positive number or a range of consecutive ones below 2**32, not {trials}")
    return trials


class Simulator:
    """A model at its true values."""

    def __init__(self, model: Model, x: Any, truth: dict[str, Any], seed: int, yerr: Any):
        with concretely():
            binding = bind(model, x, None, Purpose(concentrate=False, weighted=yerr is not None))
            self.model, self.rows, self.seed = binding.model, binding.rows, np.int64(whole(seed, "seed"))
            check_memory(self.model, self.rows, whole=True)
            yerr = None if yerr is None else np.asarray(error_bars(yerr, (self.rows,)))
            self.given, truth_arrays = self._read(dict(truth))
            self.common = as_dtype((self.model, binding.inputs, yerr, truth_arrays), np.float64)

    def _read(self, truth: dict[str, Any]) -> tuple[list[str], Truth]:
        model = self.model
        theta = truth.pop("theta", None)
        if theta is None:
            if not all(block.prior.is_fixed for block in model.filled):
                raise ValueError(f'truth lacks "theta", the {model.size} coefficients')
            theta = np.concatenate([[], *(np.broadcast_to(b.prior.params["value"], b.size) for b in model.filled)])
        theta = np.ravel(numeric(theta, 'truth["theta"]'))
        if theta.size != model.size:
            raise ValueError(f'truth["theta"] has {theta.size} values, but the model has {model.size} columns')
        fixed = model.noise.params.get("sigma")
        if isinstance(fixed, np.ndarray) and not np.isclose(truth.pop("sigma", fixed), fixed, rtol=1e-9, atol=0):
            raise ValueError(f"truth gives another sigma than the model's, which is fixed at {fixed}")

        # Given θ, the parameters of its prior do not affect the data, so they may be left out.
        needed = tuple(p for p in model.layout.parameters if p.name in truth or p.role is Role.BASIS or not p.terms)
        values = named_values(Layout(needed), truth, "truth")
        params = np.ones(model.layout.size)
        for parameter in needed:
            params[model.layout.slices[parameter.name]] = parameter.flatten(values[parameter.name])
        if not np.isfinite(params).all() or not np.isfinite(theta).all():
            raise ValueError("truth must hold finite numbers")
        return [parameter.name for parameter in needed], Truth(model.from_stated(params), theta)

    def draw(self, trials: range) -> np.ndarray:
        remedy = "Pass ranges of trials, one after another, or use study with keep=False."
        require_memory(
            8.0 * len(trials) * (self.rows + 1), f"Simulating {len(trials):,} × {self.rows:,} points", remedy
        )
        elements = self.rows * (1 + self.model.noise.dense_matrices)
        chunk = 4 * chunk_size(max(len(trials), 2), self.rows, elements, wide=True)
        numbers = np.arange(trials.start, trials.stop, dtype=np.uint32)
        with concretely():
            return map_batch(
                _draw, (*self.common, self.seed), numbers, self.rows, chunk=chunk, divided=True, returned=self.rows
            )

    def truth_and_bound(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """By name, with the components in the order in which fits report them."""
        with concretely():
            found = jax.tree.map(np.asarray, compiled(_truth_and_bound, (*self.common, np.zeros(self.rows))))
        truth, bound = found
        stated = self.model.stated(truth.params)
        pairs = (stated, truth.theta), (bound.params * self.model.stated_slope(truth.params) ** 2, bound.theta)
        named = [self.model.layout.unflatten(params) | {"theta": theta} for params, theta in pairs]
        first, second = ({name: values[name] for name in [*self.given, "theta"]} for values in named)
        return first, second


def _draw(common: tuple, trial: Array, rows: int) -> Array:
    model, inputs, yerr, truth, seed = common
    problem = Problem.of(model, inputs, jnp.zeros(rows), yerr)
    return draw_data(problem, truth, jax.random.fold_in(jax.random.key(seed), trial))


def _truth_and_bound(model: Any, inputs: Any, yerr: Any, truth: Truth, zeros: Array) -> tuple[Truth, Truth]:
    order = ordering(model, truth.params)
    truth = Truth(truth.params[order.entries], truth.theta[order.columns])
    return truth, cramer_rao(Problem.of(model, inputs, zeros, yerr), truth)
