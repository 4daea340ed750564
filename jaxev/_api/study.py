"""`study`: a Monte Carlo study of `fit`."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import reduce
from itertools import pairwise
from typing import Any

import jax
import numpy as np

from jaxev._api.fit import estimate_all
from jaxev._api.simulate import Simulator, trial_range
from jaxev._io.export import dataset, entries, frame, plots, status_names, variables
from jaxev._io.storable import Storable
from jaxev._io.table import Table, Tabulated
from jaxev._model.term import Model
from jaxev._results.fit import Fit
from jaxev._results.messages import warn_of_failures
from jaxev._results.report import flag_overflows
from jaxev._results.tally import Tally
from jaxev._results.types import Floats
from jaxev._runtime.hardware import simulated_points
from jaxev._runtime.memory import require_memory
from jaxev._runtime.progress import progress_bar, waiting
from jaxev._uncertainty.status import Status

_SUMMARIES = ("truth", "bias", "bias_error", "mse", "mse_error", "bound", "coverage", "coverage_error")


@dataclass(frozen=True, eq=False, repr=False)
class Study(Tabulated, Storable):
    """How the estimates of many simulated data sets fall about the truth.

    The summaries are dicts by name, "theta" included. They use every finite estimate, `ok` or not.
    `bias_error`, `mse_error` and `coverage_error` are their Monte Carlo errors.

    Attributes:
        trials: The trial numbers.
        truth: The true values, with components in the order of the estimates.
        bound: The Cramér–Rao bound on the MSE of an unbiased estimate.
        counts: The number of trials with each `Status`.
        estimates, stderr, status: For each trial; None if only summaries were kept.
    """

    trials: range
    seed: int
    truth: dict[str, Floats]
    bound: dict[str, Floats]
    counts: dict[Status, int]
    estimates: dict[str, np.ndarray] | None
    stderr: dict[str, np.ndarray] | None
    status: np.ndarray | None
    _tallies: dict[str, Tally]

    @property
    def failed(self) -> int:
        """The number of trials that are not `ok`."""
        return sum(count for status, count in self.counts.items() if not status.ok)

    def _summary(self, sums: str, squares: str, part: int) -> dict[str, Any]:
        return {
            name: t.mean(getattr(t, sums), getattr(t, squares))[part].reshape(np.shape(self.truth[name]))[()]
            for name, t in self._tallies.items()
        }

    @property
    def bias(self) -> dict[str, Floats]:
        return self._summary("first", "second", 0)

    @property
    def bias_error(self) -> dict[str, Floats]:
        return self._summary("first", "second", 1)

    @property
    def mse(self) -> dict[str, Floats]:
        return self._summary("second", "fourth", 0)

    @property
    def mse_error(self) -> dict[str, Floats]:
        return self._summary("second", "fourth", 1)

    @property
    def coverage(self) -> dict[str, Floats]:
        """How often the 95% interval of `Fit.interval` holds the truth."""
        return self._summary("covered", "covered", 0)

    @property
    def coverage_error(self) -> dict[str, Floats]:
        return self._summary("covered", "covered", 1)

    def merge(self, *others: "Study") -> "Study":
        """The study of the whole range, exactly as one run gives it, from studies of parts that join up."""
        parts = sorted((self, *others), key=lambda part: part.trials.start)
        for before, after in pairwise(parts):
            same = before.truth.keys() == after.truth.keys() and before.seed == after.seed
            if not same or not all(np.array_equal(before.truth[name], after.truth[name]) for name in before.truth):
                raise ValueError("only studies with the same truth and seed can be merged")
            if before.trials.stop != after.trials.start:
                raise ValueError(f"the trials must join up without overlap, but are {before.trials} and {after.trials}")
        kept = [(part.estimates, part.stderr, part.status) for part in parts]
        whole = all(part.status is not None for part in parts)
        estimates, stderr, status = jax.tree.map(lambda *a: np.concatenate(a), *kept) if whole else (None,) * 3
        return replace(
            self,
            trials=range(parts[0].trials.start, parts[-1].trials.stop),
            counts={status: sum(part.counts[status] for part in parts) for status in Status},
            estimates=estimates,
            stderr=stderr,
            status=status,
            _tallies={name: reduce(Tally.merge, (part._tallies[name] for part in parts)) for name in self.truth},
        )

    def _column(self, summary: str) -> np.ndarray:
        return np.array(list(entries(getattr(self, summary)).values()))

    def to_pandas(self) -> Any:
        """A DataFrame with a row for each parameter and coefficient, and a column for each summary."""
        return frame(list(entries(self.truth)), {summary: self._column(summary) for summary in _SUMMARIES})

    def to_xarray(self) -> Any:
        """A Dataset of summaries such as "center_bias"; and, if kept, "center" and "center_stderr" for each "trial"."""
        summaries = [variables(getattr(self, summary), (), f"_{summary}") for summary in _SUMMARIES]
        if self.estimates is None or self.stderr is None:
            return dataset({}, *summaries, seed=self.seed)
        kept = (self.estimates, ""), (self.stderr, "_stderr"), ({"status": status_names(self.status)}, "")
        each = [variables(named, ("trial",), suffix) for named, suffix in kept]
        return dataset({"trial": np.asarray(self.trials)}, *each, *summaries, seed=self.seed)

    def plot(self, names: str | list[str] | None = None, *, ax: Any = None) -> Any:
        """Draw histograms of the estimates against the Gaussian of the Cramér–Rao bound. Returns the axes.

        Args:
            names: Such as "center" or "center[0]"; by default the first twelve.
            ax: Matplotlib axes, one for each histogram; by default those of a new figure.
        """
        return plots().plot_study(self, names, ax)

    def _table(self) -> Table:
        headings = ("truth", "bias", "± bias", "MSE", "± MSE", "bound", "coverage")
        columns = {
            heading: [f"{value:.4g}" for value in self._column(summary)]
            for heading, summary in zip(headings, _SUMMARIES, strict=False)
        }
        failures = ", ".join(f"{n} {status.name}" for status, n in self.counts.items() if n and not status.ok)
        title = f"Study of {len(self.trials)} trials, {self.failed} failed" + (f" ({failures})" if failures else "")
        return Table(title, list(entries(self.truth)), columns)


@waiting("running a study")
def study(
    model: Model,
    x: Any,
    truth: dict[str, Any],
    *,
    trials: int | range = 2000,
    seed: int = 0,
    fit_model: Model | None = None,
    keep: bool = True,
    **fit_options: Any,
) -> Study:
    """Simulate data sets from the model at `truth`, fit each, and compare. Trial i depends on the seed and i only.

    Args:
        truth: As for `simulate`.
        trials: How many, or a range of trial numbers: see `Study.merge`.
        fit_model: The model to fit, if it is not the one that makes the data. The summaries cover the
            names that it has, with the same shape, in common with `truth`.
        keep: Whether to keep each trial's estimates. Without them, memory does not grow with the trials.
        **fit_options: `fit`'s. `yerr` also applies to the simulation.

    Warns:
        FitWarning: Once, with counts, if any trial is not `ok`.

    Examples:
        >>> line = Model(terms.polynomial(1))
        >>> study(line, np.arange(20), {"theta": [1, 2], "sigma": 0.5}, trials=100).failed
        0
    """
    trials = trial_range(trials)
    if fit_options.get("shared") or fit_options.get("batched_x"):
        raise ValueError("a study's trials are independent and have one x, so shared and batched_x do not apply")
    simulator = Simulator(model, x, truth, seed, fit_options.get("yerr"))
    truth, bound = simulator.truth_and_bound()
    size = max(simulated_points() // simulator.rows, 2)
    if keep:
        each = 4 * (simulator.model.size + simulator.model.layout.size) + 1
        require_memory(8.0 * len(trials) * each, f"Keeping the estimates of {len(trials):,} trials", "Pass keep=False.")
    parts: list[Study] = []
    failures = Counter[str]()
    with progress_bar(len(trials), "trials") as progress:
        for start in range(0, len(trials), size):
            block = trials[start : start + size]
            options = _options_for(fit_options, truth, slice(start, start + size))
            y = simulator.draw(block)
            data, estimate = estimate_all(fit_model or model, x, y, progress=progress, lone=False, **options)
            result = Fit(data, flag_overflows(data, estimate))
            failures += result._failures
            parts.append(_summarise(result, block, seed, truth, bound, keep))
            parts = parts if keep else [parts[0].merge(*parts[1:])]
    whole = parts[0].merge(*parts[1:])
    warn_of_failures(failures, len(trials))
    return whole


def _options_for(options: dict[str, Any], truth: dict[str, Any], block: slice) -> dict[str, Any]:
    """Starts that are given for each trial are cut to the block."""
    init = {
        name: start[block] if name in truth and np.ndim(start) > np.ndim(truth[name]) else start
        for name, start in (options.get("init") or {}).items()
    }
    return options | {"init": init}


def _summarise(result: Fit, trials: range, seed: int, truth: dict, bound: dict, keep: bool) -> Study:
    estimates, stderr, _ = result._exported()
    intervals, tallies = result.interval(), {}
    for name, value in truth.items():
        if isinstance(estimates.get(name), np.ndarray) and estimates[name].shape[1:] == np.shape(value):
            low, high = intervals.get(name, (np.nan, np.nan))
            errors = (estimates[name] - value).reshape(len(trials), -1)
            covered = np.broadcast_to((low <= value) & (value <= high), estimates[name].shape)
            tallies[name] = Tally.of(errors, covered.reshape(errors.shape))
    truth, bound = ({name: named[name] for name in tallies} for named in (truth, bound))
    kept: tuple[Any, Any, Any] = (estimates, stderr, result.status) if keep else (None, None, None)
    return Study(trials, seed, truth, bound, result.counts, *kept, _tallies=tallies)
