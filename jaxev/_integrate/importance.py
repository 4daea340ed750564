"""Adaptive importance sampling, which goes on until its error is small and no single draw dominates."""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from jaxev._integrate.proposal import Proposal
from jaxev._integrate.target import Integral, Target, Task, Values, log_sum, resample

BLOCK = 1024
"""The draws of one round of learning."""
_FEWEST_COUNTED, _LARGEST_BLOCK = 2 * BLOCK, 4 * BLOCK

_EFFICIENT, _MOST_ROUNDS = 0.5, 8
"""Learning ends when the draws are worth this share of their number, or after so many rounds."""
_LARGEST_SHARE = 0.05
"""A draw with more of the weight than this shows a heavy tail (Chatterjee & Diaconis 2018)."""
_RELIABLE_ERROR = 0.05
_EFFECTIVE_PER_KEPT = 2
_RIDGE = 1e-9
"""Parts of a proposal may be alike, which leaves their coefficients as control variates undetermined."""


class Budget(NamedTuple):
    tolerance: float
    """The standard error of the logarithm at which to stop."""
    most: float
    """Draws."""
    kept: int
    """How many equally weighted draws to return."""


def learn(target: Target, proposal: Proposal, rng: Generator) -> Task[Proposal]:
    """The proposal, adapted to the integrand. These draws are not counted, as they would bias the integral."""
    for _ in range(_MOST_ROUNDS):
        points = proposal.draw(rng, BLOCK)
        values = yield from target(points)
        density = proposal.density(points)
        log_weights = np.where(values.cut, -np.inf, _log_ratios(values, density.log_value))
        total = log_sum(log_weights)
        if not np.isfinite(total):
            continue
        weights = np.exp(log_weights - total)
        # Truncation keeps one lucky draw from collapsing the proposal onto itself.
        truncated = np.minimum(weights, BLOCK**-0.5)
        efficient = 1 / (weights @ weights) > _EFFICIENT * BLOCK
        proposal = proposal.adapted(points, truncated / truncated.sum(), density.memberships, wholly=not efficient)
        if efficient:
            break
    return proposal


def importance_sample(target: Target, proposal: Proposal, rng: Generator, budget: Budget) -> Task[Integral]:
    sums, block = _Sums(proposal, budget.kept), _FEWEST_COUNTED
    while True:
        points = proposal.draw(rng, block)
        values = yield from target(points)
        sums.add(rng, points, values)
        integral = sums.integral(budget.tolerance)
        # How many times the draws so far it would take to meet each aim.
        needed = max(
            (integral.error / budget.tolerance) ** 2,
            _EFFECTIVE_PER_KEPT * budget.kept / integral.effective if integral.effective else np.inf,
            sums.largest_share / _LARGEST_SHARE,
        )
        if needed <= 1 or sums.draws >= budget.most:
            return integral
        wanted = min(sums.draws * (needed - 1), sums.draws, _LARGEST_BLOCK, budget.most - sums.draws)
        block = BLOCK * math.ceil(wanted / BLOCK)


def _log_ratios(values: Values, log_density: np.ndarray) -> np.ndarray:
    return np.where(values.log_value > -np.inf, values.log_value - log_density, -np.inf)


class _Sums:
    """Running sums of the weights w, each over the largest so far, and a reservoir of resampled draws.

    The chance r that a draw came from a part of the proposal has a known mean: that part's weight α. So the parts are
    control variates (Owen & Zhou 2000). With β the regression of w on r, the integral is βᵀα, and only the residuals
    add to its error.
    """

    def __init__(self, proposal: Proposal, kept: int):
        self.proposal, parts = proposal, len(proposal.weights)
        self.draws, self.log_peak, self.log_cut = 0, -np.inf, -np.inf
        self.total = self.squares = 0.0
        self.cross, self.gram = np.zeros(parts), np.zeros((parts, parts))
        self.positions, self.seeds = np.full((proposal.clouds.size, kept), np.nan), np.zeros(kept, np.uint32)

    @property
    def largest_share(self) -> float:
        return 1 / self.total if self.total else np.inf

    def add(self, rng: Generator, points: np.ndarray, values: Values) -> None:
        log_density, memberships = self.proposal.density(points)
        log_weights = _log_ratios(values, log_density)
        if values.cut.any():
            self.log_cut = np.logaddexp(self.log_cut, log_sum(log_weights[values.cut]))
            log_weights[values.cut] = -np.inf
        self.draws += len(log_weights)
        self.gram += memberships @ memberships.T
        log_peak = max(self.log_peak, log_weights.max())
        if not np.isfinite(log_peak):
            return
        weights, fade = np.exp(log_weights - log_peak), math.exp(self.log_peak - log_peak)
        self.log_peak, added = log_peak, weights.sum()
        self.total = self.total * fade + added
        self.squares = self.squares * fade**2 + weights @ weights
        self.cross = self.cross * fade + memberships @ weights
        if len(self.seeds):
            # Each kept draw is replaced by one of this block with the block's share of the weight so far.
            replaced = rng.choice(len(self.seeds), rng.binomial(len(self.seeds), added / self.total), replace=False)
            chosen = resample(rng, weights, len(replaced))
            self.positions[:, replaced], self.seeds[replaced] = points[:, chosen], values.seeds[chosen]

    def integral(self, tolerance: float) -> Integral:
        if not self.total > 0:
            return Integral.failed(*self.positions.shape)._replace(error=np.inf, log_cut=self.log_cut)
        mean, residual = self.total / self.draws, self.squares - self.total**2 / self.draws
        is_even = self.largest_share <= _LARGEST_SHARE
        # A regression on a few dominant weights would fit their noise.
        if is_even:
            slopes = np.linalg.solve(self.gram + _RIDGE * self.draws * np.eye(len(self.cross)), self.cross)
            if (controlled := slopes @ self.proposal.weights) > 0:
                mean, residual = controlled, self.squares - slopes @ self.cross
        error = math.sqrt(max(residual, _RIDGE * self.squares)) / (self.draws * mean)
        return Integral(
            self.log_peak + math.log(mean),
            error,
            is_even and error <= max(_RELIABLE_ERROR, tolerance),
            self.total**2 / self.squares,
            self.log_cut - math.log(self.draws),
            self.positions,
            self.seeds,
        )
