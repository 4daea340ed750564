"""What the samplers ask of an integrand, and what they return.

A sampler is written for one data set, in NumPy, as a *task*: a generator that pauses wherever it needs compiled
code. The requests of many data sets can then be answered in one call.
"""

from collections.abc import Callable, Generator
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

T = TypeVar("T")

Task: TypeAlias = Generator[Any, np.ndarray, T]


class Values(NamedTuple):
    """The integrand at each of many points."""

    log_value: np.ndarray
    cut: np.ndarray
    """Whether the point is left out as close to a pole."""
    seeds: np.ndarray
    """Of any further draws that the integrand made there."""


Target: TypeAlias = Callable[[np.ndarray], Task[Values]]
"""From points of shape (dimensions, draws)."""


class Integral(NamedTuple):
    """Of one data set, or with a leading axis of several."""

    log_value: Any
    error: Any
    reliable: Any
    effective: Any
    """The effective number of draws."""
    log_cut: Any
    """The log of the mass that was met close to poles, and left out."""
    positions: np.ndarray
    """Equally weighted draws from the normalised integrand: (dimensions, draws)."""
    seeds: np.ndarray

    @classmethod
    def failed(cls, size: int, kept: int) -> "Integral":
        return cls(np.nan, np.nan, False, 0.0, -np.inf, np.full((size, kept), np.nan), np.zeros(kept, np.uint32))


def log_sum(logs: np.ndarray) -> float:
    """log Σ exp. SciPy's takes longer than a thousand draws do."""
    peak = logs.max(initial=-np.inf)
    return float(peak + np.log(np.exp(logs - peak).sum()) if np.isfinite(peak) else peak)


def resample(rng: np.random.Generator, weights: np.ndarray, count: int) -> np.ndarray:
    """Indices in proportion to the weights, in rising order, by systematic resampling."""
    cumulative = np.cumsum(weights)
    steps = (np.arange(count) + rng.random()) * (cumulative[-1] / max(count, 1))
    return np.searchsorted(cumulative[:-1], steps, side="right")
