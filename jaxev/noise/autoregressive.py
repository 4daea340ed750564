"""First-order autoregressive noise, and the times of its points."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxev._model.arrays import Encoder, array_library, chosen, concrete, numeric, only_column
from jaxev._model.free import Free
from jaxev._model.missing import masked
from jaxev._model.noise import Noise, noise_level
from jaxev._model.part import Ref, Values
from jaxev._model.tables import Selector, is_table
from jaxev._model.transforms import Transform
from jaxev._model.whitening import Independent, Markov, Whitening

_OFF_GRID = 1e-3
"""Times that are this close to a grid, in steps, are on it."""

_SHORTEST_STEP, _LONGEST_STEP = 2e-3, 1e9
"""Between these steps, a correlation over one of them is a float over a lag of 1 too."""

_NARROWEST = 1e-9
"""The least range of a free correlation over a step."""

_SPARSEST = 8
"""Times count as a grid with gaps while the median gap is at most this many steps."""


class AR1(Noise):
    """First-order autoregressive noise, in O(N): the covariance is σ² ρ^|i − j|, times any yerrᵢ yerrⱼ.

    σ is the marginal standard deviation. i and j are row numbers, or the times in the part of x that `on` names.
    The cost, θ and their errors do not depend on the unit of time.

    Args:
        rho: Free by default. It can be negative only if the times lie on a regular grid, and its sign is then that of
            the correlation between neighbours.
        lag: The time over which the correlation is ρ. It is 1 by default; but if `rho` is not given and the typical
            step is under 0.002 or over 10⁹, where ρ would round to 0 or to 1, it is that step.
        rows: That the rows are in time order although x is not sorted. Without it or `on`, such an x is refused.
    """

    scales = ("sigma",)
    levelled = True
    correlated = True
    lag: Any = 1.0
    rows = False
    regular: Any = False
    """Once it has met the data: whether their times are whole steps apart."""
    step: Any = None
    """If rho is tuned as the correlation over a step of the data: that step, in units of the user's lag."""

    def __init__(
        self, rho: Any = None, sigma: Any = None, *, on: Selector = None, lag: float | None = None, rows: bool = False
    ):
        if isinstance(rho, int | float) and not -1 < rho < 1:
            raise ValueError(f"rho must lie strictly between -1 and 1, not at {rho}")
        if (lag is not None and (on is None or not 0 < lag < np.inf)) or (on is not None and rows):
            raise ValueError("lag must be a positive time, and needs on=; rows=True excludes on=")
        self.on, self.rows = on, rows
        self.lag = float(lag) if lag is not None else None if rho is None else 1.0
        rho = float(rho) if isinstance(rho, int) else rho
        self.set_params(rho=Free(-1, 1) if rho is None else rho, sigma=noise_level(sigma))

    def meet(self, x: Any) -> tuple[Noise, Encoder]:
        """Times are counted in typical steps, over which ρ is neither too close to 0 nor to 1 for a float."""
        if self.on is None:
            return self, RowNumbers(x)
        clock = Clock.of(self.on, x)
        lag = self.lag
        if lag is None:
            representable = (clock.step >= _SHORTEST_STEP) & (clock.step <= _LONGEST_STEP)
            lag = array_library(clock.step).where(representable, 1.0, clock.step)[()]
        return self._timed(clock, lag)

    def recall(self, times: Any = None, clock: dict[str, Any] | None = None, lag: Any = None) -> tuple[Noise, Encoder]:
        """As `meet`, given what that took from x: its one column, or else the fields of the clock."""
        return (self, RowNumbers(times)) if clock is None else self._timed(Clock(self.on, **clock), lag)

    def _timed(self, clock: "Clock", lag: Any) -> tuple[Noise, Encoder]:
        step, rho = clock.step / lag, self.params["rho"]
        if not isinstance(rho, Free):
            if clock.regular is False:
                return self, Clock(self.on, 0.0, lag, False)
            return self.replace(params={**self.params, "rho": signed_power(rho, step)}, regular=clock.regular), clock
        if clock.regular is False and np.any(rho.low < 0):
            if np.any(rho.high <= 0):
                raise ValueError(f"a negative rho needs times on a regular grid, which those of x[{self.on!r}] are not")
            rho = Free(0, rho.high, init=rho.init, prior=rho.prior)
        if np.isscalar(step) and np.any(signed_power(rho.high, step) - signed_power(rho.low, step) < _NARROWEST):
            raise ValueError(
                f"the bounds of rho are over a lag of {lag:g}, and leave it no range over the step of {clock.step:g} "
                "between the times: pass lag=, with the time that you mean"
            )
        return self.replace(params={**self.params, "rho": rho}, lag=lag, step=step, regular=clock.regular), clock

    def check_rows(self, x: Any, columns: Sequence[Selector], batch: tuple[int, ...]) -> None:
        if self.on is None and not self.rows:
            require_time_order(x, [chosen(x, on) for on in columns], batch)

    def transform(self, keyword: str) -> Transform:
        return PerStep() if keyword == "rho" and self.step is not None else super().transform(keyword)

    def lower_limits(self, x: Any, present: Array) -> dict[str, Array]:
        """If all the lags of a data set are even, ρ and −ρ fit it alike, and the positive one is meant."""
        times = jnp.arange(len(present)) if x is None else x
        lags = jnp.round(times - times[jnp.argmax(present)])
        return {"rho": jnp.where(jnp.any(present & (lags % 2 == 1)), -1.0, 0.0)}

    def covariance(self, values: Values, first: Any, second: Any) -> Array:
        rho, lag = self.resolve(values)["rho"], jnp.abs(first[0] - second[0])
        correlation = jnp.abs(rho) ** lag * jnp.where(rho < 0, jnp.cos(jnp.pi * lag), 1)
        return correlation if first[1] is None else correlation * first[1] * second[1]

    def whitening(self, values: Values, x: Any, yerr: Array | None, present: Array) -> Whitening:
        rho = jnp.asarray(self.resolve(values)["rho"])
        times = jnp.arange(len(present), dtype=rho.dtype) if x is None else x
        return Markov(rho, times, Independent(yerr, present), self.regular)

    @property
    def level_is_reciprocal(self) -> bool:
        """σ² is the innovations' variance over 1 − ρ²."""
        return isinstance(self.params.get("rho"), Ref)

    def bound_advice(self, keyword: str, bound: float) -> str | None:
        if keyword == "rho" and abs(bound) == 1:
            return "The residuals wander like a random walk: add the trend that the model lacks, or fix rho."
        if keyword == "rho" and bound == 0:
            return (
                "The residuals show no positive correlation. Use White noise; or, to allow a negative one, number the "
                "times on a regular grid."
            )
        return None

    def notes(self, params: Mapping[str, Any]) -> list[str]:
        if self.step is None:
            return []
        if np.isclose(self.step, 1):
            return [] if self.lag == 1 else [f"rho is over a lag of {self.lag:.6g}."]
        step, rho = self.step * self.lag, np.nanmedian(params["rho"])
        return [
            f"rho is over a lag of {self.lag:g}. Over the typical step of {step:.6g}, which lag= can name, it is "
            f"{rho:.4g}."
        ]


