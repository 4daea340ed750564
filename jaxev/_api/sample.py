"""`sample`: the full-Bayesian solution of §4.4."""

import importlib.metadata
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxev._api.evidence import TOLERANCE, Evidence, Integration
from jaxev._batch.stages import for_each
from jaxev._integrate.conditional import averaged, complete_draw
from jaxev._io.data import Arrays
from jaxev._io.export import dataset, entries, frame, variables
from jaxev._io.storable import Storable
from jaxev._io.table import Table, Tabulated
from jaxev._model.problem import Problem
from jaxev._model.term import Model, whole
from jaxev._results.messages import warn_of_failures
from jaxev._results.prediction import model_at, new_points
from jaxev._results.report import origin_notes
from jaxev._results.types import Flags, Floats, Params, Statuses
from jaxev._runtime.extras import optional
from jaxev._runtime.memory import require_memory
from jaxev._runtime.precision import concretely
from jaxev._runtime.progress import waiting
from jaxev._uncertainty.predictive import Request
from jaxev._uncertainty.status import Status
from jaxev.kernels.posterior import Prediction


@dataclass(frozen=True, eq=False, repr=False)
class Samples(Tabulated, Storable):
    """Equally weighted draws from the joint posterior. Batch axes lead, and then comes the axis of draws.

    Attributes:
        params: The free parameters by name, with components sorted.
        theta: One draw of θ given each.
        effective: The effective number of weighted draws that these were resampled from.
        evidence: The integral that came with them, with its status and method.
    """

    params: Params
    theta: np.ndarray
    effective: Floats
    evidence: Evidence
    _integration: Integration

    @property
    def status(self) -> Statuses:
        return self.evidence.status

    @property
    def ok(self) -> Flags:
        return self.evidence.ok

    @property
    def truncated(self) -> bool:
        return self.evidence.truncated

    @property
    def origins(self) -> tuple[float | Floats, ...]:
        """For each term, the x to which its θ refers, as in `Fit.origins`."""
        return self._integration.data.reported_origins

    @waiting("predicting")
    def predict(self, x: Any, *, noise: bool = False, yerr: Any = None, batched_x: bool | None = None) -> Prediction:
        """The continuous model average (Eq. 16): the mean and standard deviation over all parameters."""
        return average_prediction(self._integration, x, noise, yerr, batched_x)

    @property
    def _named(self) -> dict[str, Any]:
        return self.params | {"theta": self.theta}

    def to_pandas(self) -> Any:
        """A DataFrame with a column for each parameter and coefficient, and a row for each data set and "draw"."""
        pandas, labels = optional("pandas", "labelled"), self._integration.data.labels
        index = pandas.RangeIndex(self.theta.shape[-2], name="draw")
        if labels.shape:
            outer = labels.index().repeat(len(index))
            levels = [outer.get_level_values(level) for level in range(outer.nlevels)]
            draws = np.tile(index, self._integration.data.total)
            index = pandas.MultiIndex.from_arrays([*levels, draws], names=[*outer.names, "draw"])
        return frame(index, entries(self._named, len(labels.shape) + 1))

    def to_xarray(self) -> Any:
        """A Dataset of the parameters and "theta", on y's batch coordinates and "draw"."""
        labels = self._integration.data.labels
        coords = labels.coords | {"draw": np.arange(self.theta.shape[-2])}
        return dataset(coords, variables(self._named, (*labels.dims, "draw")))

    def to_arviz(self) -> Any:
        """The group "posterior", in what ArviZ reads: an `xarray.DataTree`, or before ArviZ 1 an `InferenceData`."""
        posterior = self.to_xarray().expand_dims(chain=[0]).transpose("chain", "draw", ...)
        if any(found.version.startswith("0.") for found in importlib.metadata.distributions(name="arviz")):
            return importlib.import_module("arviz").InferenceData(posterior=posterior)
        return optional("xarray", "labelled").DataTree.from_dict({"posterior": posterior})

    def _table(self) -> Table:
        shape = self._integration.data.shape
        title = f"{self.theta.shape[-2]} draws, from {np.min(self.effective, initial=np.inf):.0f} effective"
        if shape:
            return Table(f"{title} or more, for each of {shape} data sets")
        named = entries({"theta": self.theta} | self.params, 1)
        draws = np.reshape(list(named.values()), (len(named), len(self.theta)))
        low, high = np.percentile(draws, [2.5, 97.5], axis=1)
        columns = {"mean": draws.mean(1), "std": draws.std(1), "2.5%": low, "97.5%": high}
        return Table(title, list(named), columns, origin_notes(self._integration.data))


