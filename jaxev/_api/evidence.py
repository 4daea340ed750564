"""`evidence`: the likelihood integrated over θ and over the free parameters."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxev._batch.stages import lanes
from jaxev._integrate.axes import is_proper
from jaxev._integrate.importance import Budget
from jaxev._integrate.marginalise import marginalise
from jaxev._integrate.outcome import Outcome
from jaxev._io.data import Data
from jaxev._io.export import dataset, frame, status_names, variables
from jaxev._io.intake import prepare
from jaxev._io.labels import Labels
from jaxev._io.storable import Storable
from jaxev._io.table import Table, Tabulated
from jaxev._model.binding import Purpose
from jaxev._model.bound import BoundModel, Kind
from jaxev._model.criterion import Criterion
from jaxev._model.term import Model, whole
from jaxev._results.messages import data_message, summary, warn_of_failures
from jaxev._results.types import Flags, Floats, Statuses, Words
from jaxev._runtime.memory import require_memory
from jaxev._runtime.precision import concretely
from jaxev._runtime.progress import waiting
from jaxev._uncertainty.status import Cause, Status, count_statuses

TOLERANCE, _LEAST_TOLERANCE = 0.01, 1e-5
_MOST_DRAWS, _MOST_KEPT = 2**15, 10**6

MESSAGES = {
    Status.DEGENERATE: (
        "The integral has no value: columns are dependent or out of range, the model fits exactly, or too much of the "
        "integral lies at the poles of S. fit names the column or the parameter."
    ),
    Status.NOT_CONVERGED: (
        "Neither importance sampling nor tempering reached a reliable value; the error is a lower limit. "
        "Check that the posterior is proper, narrow the bounds, or integrate over fewer parameters."
    ),
}
_CAUSES = {
    Cause.EXACT: "The model fits exactly, so the integral over the noise level diverges. Fix sigma, or bound it.",
    Cause.DEPENDENT_COLUMN: (
        "The integral has no value, since a column is zero or a combination of others at the mode. fit names it."
    ),
    Cause.HUGE_COLUMN: (
        "A column underflows or overflows near the mode: its square leaves the range of a float. Measure x from an "
        "origin near the data, or rescale the function."
    ),
    Cause.NO_MODE: "The integral has no value, since θ has no finite mode (separation). Give it a Gaussian prior.",
    Cause.POLE: (
        'Too much of the integral lies at the poles of S, where columns merge or vanish. Use criterion="restricted", '
        "a proper prior such as GPrior(), fewer components, or bounds that separate them."
    ),
}


def failures_of(outcome: Outcome, model: BoundModel | None) -> Counter[str]:
    """How many data sets have each message, among those that are not `ok`."""
    failures = Counter[str]()
    failed = outcome.status != Status.OK
    for (value, cause), count in Counter(
        zip(outcome.status[failed].tolist(), outcome.cause[failed].tolist(), strict=True)
    ).items():
        status = Status(value)
        if status is Status.INVALID_DATA and model is not None:
            message = data_message(model, Cause(cause))
        else:
            message = _CAUSES[cause] if status is Status.DEGENERATE else MESSAGES[status]
        failures[f"{status.name}: {message}"] += count
    return failures


@dataclass(frozen=True, eq=False, repr=False)
class Evidence(Tabulated, Storable):
    """An integrated likelihood, with any batch axes leading.

    Attributes:
        log_value: Its logarithm; NaN where the status is `DEGENERATE` or `INVALID_DATA`.
        error: The standard error of that.
        kind: "evidence" if every prior is proper; "area" if every coefficient's is flat; else "fake evidence".
        status: `OK`, or why not.
        method: "exact", "importance sampling" or "tempering".
        truncated: Whether the poles of S were cut out.
        pole_mass: The share of the integral that was.
    """

    log_value: Floats
    error: Floats
    kind: Kind
    status: Statuses
    method: Words
    truncated: bool
    pole_mass: Floats
    _y_labels: Any
    _failures: Counter[str]

    @property
    def ok(self) -> Flags:
        return self.status == Status.OK

    @property
    def message(self) -> str:
        """The causes of the statuses that are not `ok`, with their counts."""
        return "\n".join(summary(self._failures))

    @property
    def _labels(self) -> Labels:
        return Labels(np.shape(self.log_value), self._y_labels)

    def _exported(self) -> dict[str, Any]:
        found = {"log_value": self.log_value, "error": self.error, "status": status_names(self.status)}
        return found | {"method": self.method, "pole_mass": self.pole_mass}

    def to_pandas(self) -> Any:
        """A DataFrame with a row for each data set, labelled as in y."""
        return frame(self._labels.index(), self._exported())

    def to_xarray(self) -> Any:
        """A Dataset on y's batch coordinates."""
        return dataset(self._labels.coords, variables(self._exported(), self._labels.dims), kind=self.kind)

    def _table(self) -> Table:
        counts = {status: count for status, count in count_statuses(self.status).items() if count}
        notes = self.message.splitlines()
        if not self._labels.shape:
            return Table(f"log {self.kind} {self.log_value:.4f} ± {self.error:.4f} ({self.method})", notes=notes)
        tally = ", ".join(f"{count} {status.name}" for status, count in counts.items())
        names = [",".join(map(str, index)) for index in np.ndindex(self._labels.shape)]
        columns = {"log value": self.log_value.ravel(), "error": self.error.ravel()}
        return Table(f"log {self.kind} of {self._labels.shape} data sets: {tally}", names, columns, notes)

    @classmethod
    def of(
        cls, outcome: Outcome, tempered: np.ndarray, shape: tuple[int, ...], kind: Kind, model: BoundModel | None
    ) -> "Evidence":
        method = np.where(tempered, "tempering", np.where(outcome.error == 0, "exact", "importance sampling"))
        fields = (outcome.log_value, outcome.error, outcome.status, method, outcome.pole_mass)
        log_value, error, status, method, pole_mass = (array.reshape(shape)[()] for array in fields)
        status, truncated = status if shape else Status(status), model is not None and model.has_poles
        return cls(log_value, error, kind, status, method, truncated, pole_mass, None, failures_of(outcome, model))


