"""From a proposal to an integral and its status."""

from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from jaxev._integrate.axes import Axes
from jaxev._integrate.importance import Budget, importance_sample
from jaxev._integrate.poles import MOST_MASS
from jaxev._integrate.proposal import Proposal
from jaxev._integrate.target import Integral, Target, Task
from jaxev._integrate.tempering import temper
from jaxev._uncertainty.status import Cause, Status


class Outcome(NamedTuple):
    """Of one data set, or with a leading axis of several."""

    log_value: Any
    error: Any
    status: Any
    effective: Any
    pole_mass: Any
    """The share of the integral that was cut out."""
    natural: Any
    """Draws of the flat parameter vector."""
    seeds: Any
    cause: Any = None
    """If the status is `DEGENERATE` or `INVALID_DATA`."""


def integral_of(
    target: Target, proposal: Proposal, rng: Generator, budget: Budget, log_cut: float = -np.inf
) -> Task[tuple[Integral, bool]]:
    """By importance sampling or, if that is unreliable, by tempering; and whether it was by tempering.

    `log_cut` is the mass that is known to lie at poles.
    """
    integral = yield from importance_sample(target, proposal, rng, budget)
    log_cut = max(log_cut, integral.log_cut)
    hopeless = _pole_mass(log_cut, integral.log_value) > MOST_MASS or not proposal.clouds.size
    tempered = not (integral.reliable or hopeless)
    if tempered:
        integral = yield from temper(target, proposal, rng, budget.kept)
    return integral._replace(log_cut=log_cut), tempered


def _pole_mass(log_cut: Any, log_value: Any) -> Any:
    return np.where(log_cut == -np.inf, 0, 1 / (1 + np.exp(log_value - log_cut)))


def conclude(integrals: Integral, axes: Axes, causes: np.ndarray) -> Outcome:
    """For a batch. `causes` are what was known to be wrong before the integrals were taken."""
    with np.errstate(all="ignore"):
        pole_mass = _pole_mass(integrals.log_cut, integrals.log_value)
        natural = axes.natural(integrals.positions.mT)
    causes = np.where((causes == Cause.REGULAR) & (pole_mass > MOST_MASS), Cause.POLE, causes).astype(np.int32)
    status = np.where(integrals.reliable & np.isfinite(integrals.log_value), Status.OK, Status.NOT_CONVERGED)
    status = np.where(causes == Cause.REGULAR, status, Status.DEGENERATE)
    status = np.where(causes // 10 == Status.INVALID_DATA, Status.INVALID_DATA, status).astype(np.int32)
    refused = causes != Cause.REGULAR
    log_value, error = (np.where(refused, np.nan, array) for array in (integrals.log_value, integrals.error))
    natural = np.where(refused[:, None, None], np.nan, natural)
    return Outcome(log_value, error, status, integrals.effective, pole_mass, natural, integrals.seeds, causes)