@waiting("sampling")
def sample(
    model: Model,
    x: Any,
    y: Any,
    *,
    yerr: Any = None,
    criterion: str = "restricted",
    draws: int = 2000,
    seed: int = 0,
    batched_x: bool = False,
) -> Samples:
    """Draw the free parameters from their posterior, under `evidence`'s priors, and then θ given each.

    Examples:
        >>> sample(Model(terms.polynomial(1)), [0, 1, 2, 3], [1, 3, 2, 5], draws=100).theta.shape
        (100, 2)
    """
    if whole(draws, "draws") < 1:
        raise ValueError(f"draws must be positive, not {draws}")
    integration = Integration(model, x, y, criterion, yerr=yerr, batched_x=batched_x).run(
        seed, 3 * TOLERANCE, int(draws)
    )
    outcome, shape, bound = integration.outcome, integration.data.shape, integration.model
    data = integration.data.with_own(state=(outcome.natural, outcome.seeds, outcome.log_value))
    with concretely():
        params, theta = for_each(_complete, data, np.int64(seed), integration.lanes)
    usable = np.broadcast_to((outcome.status == Status.OK)[:, None], params.shape[:2])
    origins = data.origins.keeping_overflows(bound, params, usable)
    integration.data = replace(integration.data.kept(), origins=origins)
    reported = bound.stated(params), origins.translated(bound, params, theta[:, :, None])[:, :, 0]
    params, theta = (array.reshape(shape + array.shape[1:]) for array in reported)
    warn_of_failures(integration.evidence._failures, data.total, "integrals")
    return Samples(bound.named(params), theta, outcome.effective.reshape(shape)[()], integration.evidence, integration)


def _complete(problem: Problem, arrays: Arrays, seed: Array, lanes: int) -> tuple[Array, Array]:
    naturals, seeds, log_value = arrays.state
    problem = problem.compress(problem.model.values(naturals[0]))
    keys = jax.random.split(jax.random.fold_in(jax.random.key(seed), 2**31 + 1), len(seeds))
    found = lax.map(
        lambda draw: complete_draw(problem, *draw), (naturals, seeds, keys), batch_size=min(lanes, len(seeds))
    )
    return jax.tree.map(lambda leaf: jnp.where(jnp.isnan(log_value), jnp.nan, leaf), found)


def average_prediction(integration: Integration, x: Any, noise: bool, yerr: Any, batched_x: bool | None) -> Prediction:
    outcome = integration.outcome
    with concretely():
        data = integration.data.runnable(with_arrays=True)
        rows, common, own = new_points(data, x, noise, yerr, batched_x)
        purpose = f"Averaging {outcome.seeds.shape[1]:,} draws at {rows:,} points"
        require_memory(32.0 * rows * (outcome.seeds.shape[1] + data.total), purpose, "Take fewer points at a time.")
        model = model_at(data.binding.model, outcome.natural[:, 0], common, own[0], noise)
        data = data.with_own(state=(outcome.natural, outcome.seeds, outcome.log_value, *own))
        static = Request(rows, noise, full_cov=False, given_params=True), integration.lanes
        found = for_each(_average, data, (model, common), static)
    return Prediction(*(array.reshape(data.shape + array.shape[1:]) for array in found))


def _average(problem: Problem, arrays: Arrays, new: tuple, static: tuple[Request, int]) -> tuple[Array, Array]:
    (naturals, seeds, log_value, own, yerr), (model, common) = arrays.state, new
    problem = problem.compress(problem.model.values(naturals[0]))
    found = averaged(problem, naturals, seeds, model, common or own, yerr, *static)
    return jax.tree.map(lambda leaf: jnp.where(jnp.isnan(log_value), jnp.nan, leaf), found)
