"""`compare`: Bayes factors, model weights and model averaging (§4.1)."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxev._api.comparable import make_comparable
from jaxev._api.evidence import TOLERANCE, Evidence, Integration
from jaxev._api.labellings import log_labellings
from jaxev._api.sample import average_prediction
from jaxev._io.export import dataset, frame, plots, status_names, variables
from jaxev._io.labels import Labels
from jaxev._io.sharing import SharedArrays
from jaxev._io.storable import Storable
from jaxev._io.table import Table, Tabulated
from jaxev._model.arrays import numeric
from jaxev._model.bound import Kind
from jaxev._model.term import Model
from jaxev._results.messages import warn_of_failures
from jaxev._results.types import ByModel, Flags, Floats
from jaxev._runtime.extras import optional
from jaxev._runtime.progress import waiting
from jaxev.kernels.posterior import Prediction

_DRAWS = 256
"""Kept of each model, for predictions."""


def model_weights(log_values: np.ndarray, prior_weights: np.ndarray) -> np.ndarray:
    """The normalised weights of §4.1, over the first axis."""
    with np.errstate(divide="ignore"):
        logs = (log_values.T + np.log(prior_weights)).T
    weights = np.exp(logs - np.max(logs, axis=0))
    return weights / weights.sum(axis=0)


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Tabulated, Storable):
    """The dicts are by model name, and their values have the batch's shape.

    Attributes:
        evidences: Each model's `Evidence`.
        weights: The posterior probability of each model; NaN for a data set on which any model has no value.
    """

    evidences: dict[Any, Evidence]
    weights: ByModel
    _integrations: dict[Any, Integration]

    @property
    def log_values(self) -> ByModel:
        return {name: found.log_value for name, found in self.evidences.items()}

    @property
    def errors(self) -> ByModel:
        return {name: found.error for name, found in self.evidences.items()}

    @property
    def ok(self) -> Flags:
        return np.array([found.ok for found in self.evidences.values()]).all(axis=0)

    @property
    def kind(self) -> Kind:
        kinds = {found.kind for found in self.evidences.values()}
        return kinds.pop() if len(kinds) == 1 else "fake evidence"

    @property
    def best(self) -> Any:
        """The name of the most probable model, or None; for a batch, an array of them."""
        names = np.fromiter([*self.weights, None], object)
        weights = np.array(list(self.weights.values()))
        return names[np.where(np.isnan(weights[0]), -1, np.argmax(weights, axis=0))]

    def log_bayes_factor(self, first: Any, second: Any) -> Floats:
        """The logarithm of the factor in favour of the first model, whatever the prior weights."""
        return self.log_values[first] - self.log_values[second]

    @waiting("predicting")
    def predict(self, x: Any, *, noise: bool = False, yerr: Any = None, batched_x: bool | None = None) -> Prediction:
        """The average over the models, and over each one's parameters."""
        parts = [average_prediction(one, x, noise, yerr, batched_x) for one in self._integrations.values()]
        weights = np.array(list(self.weights.values()))[..., None]
        means, deviations = np.array([part.mean for part in parts]), np.array([part.std for part in parts])
        mean = np.sum(weights * means, axis=0)
        return Prediction(mean, np.sqrt(np.sum(weights * (deviations**2 + (means - mean) ** 2), axis=0)))

    @property
    def _labels(self) -> Labels:
        return next(iter(self._integrations.values())).data.labels

    def _exported(self) -> dict[str, np.ndarray]:
        """With the models on the last axis."""
        statuses = {name: status_names(found.status) for name, found in self.evidences.items()}
        numbers = {"log_value": self.log_values, "error": self.errors, "weight": self.weights}
        named: dict[str, Mapping] = {**numbers, "status": statuses}
        return {quantity: np.stack(list(values.values()), axis=-1) for quantity, values in named.items()}

    def _models(self) -> Any:
        return optional("pandas", "labelled").Index(list(self.weights), name="model", tupleize_cols=False)

    def to_pandas(self) -> Any:
        """A DataFrame of "log_value", "error", "weight" and "status", with a row for each model.

        For a batch it has a row for each data set, labelled as in y, and under each of those a column for each model.
        """
        if not self._labels.shape:
            return frame(self._models(), self._exported())
        columns = {
            (quantity, name): values[..., i]
            for quantity, values in self._exported().items()
            for i, name in enumerate(self.weights)
        }
        return frame(self._labels.index(), columns)

    def to_xarray(self) -> Any:
        """A Dataset of "log_value", "error", "weight" and "status", on y's batch coordinates and "model"."""
        found = variables(self._exported(), (*self._labels.dims, "model"))
        return dataset(self._labels.coords | {"model": self._models()}, found, kind=self.kind)

    def plot(self, *, ax: Any = None) -> Any:
        """Draw the models' weights as bars; for a batch, their means. Returns the axes."""
        return plots().plot_comparison(self, ax)

    def _mean_weights(self) -> np.ndarray:
        """Over the data sets that have weights."""
        sums = np.array([np.nansum(weight) for weight in self.weights.values()])
        return sums / max(sums.sum(), 1)

    def _table(self) -> Table:
        names, best, title = [str(name) for name in self.weights], self.best, f"Comparison by {self.kind}"
        if self._labels.shape:
            wins = [sum(one == name for one in best.flat) for name in self.weights]
            columns = {"wins": wins, "mean weight": self._mean_weights()}
            return Table(f"{title}, on {best.shape} data sets", names, columns)
        formatted = {
            "log value": [f"{value:.3f}" for value in self.log_values.values()],
            "error": [f"{error:.3f}" for error in self.errors.values()],
            "weight": [f"{weight:.4g}" for weight in self.weights.values()],
        }
        return Table(f"{title}, best: {best!r}", names, formatted)


