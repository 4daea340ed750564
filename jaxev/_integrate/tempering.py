"""The robust fallback: tempered sequential Monte Carlo, from the proposal q to the integrand f.

Particles follow q^(1 − β) f^β as β rises from 0 to 1. The mean weight of each step multiplies the integral.
"""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from jaxev._integrate.proposal import Proposal
from jaxev._integrate.target import Integral, Target, Task, log_sum, resample

_RUNS, _PARTICLES, _MOST_STAGES = 8, 1024, 100
_LARGEST_ERROR = 0.25
_EFFECTIVE_SHARE = 0.7
"""Each step in β is as long as leaves the particles worth this share of their number."""
_SHORTEST_STEP = 1e-300
_FEWEST_MOVES, _MOVES_PER_DIMENSION = 10, 2
_JUMP_DECADES = (-1.7, 0.2)
"""The range of a jump's length, in logarithm. Those above one are cut to one, which leaps between modes."""


class _Particles(NamedTuple):
    """The draws are on the last axis."""

    positions: np.ndarray
    log_start: np.ndarray
    """log q where f is positive and not cut out; elsewhere −∞."""
    log_ratio: np.ndarray
    """log f/q there; elsewhere zero."""
    seeds: np.ndarray

    def at(self, chosen: np.ndarray) -> "_Particles":
        return _Particles(*(array[..., chosen] for array in self))

    def log_density(self, power: float) -> np.ndarray:
        return self.log_start + power * self.log_ratio


class _Run(NamedTuple):
    log_value: float
    finished: bool
    particles: _Particles


def temper(target: Target, proposal: Proposal, rng: Generator, kept: int) -> Task[Integral]:
    """Independent runs, whose scatter gives the error."""
    runs = []
    for _ in range(_RUNS):
        runs.append((yield from _run(target, proposal, rng)))
    log_values = np.array([run.log_value for run in runs])
    log_total = log_sum(log_values)
    if not np.isfinite(log_total):
        return Integral.failed(proposal.clouds.size, kept)
    weights = np.exp(log_values - log_total)
    error = np.std(weights, ddof=1) * _RUNS**0.5
    reliable = all(run.finished for run in runs) and np.std(log_values, ddof=1) / _RUNS**0.5 < _LARGEST_ERROR
    particles = _Particles(*(np.concatenate(arrays, -1) for arrays in zip(*(r.particles for r in runs), strict=True)))
    draws = particles.at(rng.permutation(resample(rng, np.repeat(weights, _PARTICLES), kept)))
    effective = min(error**-2, _RUNS * _PARTICLES)
    return Integral(log_total - np.log(_RUNS), error, reliable, effective, -np.inf, draws.positions, draws.seeds)


def _run(target: Target, proposal: Proposal, rng: Generator) -> Task[_Run]:
    # Only draws where the integrand is positive start, which scales the result by their share.
    particles = yield from _evaluated(target, proposal, proposal.draw(rng, _PARTICLES))
    alive = particles.log_start > -np.inf
    if not alive.any():
        return _Run(-np.inf, False, particles)
    particles, log_value, power = particles.at(resample(rng, alive, _PARTICLES)), np.log(alive.mean()), 0.0

    for _ in range(_MOST_STAGES):
        step = _longest_step(particles.log_ratio, 1 - power)
        power = 1.0 if step == 1 - power else power + step
        log_total = log_sum(step * particles.log_ratio)
        log_value += log_total - np.log(_PARTICLES)
        particles = particles.at(resample(rng, np.exp(step * particles.log_ratio - log_total), _PARTICLES))
        if power == 1:
            break
        particles = yield from _moved(target, proposal, rng, particles, power)
    return _Run(log_value, power == 1, particles)


def _moved(target: Target, proposal: Proposal, rng: Generator, start: _Particles, power: float) -> Task[_Particles]:
    """By Metropolis's steps, which keep their distribution at this power."""
    particles = start
    for _ in range(_FEWEST_MOVES + _MOVES_PER_DIMENSION * len(start.positions)):
        trials = yield from _evaluated(target, proposal, particles.positions + _jumps(rng, start.positions))
        accepted = trials.log_density(power) - particles.log_density(power) > -rng.standard_exponential(_PARTICLES)
        particles = _Particles(*(np.where(accepted, *pair) for pair in zip(trials, particles, strict=True)))
    return particles


def _evaluated(target: Target, proposal: Proposal, positions: np.ndarray) -> Task[_Particles]:
    values = yield from target(positions)
    log_start, possible = np.full(_PARTICLES, -np.inf), ~values.cut & (values.log_value > -np.inf)
    log_start[possible] = proposal.density(positions.compress(possible, axis=1)).log_value
    log_ratio = np.subtract(values.log_value, log_start, out=np.zeros(_PARTICLES), where=log_start > -np.inf)
    return _Particles(positions, log_start, log_ratio, values.seeds)


def _longest_step(log_ratios: np.ndarray, most: float) -> float:
    from scipy.optimize import brentq

    lowered = log_ratios - log_ratios.max()

    def excess(log_step: float) -> float:
        weights = np.exp(np.exp(log_step) * lowered)
        return weights.sum() ** 2 / (weights @ weights) - _EFFECTIVE_SHARE * len(weights)

    ends = np.log([_SHORTEST_STEP, most])
    if excess(ends[1]) >= 0:
        return most
    return _SHORTEST_STEP if excess(ends[0]) <= 0 else min(np.exp(brentq(excess, *ends, xtol=1e-3)), most)


def _jumps(rng: Generator, others: np.ndarray) -> np.ndarray:
    """Differential evolution: the difference of two particles, whole or shortened."""
    first, second = rng.integers(_PARTICLES, size=(2, _PARTICLES))
    lengths = np.minimum(10 ** rng.uniform(*_JUMP_DECADES, _PARTICLES), 1)
    return lengths * (others[:, first] - others[:, second])