@dataclass(frozen=True)
class PerStep(Transform):
    """A correlation that is stated over the user's lag, and tuned over a typical step of the times."""

    restates = True

    def stated(self, reported: Any, owner: AR1) -> Any:
        return _over_lags(reported, 1 / owner.step)

    def from_stated(self, stated: Any, owner: AR1) -> Any:
        return _over_lags(stated, owner.step)

    @np.errstate(all="ignore")
    def stated_slope(self, reported: np.ndarray, owner: AR1) -> np.ndarray:
        power = 1 / owner.step
        return power * np.abs(reported) ** (power - 1)


def _over_lags(rho: Any, lags: Any) -> Any:
    """`signed_power`, with a finite derivative at zero."""
    library = array_library(rho, lags)
    return library.where(rho == 0, rho, signed_power(library.where(rho == 0, 1, rho), lags))


def signed_power(value: Any, power: Any) -> Any:
    """A correlation over one lag, as one over `power` lags."""
    return array_library(value, power).sign(value) * abs(value) ** power


@dataclass(frozen=True, eq=False)
class Clock:
    """Reads times as a number of steps from a first one."""

    on: Selector
    first: Any
    step: Any
    regular: Any
    """Whether each data set's times are whole steps apart."""

    @classmethod
    def of(cls, on: Selector, x: Any) -> "Clock":
        times = _times(x, on)
        library = jnp if isinstance(times, jax.core.Tracer) else np
        times = jax.lax.stop_gradient(times) if library is jnp else np.asarray(times)
        gaps = library.diff(library.sort(times, axis=-1), axis=-1)
        if library is np and np.any(gaps == 0):
            raise ValueError(f"AR1(on={on!r}) needs distinct times, but some are repeated")
        if library is np and not np.isfinite(gaps).any():
            return cls(on, 0.0, 1.0, True)
        least, median = library.nanmin(gaps), library.nanmedian(gaps)
        multiples = library.round(gaps / least)
        spacing = library.nansum(gaps) / library.nansum(multiples)
        regular = (library.nanmax(abs(gaps / spacing - multiples)) < _OFF_GRID) & (median <= _SPARSEST * least)
        step = library.where(regular, spacing, median)[()]
        return cls(on, library.nanmin(times), step, regular if library is jnp else bool(regular))

    def __call__(self, x: Any) -> Any:
        return (_times(x, self.on) - self.first) / self.step


