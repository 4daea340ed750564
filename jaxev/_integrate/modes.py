"""The first proposal, from the optima that a search has met."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from jaxev._integrate.axes import Axes
from jaxev._integrate.proposal import Proposal
from jaxev._integrate.scatter import WIDTHS, Bins, Group, Scatter, spread_weights
from jaxev._integrate.student import Clouds, floored, triangular

CLOUDS = 6

_SAME = 3.0
"""Two optima closer than this, in standard errors, are one."""
_DEEPEST = 25.0
"""An optimum this many nats below the best gets no cloud."""
_LEAST_LOG_PRECISION = 0.25
"""Along a logarithmic axis no cloud is wider than two e-folds."""
_RIDGE = 1e-12

_MODE_WEIGHT, _SPARE_WEIGHT, _SCATTERED_WEIGHT = 0.1, 0.03, 0.5
"""Beside the weight of one that the modes share by their masses."""
_SPARE_DISTANCE = 1.5
"""Of a cloud without a mode from the best, in standard errors."""
_REST_WIDTH, _LONE_WIDTH = 1.5, 4.0
"""Of the scattered part's cloud, beside scatters and without any, over that of the best mode."""

_NEIGHBOUR_LOSS = 1.5
"""A narrow peak may lie between candidates, so each bin takes its neighbours' gain, less this many nats."""
_SHARP_BINS, _SHARP_SHARE = 3, 0.99
"""A component is superfluous unless this much of its scan's mass lies within so many bins of its mode."""
_SHARP_WEIGHTS, _SUPERFLUOUS_WEIGHTS = (0.7, 0.15, 0.05, 0.04, 0.02, 0.04), (0.15, 0.1, 0.05, 0.3, 0.1, 0.3)


class Modes(NamedTuple):
    """Optima on the axes, the best first. They may repeat."""

    positions: np.ndarray
    log_heights: np.ndarray
    precisions: np.ndarray


class Scan(NamedTuple):
    """What the search saw of one group."""

    group: Group
    knots: np.ndarray
    """Values of the first dimension, with equally many bins between each two."""
    gains: np.ndarray
    """How far each component, put in each bin, lowers the cost."""


def first_proposal(axes: Axes, modes: Modes, scans: tuple[Scan, ...] = ()) -> Proposal:
    """The best mode must have a finite position."""
    positions, log_masses, precisions = _distinct(axes, modes)
    roots = _roots(precisions)
    # Clouds without a mode of their own stand around the best, and learn its skew and its tails.
    found, best = len(positions), positions[0]
    spare_centres = best + _SPARE_DISTANCE * _directions(len(best))[found:] @ roots[0]
    spare_roots = roots[0] * (1 + np.arange(found, CLOUDS) / (CLOUDS - 1))[:, None, None]
    clouds = Clouds(np.concatenate([positions, spare_centres]), np.concatenate([roots, spare_roots]))
    masses = np.exp(log_masses - log_masses.max())
    weights = np.array([*masses / masses.sum() + _MODE_WEIGHT, *[_SPARE_WEIGHT] * (CLOUDS - found), _SCATTERED_WEIGHT])

    scatters = tuple(_scatter(scan, axes, best, roots[0]) for scan in scans)
    scattered = {entry for scan in scans for component in scan.group.entries for entry in component}
    rest = np.array([entry for entry in range(len(best)) if entry not in scattered], int)
    rest_root = triangular(roots[0][:, rest]) * (_REST_WIDTH if scans else _LONE_WIDTH)
    return Proposal(clouds, scatters, rest, Clouds(best[rest][None], rest_root[None]), weights / weights.sum())


def _distinct(axes: Axes, modes: Modes) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The best optimum and then the others with the most mass: their positions, log masses and precisions."""
    high = np.isfinite(modes.log_heights) & (modes.log_heights > modes.log_heights[0] - _DEEPEST)
    high &= np.isfinite(modes.positions).all(axis=1) & np.isfinite(modes.precisions).all(axis=(1, 2))
    high[0] = True
    positions, log_heights, precisions = (array[high] for array in modes)
    # No cloud need be wider than the prior.
    least = np.where(axes.logs, _LEAST_LOG_PRECISION, _RIDGE / (1 + positions[0] ** 2))
    least = np.maximum(12 / (axes.high - axes.low) ** 2, least)
    precisions = np.where(np.isfinite(precisions), precisions, 0) * (1 + _RIDGE * np.eye(len(least))) + np.diag(least)
    log_masses = log_heights - np.linalg.slogdet(precisions)[1] / 2
    log_masses = np.where(np.isfinite(log_masses), log_masses, 0)

    chosen, left = [0], np.arange(len(positions)) > 0
    while len(chosen) < CLOUDS:
        gaps = positions - positions[chosen[-1]]
        left &= np.sum(gaps @ precisions[chosen[-1]] * gaps, axis=1) >= _SAME**2
        if not left.any():
            break
        chosen.append(int(np.argmax(np.where(left, log_masses, -np.inf))))
    return positions[chosen], log_masses[chosen], precisions[chosen]


def _roots(precisions: np.ndarray) -> np.ndarray:
    """Of their inverses. They are scaled to a unit diagonal first, so that the units of the axes do not matter."""
    scales = np.sqrt(np.abs(precisions.diagonal(0, 1, 2)))[:, None]
    strengths, directions = np.linalg.eigh(np.nan_to_num(precisions / scales / scales.mT))
    return triangular(directions.mT / np.sqrt(np.maximum(np.abs(strengths), _RIDGE))[..., None]) / scales


@cache
def _directions(size: int) -> np.ndarray:
    return np.random.default_rng(0).normal(size=(CLOUDS, size)) / math.sqrt(max(size, 1))


def _scatter(scan: Scan, axes: Axes, position: np.ndarray, root: np.ndarray) -> Scatter:
    entries, gains = np.array(scan.group.entries), scan.gains
    centres, roots = position[entries], triangular(root[:, entries].swapaxes(0, 1))
    clouds = Clouds(np.concatenate([centres] * len(WIDTHS)), np.concatenate([width * roots for width in WIDTHS]))
    gains = np.repeat(gains, math.lcm(gains.shape[1], len(scan.knots) - 1) // gains.shape[1], axis=1)
    bins = Bins(axes.low[entries].min(axis=0), axes.high[entries].max(axis=0), scan.knots, gains.shape[1])

    gains = np.clip(np.where(np.isnan(gains), 0, gains), -1e30, 1e30)
    lowered = gains - _NEIGHBOUR_LOSS
    np.maximum(gains[:, 1:], lowered[:, :-1], out=gains[:, 1:])
    np.maximum(gains[:, :-1], lowered[:, 1:], out=gains[:, :-1])
    histograms = np.exp(gains - gains.max(axis=1, keepdims=True)) * np.diff(bins.edges)
    histograms /= histograms.sum(axis=1, keepdims=True)

    near = np.abs(bins.position(centres[:, :1]) - np.arange(bins.number)) < _SHARP_BINS
    sharp = np.sum(histograms * near, axis=1, keepdims=True) > _SHARP_SHARE
    weights = spread_weights(len(entries), np.where(sharp, _SHARP_WEIGHTS, _SUPERFLUOUS_WEIGHTS))
    return Scatter(scan.group, clouds, bins, histograms, floored(weights, 0))
