"""`Fit`: what `fit` returns."""

from collections import Counter
from dataclasses import replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from jaxev._io.data import Data
from jaxev._io.export import dataset, entries, frame, joined, plots, status_names, variables
from jaxev._io.storable import Storable
from jaxev._io.stored import StoredRows
from jaxev._io.table import Table, Tabulated
from jaxev._model.bound import Kind
from jaxev._results.intervals import (
    degrees_of_freedom,
    parameter_ends,
    student_factors,
    symmetric_ends,
    with_satterthwaite,
)
from jaxev._results.messages import fit_failures, summary
from jaxev._results.prediction import draw, predict
from jaxev._results.report import Report, flag_overflows, lag_notes, origin_notes
from jaxev._results.types import Flags, Floats, Integers, Params, Statuses
from jaxev._runtime.progress import waiting
from jaxev._uncertainty.estimate import Estimate
from jaxev._uncertainty.status import Status, count_statuses
from jaxev.kernels.posterior import Posterior, Prediction


class Fit(Tabulated, Storable):
    """The results for one data set, or for a batch with its axes leading. It indexes like its batch.

    A batch that came from a DataFrame also indexes by the name of a column.

    Attributes:
        params: The free parameters by name; the noise level is "sigma".
        stderr: Their standard errors. With more than 128 basis parameters there are none.
        theta: The posterior mean of θ, in the order of the terms.
        theta_stderr: Its standard errors, including the uncertainty of the basis parameters.
        cov: The covariance of θ and the free parameters together, in the order of `names`.
        posterior: The posterior of θ given the parameters (Eqs. 28 and 49).
        cost: The minimised negative logarithm, with all its constants.
        kind: Of what: "evidence", "area", "fake evidence" or "profile".
        criterion: "restricted", "integrated" or "profile".
        origins: For each term, the x to which its θ refers. It is the term's `origin`, 0 by default, unless the
            amplitudes of decays would overflow there; it is then the least x.
        n: The number of points used.
        status: A `Status`, or for a batch an array of their values.
        ok: Whether the status is `OK` or `EXACT_FIT`.
        message: The status with its cause, the parameter or column concerned, and the next step. For a batch, the
            commonest ones with their counts.
    """

    def __init__(self, data: Data, estimate: Estimate):
        self._data, self._estimate = data, estimate

    @classmethod
    def of(cls, data: Data, estimate: Estimate) -> "Fit":
        """From the data as the caller holds them."""
        model, ok = data.binding.model, estimate.status <= Status.EXACT_FIT
        data = replace(data, origins=data.origins.keeping_overflows(model, estimate.params, ok))
        if isinstance(data.batched.y, StoredRows):
            # The file may be closed by the time that an interval is asked for.
            estimate = with_satterthwaite(data, estimate)
        return cls(data.kept(), flag_overflows(data, estimate))

    @property
    def shape(self) -> tuple[int, ...]:
        return self._data.shape

    @property
    def kind(self) -> Kind:
        return self._data.binding.model.kind

    @property
    def criterion(self) -> str:
        return self._data.binding.model.criterion.name

    @property
    def origins(self) -> tuple[float | Floats, ...]:
        return self._data.reported_origins

    def _batch(self, array: np.ndarray) -> Any:
        return array.reshape(self.shape + array.shape[1:])[()]

    def _named(self, flat: np.ndarray) -> dict[str, Any]:
        return self._data.binding.model.named(self._batch(flat))

    @cached_property
    def _report(self) -> Report:
        return Report(self._data, self._estimate)

    @cached_property
    def params(self) -> Params:
        return self._named(self._report.params.copy())

    @cached_property
    def stderr(self) -> Params:
        return self._named(self._report.errors) if self._estimate.params_cov.shape[1] else {}

    @cached_property
    def theta(self) -> np.ndarray:
        return self._batch(self._report.theta.copy())

    @cached_property
    def theta_stderr(self) -> np.ndarray:
        return self._batch(self._report.theta_errors)

    @cached_property
    def cov(self) -> np.ndarray:
        return self._batch(self._report.cov)

    @property
    def names(self) -> list[str]:
        """The rows of `cov`."""
        model = self._data.binding.model
        labels = [label for parameter in model.layout.parameters for label in parameter.labels]
        labels = (labels + ["sigma"] * model.concentrated)[: self._estimate.params_cov.shape[1]]
        return [f"theta[{i}]" for i in range(model.size)] + labels

    @cached_property
    def posterior(self) -> Posterior:
        root = self._report.root
        return Posterior(self.theta, self._batch(root @ root.mT), self._batch(root.copy()))

    @property
    def cost(self) -> Floats:
        return self._batch(self._estimate.cost.copy())

    @property
    def n(self) -> Integers:
        return self._batch(self._estimate.points.astype(int))

    @property
    def status(self) -> Statuses:
        return self._batch(self._estimate.status.copy()) if self.shape else Status(self._estimate.status[0])

    @property
    def ok(self) -> Flags:
        ok = self._batch(self._estimate.status <= Status.EXACT_FIT)
        return ok if self.shape else bool(ok)

    @property
    def counts(self) -> dict[Status, int]:
        """The number of data sets with each status."""
        return count_statuses(self._estimate.status)

    @property
    def _failures(self) -> Counter[str]:
        return fit_failures(self._data, self._estimate)

    @property
    def message(self) -> str:
        if not self.shape:
            status = Status(self._estimate.status[0])
            return next(iter(self._failures), f"{status.name}: {status.message}")
        return "\n".join(summary(self._failures)) or "All fits are ok."

    @cached_property
    def _dof(self) -> np.ndarray:
        return degrees_of_freedom(self._data, self._estimate)

    def interval(self, level: float = 0.95) -> dict[str, tuple[Any, Any]]:
        """The lower and upper ends for each parameter and for "theta". They keep to the bounds."""
        if not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level}")
        model, report = self._data.binding.model, self._report
        factors = student_factors(self._dof, level)
        theta = symmetric_ends(report.theta, factors[:, : model.size] * report.theta_errors)
        ends: list[dict[str, Any]] = [{"theta": self._batch(end)} for end in theta]
        if self.stderr:
            params = model.stated(parameter_ends(model, self._estimate, factors[:, model.size :], level))
            ends = [self._named(end) | others for end, others in zip(params, ends, strict=True)]
        return {name: (ends[0][name], ends[1][name]) for name in ends[0]}

    @waiting("predicting")
    def predict(
        self,
        x: Any,
        *,
        noise: bool = False,
        yerr: Any = None,
        full_cov: bool = False,
        given_params: bool = False,
        batched_x: bool | None = None,
    ) -> Prediction:
        """The posterior of f(x) (Eqs. 31 and 52). Under correlated noise it is conditioned on the residuals.

        Args:
            noise: Predict a new observation, not the curve.
            yerr: The error bars of those observations, needed if the fit had any.
            full_cov: Also give the covariance between the points (Eqs. 36 and 57).
            given_params: Leave out the uncertainty of the basis parameters, as the paper does.
            batched_x: Whether x has the batch's axes in front. By default it has if the fitted x
                had, and it can be read so.
        """
        return predict(self._data, self._estimate, x, noise, yerr, full_cov, given_params, batched_x)

    def draw_theta(self, draws: int = 1000, *, seed: int = 0, given_params: bool = False) -> np.ndarray:
        """Gaussian draws of θ, of shape (..., draws, M), with the covariance in `cov` or else in `posterior`."""
        size = self.theta.shape[-1]
        return draw(self.theta, self.posterior.cov if given_params else self.cov[..., :size, :size], draws, seed)

    def draw(self, x: Any, draws: int = 1000, *, seed: int = 0, **options: Any) -> np.ndarray:
        """Draws of f(x), of shape (..., draws, points). The options are `predict`'s."""
        prediction = self.predict(x, full_cov=True, **options)
        return draw(prediction.mean, prediction.cov, draws, seed)

    def _exported(self) -> tuple[dict[str, Any], ...]:
        """The values, their standard errors, and how each fit went."""
        outcome = {"cost": self.cost, "n": self.n, "status": status_names(self.status), "ok": self.ok}
        return self.params | {"theta": self.theta}, self.stderr | {"theta": self.theta_stderr}, outcome

    def _columns(self) -> dict[str, np.ndarray]:
        """Each number of a fit by name, over the batch."""
        values, errors, outcome = (entries(named, len(self.shape)) for named in self._exported())
        return joined(values, {f"{name}_stderr": error for name, error in errors.items()}, outcome)

    def to_pandas(self) -> Any:
        """A DataFrame. For one data set it has a row for each parameter and coefficient, with "value" and "stderr".

        For a batch it has a row for each data set, labelled as in y, and columns such as "center[0]",
        "center[0]_stderr", "cost", "n", "status" and "ok".
        """
        if self.shape:
            return frame(self._data.labels.index(), self._columns())
        values, errors, _ = map(entries, self._exported())
        columns = {"value": list(values.values()), "stderr": [errors.get(name, np.nan) for name in values]}
        return frame(list(values), columns)

    def to_xarray(self) -> Any:
        """A Dataset on y's batch coordinates: each parameter, "theta", their "_stderr", "cost", "n", "status", "ok"."""
        labels, parts = self._data.labels, zip(self._exported(), ("", "_stderr", ""), strict=True)
        return dataset(labels.coords, *(variables(named, labels.dims, end) for named, end in parts), kind=self.kind)

    def plot(
        self,
        *,
        ax: Any = None,
        x: Any = None,
        grid: Any = None,
        fold: float | None = None,
        level: float = 0.95,
        components: bool = True,
        residuals: bool = True,
    ) -> Any:
        """Draw one data set, its curve with a band, the components and the residuals. Returns the main axes.

        Args:
            ax: The matplotlib axes; by default those of a new figure.
            x: Where to put each point along the horizontal axis; by default the column of x that the model reads.
            grid: Values of that column at which to draw the curve. By default it is drawn at the data,
                and also between them if every term is `pointwise`. A curve that varies too fast for that
                is drawn as a mark at each point.
            fold: A period, to draw the data and the curve against phase.
            level: The probability within the band, which is that of the curve and not of new points.
            components: Whether to draw each term, and each of its `count` components, if there are several.
                Those with free parameters stand on the sum of those without: peaks on their baseline.
            residuals: Whether to give the lower part of the axes to the residuals.
        """
        return plots().plot_fit(self, ax, x, grid, fold, level, components, residuals)

    def plot_map(self, name: str, *, ax: Any = None, only_ok: bool = True, **options: Any) -> Any:
        """Draw one number of each fit over a batch with two axes, such as an image. Returns the axes.

        Args:
            name: A numeric column of `to_pandas`, such as "lifetime", "theta[0]", "sigma_stderr" or "cost".
            only_ok: Whether to leave blank the fits that are not `ok`.
            **options: Those of matplotlib's `pcolormesh`, such as `cmap` and `vmin`.
        """
        return plots().plot_map(self, name, ax, only_ok, options)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a fit of one data set has no length")
        return self.shape[0]

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: Any) -> "Fit":
        if not self.shape:
            raise TypeError("a fit of one data set cannot be indexed; its parameters are in .params")
        labels = self._data.labels
        index = labels.position(index)
        chosen = np.asarray(np.arange(self._data.total).reshape(self.shape)[index])
        data = replace(self._data[chosen], y_labels=labels.select(index, chosen))
        return Fit(data, jax.tree.map(lambda leaf: leaf[chosen.ravel()], self._estimate))

    def _table(self) -> Table:
        estimate, report, counts = self._estimate, self._report, self.counts
        values = np.concatenate([report.theta, report.params], axis=1)[:, : len(self.names)]
        errors = np.concatenate([report.theta_errors, report.errors], axis=1)
        of_terms = {"term": self._data.column_labels + [""] * (values.shape[1] - estimate.theta.shape[1])}
        notes = summary(self._failures) if self.shape else list(self._failures)
        notes += origin_notes(self._data) + lag_notes(self._data, estimate)
        kind = self._data.binding.model.title
        if not self.shape:
            title = f"Fit by {kind}: {self.status}, cost {self.cost:.6f}, {self.n} points"
            return Table(title, self.names, {"value": values[0], "stderr": errors[0]} | of_terms, notes)
        tally = ", ".join(f"{count} {status.name}" for status, count in counts.items() if count)
        title, usable = f"Fit of {self.shape} data sets by {kind}: {tally}", np.isfinite(estimate.cost)
        if not usable.any():
            return Table(title, notes=notes)
        median, low, high = np.percentile(values[usable], [50, 16, 84], axis=0)
        columns = {"median": median, "16%": low, "84%": high, "median stderr": np.median(errors[usable], axis=0)}
        return Table(title, self.names, columns | of_terms, notes)