@waiting("comparing models")
def compare(
    models: Mapping[Any, Model],
    x: Any,
    y: Any,
    *,
    yerr: Any = None,
    criterion: str = "restricted",
    prior_weights: Any = None,
    seed: int = 0,
    tolerance: float = TOLERANCE,
    batched_x: bool = False,
) -> Comparison:
    """Weigh models of the same data by `evidence`, for one data set or a batch.

    Args:
        models: By name. Models that differ only in fixed numbers are one family, and may have flat priors.
        criterion: Under "restricted", flat terms that differ between the models are weighed without regard to
            their units. "integrated" weighs them by the paper's S.
        prior_weights: By default 1/k! for a model with k exchangeable components, which cancels the k! ways to
            label them. Or "equal"; or numbers, as a dict by name or a sequence.

    Raises:
        IncomparableError: Unless every improper prior is common to all the models.

    Examples:
        >>> line = terms.linear(prior=priors.GPrior())
        >>> models = {"level": Model(terms.constant()), "trend": Model(terms.constant(), line)}
        >>> compare(models, [0, 1, 2, 3, 4], [1, 3, 5.2, 7, 8.9]).best
        'trend'
    """
    if not isinstance(models, Mapping) or not models:
        raise TypeError("models must be a dict from names to Model objects, with at least one")
    options = {"yerr": yerr, "batched_x": batched_x}
    integrations, arrays = {}, SharedArrays()
    for name, model in models.items():
        integrations[name] = integration = Integration(model, x, y, criterion, **options)
        integration.data = arrays.within(integration.data)
    priors = _prior_weights(models, prior_weights)
    make_comparable(dict(models), integrations)
    evidences = {name: one.run(seed, tolerance, _DRAWS).evidence for name, one in integrations.items()}
    weights = model_weights(np.array([found.log_value for found in evidences.values()]), priors)
    failed = [name for name, found in evidences.items() if not np.all(found.ok)]
    failures = sum((found._failures for found in evidences.values()), Counter[str]())
    warn_of_failures(failures, weights.size, "integrals", f" They belong to the models {failed}.")
    copies = SharedArrays()
    for integration in integrations.values():
        integration.data = copies.within(integration.data.kept())
    return Comparison(evidences, dict(zip(models, weights, strict=True)), integrations)


def _prior_weights(models: Mapping[Any, Model], given: Any) -> np.ndarray:
    names = list(models)
    if given is None:
        labellings = np.array([log_labellings(model) for model in models.values()])
        return np.exp(labellings.min() - labellings)
    if isinstance(given, str):
        if given != "equal":
            raise ValueError(f'prior_weights must be "equal", numbers or None, not {given!r}')
        return np.ones(len(names))
    if isinstance(given, Mapping):
        if given.keys() != set(names):
            raise ValueError(f"prior_weights names {list(given)}, but the models are {names}")
        given = [given[name] for name in names]
    weights = np.asarray(numeric(given, "prior_weights"), float)
    if weights.shape != (len(names),) or not np.all(np.isfinite(weights) & (weights >= 0)) or not weights.any():
        raise ValueError(f"prior_weights must be {len(names)} numbers, none negative and not all zero, not {given}")
    return weights