def _times(x: Any, on: Selector) -> Any:
    return numeric(chosen(x, on), f"x[{on!r}]")


class RowNumbers:
    """Places new points among the fitted rows, which is possible when x is one increasing column."""

    def __init__(self, x: Any):
        self.fitted = x

    def __call__(self, x: Any) -> None:
        return None

    def kept(self) -> "RowNumbers":
        """With its own copy of the column, if x is one."""
        column = _one_column(self.fitted)
        return RowNumbers(None if column is None else column.copy())

    def locate(self, x: Any) -> np.ndarray:
        old, new = _one_column(self.fitted), numeric(only_column(x), "x") if not is_table(only_column(x)) else None
        rows = np.flatnonzero(np.isfinite(old)) if old is not None and old.ndim == 1 else np.zeros(0, int)
        if old is None or new is None or len(rows) < 2 or np.any(np.diff(old[rows]) <= 0):
            raise ValueError("AR1 cannot tell where new points lie in time: name the times with AR1(on=...)")
        old, new = old[rows], concrete(new, "AR1")
        before = np.minimum(new - old[0], 0) * (rows[1] - rows[0]) / (old[1] - old[0])
        after = np.maximum(new - old[-1], 0) * (rows[-1] - rows[-2]) / (old[-1] - old[-2])
        return np.interp(new, old, rows) + before + after


def _one_column(x: Any) -> np.ndarray | None:
    """The values of x, if it is one concrete array of numbers."""
    x = only_column(x)
    try:
        values = None if x is None or is_table(x) else numeric(x, "x")
    except (TypeError, ValueError):
        return None
    return None if values is None or isinstance(values, jax.core.Tracer) else np.asarray(values)


def require_time_order(x: Any, read: list[Any], batch: tuple[int, ...]) -> None:
    """Refuse to take rows as time if x looks like times out of order.

    That is so if a column that is `read`, or the only one, is not sorted: unless another column is, and this one is
    not an even grid, so that it is a covariate.
    """
    whole, witnesses = _one_column(x), []
    if whole is not None and whole.shape[len(batch) + 1 :] in [(), (1,)] and whole.ndim > len(batch):
        read = [whole.reshape(whole.shape[: len(batch) + 1])]
    elif is_table(x):
        witnesses = [masked(column, "x") for _, column in x.items() if not isinstance(column, jax.core.Tracer)]
    elif whole is not None:
        witnesses = list(np.moveaxis(whole, -1, 0))
    columns = [column for column in map(_one_column, read) if column is not None and column.ndim == len(batch) + 1]
    unsorted = [column for column in columns if not _is_sorted(column)]
    if unsorted and (any(map(_is_even_grid, unsorted)) or not any(map(_orders_rows, witnesses))):
        raise ValueError(
            "AR1 takes the rows to be in time order, but x is not sorted. Sort the rows, or name the times with "
            "AR1(on=...); or pass AR1(rows=True) if the rows are in time order and x is not time"
        )


def _is_sorted(values: np.ndarray) -> bool:
    """Rising or falling along the last axis, apart from NaN."""
    rising = ~np.any(values < np.fmax.accumulate(values, axis=-1), axis=-1)
    falling = ~np.any(values > np.fmin.accumulate(values, axis=-1), axis=-1)
    return bool(np.all(rising | falling))


def _is_even_grid(values: np.ndarray) -> bool:
    """Whether the values are distinct, and most lie equally far apart once they are sorted."""
    gaps = np.diff(np.sort(values, axis=-1), axis=-1)
    gaps = gaps[np.isfinite(gaps)]
    return bool(np.all(gaps > 0) and np.mean(gaps < (1 + _OFF_GRID) * gaps.min()) > 0.5)


def _orders_rows(column: np.ndarray) -> bool:
    """Whether it rises from each row that is present to the next."""
    if column.dtype.kind not in "fiuM" or not column.ndim:
        return False
    values = np.ma.getdata(column)
    present = ~np.ma.getmaskarray(column) & (values == values)
    rows = zip(values.reshape(-1, values.shape[-1]), present.reshape(-1, values.shape[-1]), strict=True)
    return all(np.all(row[kept][1:] > row[kept][:-1]) for row, kept in rows)