@waiting("integrating")
def evidence(
    model: Model,
    x: Any,
    y: Any,
    *,
    yerr: Any = None,
    criterion: str = "restricted",
    seed: int = 0,
    tolerance: float = TOLERANCE,
    batched_x: bool = False,
) -> Evidence:
    """Integrate θ exactly, and the free parameters numerically over their priors, for one data set or a batch.

    A parameter's prior is uniform within its bounds, log-uniform with `log=True`, or its `prior`. An unbounded
    σ that multiplies the whole noise covariance has the prior 1/σ; other unbounded scales have a half-Cauchy
    prior as wide as the spread of y. Any other unbounded parameter has an improper flat prior.

    Args:
        criterion: "restricted" or "integrated", as for `fit`. They differ only if free parameters move flat columns.
        tolerance: The standard error, in nats, at which sampling stops.

    Examples:
        >>> print(evidence(Model(terms.constant(prior=priors.Gaussian(1)), noise=noise.White(1)), None, [3]).kind)
        evidence
    """
    result = Integration(model, x, y, criterion, yerr=yerr, batched_x=batched_x).run(seed, tolerance, kept=0).evidence
    warn_of_failures(result._failures, np.size(result.status), "integrals")
    return result


def budget_of(tolerance: float, kept: int) -> Budget:
    if not _LEAST_TOLERANCE <= tolerance < np.inf:
        raise ValueError(
            f"tolerance must be a number of nats, at least {_LEAST_TOLERANCE}, not {tolerance}: the draws that it "
            "takes grow as its inverse square"
        )
    draws = max(_MOST_DRAWS * max(TOLERANCE / tolerance, 1) ** 2, 32 * kept)
    return Budget(float(tolerance), draws, kept)


def improper_parameters(model: BoundModel) -> set[str]:
    level = model.noise.levelled
    found = {p.name for p in model.layout.parameters if not is_proper(p, level and not p.terms and p.name == "sigma")}
    return found | ({"sigma"} if model.concentrated else set())


class Integration:
    """A model and its data, ready to integrate; and after `run`, the outcome."""

    outcome: Outcome
    evidence: Evidence

    def __init__(self, model: Model, x: Any, y: Any, criterion: str, **options: Any):
        purpose = Purpose(Criterion.named(criterion, integrating=True))
        with concretely():
            self.data = prepare(model, x, y, purpose, **options).concrete("evidence")
        if not self.model.has_curvature:
            raise ValueError(f"{self.model.layout.size} free parameters are too many to integrate over; use fit")
        self.lanes = lanes(self.model, self.data.binding.rows, 1024, fewest=2, wide=True)

    @classmethod
    def of_draws(cls, data: Data, natural: np.ndarray, seeds: np.ndarray, log_value: np.ndarray) -> "Integration":
        """All that a prediction needs of one that has run, which is what a stored result holds."""
        made = cls.__new__(cls)
        made.data, made.outcome = data, Outcome(log_value, None, None, None, None, natural, seeds)
        made.lanes = lanes(made.model, data.binding.rows, 1024, fewest=2, wide=True)
        return made

    @property
    def model(self) -> BoundModel:
        return self.data.binding.model

    @property
    def kind(self) -> Kind:
        kind = self.model.kind
        return "fake evidence" if kind == "evidence" and improper_parameters(self.model) else kind

    def run(self, seed: int, tolerance: float, kept: int) -> "Integration":
        seed, budget = whole(seed, "seed"), budget_of(tolerance, kept)
        entries = self.model.layout.size + self.model.size + 2
        purpose = f"Keeping {kept:,} draws for each of {self.data.total:,} data sets"
        require_memory(
            24.0 * (self.data.total + 1) * kept * entries, purpose, "Ask for fewer draws or data sets at a time."
        )
        if kept > _MOST_KEPT:
            raise ValueError(
                f"draws must not be above {_MOST_KEPT:,}: take more in several calls, with different seeds"
            )
        data = self.data
        with concretely():
            outcome, tempered = marginalise(data, seed, budget)
        moved = data.origins.log_det(self.model, np.ones((data.total, self.model.layout.size)))
        self.outcome = outcome._replace(log_value=outcome.log_value + moved)
        result = Evidence.of(self.outcome, tempered, data.shape, self.kind, self.model)
        self.evidence = replace(result, _y_labels=data.y_labels)
        return self
