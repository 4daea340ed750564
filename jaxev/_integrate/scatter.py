"""The part of a proposal that draws each component of a model on its own.

A component lies near its mode, where a scan found room for it, or anywhere. That covers a superfluous component,
whose position the data do not determine. Points have the shape (components, dimensions, draws).
"""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.random import Generator

from jaxev._integrate.permanent import minors, permanent
from jaxev._integrate.student import TINY, Clouds, floored, standard_draws

MOST_PERMUTED = 6
"""The density of more components than this, in any order, takes too long."""

_WIDE = 10.0
_LEAST_WEIGHT = 0.03


@dataclass(frozen=True)
class Group:
    """The entries of each component of one family, and what is done to their order after they are drawn."""

    entries: tuple[tuple[int, ...], ...]
    fold: Literal["sort", "shuffle", "keep"]


class Bins(NamedTuple):
    """The box that components lie in, with bins along its first dimension."""

    low: np.ndarray
    high: np.ndarray
    knots: np.ndarray
    """Along the first dimension. Between each two lie equally many bins, of equal width."""
    number: int

    @property
    def edges(self) -> np.ndarray:
        return np.interp(np.arange(self.number + 1), self._knot_indices, self.knots)

    @property
    def _knot_indices(self) -> np.ndarray:
        return np.arange(0.0, self.number + 1, self.number // (len(self.knots) - 1))

    def position(self, values: np.ndarray) -> np.ndarray:
        """Of values of the first dimension, counted in bins."""
        return np.interp(values, self.knots, self._knot_indices)

    def of(self, points: np.ndarray) -> np.ndarray:
        """The bin of each point, or `number` if it is outside the box."""
        inside = ((points >= self.low[:, None]) & (points <= self.high[:, None])).all(axis=-2)
        position = np.minimum(self.position(points[..., 0, :]), self.number - 1)
        return np.where(inside, position, self.number).astype(np.intp)


class Scatter:
    """One group's components, each with a mixture of its own.

    Attributes:
        modes: A cloud for each component.
        histograms: Where the scan for each found room, as the share of each bin.
        weights: For each, of five parts: its cloud; that made wider; its histogram; the group's mean histogram; and
            the whole box.
    """

    def __init__(self, group: Group, modes: Clouds, bins: Bins, histograms: np.ndarray, weights: np.ndarray):
        self.group, self.modes, self.bins, self.histograms, self.weights = group, modes, bins, histograms, weights
        self.entries = np.array(group.entries)
        self._edges = bins.edges
        widths = np.diff(self._edges)
        self._shares = histograms, histograms.mean(axis=0, keepdims=True), widths[None] / widths.sum()
        self._per_volume = 1 / (widths * np.prod((bins.high - bins.low)[1:]) + TINY)
        # The last three parts make one histogram.
        own, mean, even = self._shares
        shares = weights[:, 2:3] * own + weights[:, 3:4] * mean + weights[:, 4:] * even
        self._binned = self._tabulated(shares)
        self._cumulative = np.zeros_like(self._binned)
        np.cumsum(shares, axis=1, out=self._cumulative[:, 1:])

    def _tabulated(self, shares: np.ndarray) -> np.ndarray:
        """The density in each bin, and then outside the box."""
        table = np.zeros((len(shares), self.bins.number + 1))
        np.multiply(shares, self._per_volume, out=table[:, :-1])
        return table

    def draw_unfolded(self, rng: Generator, count: int) -> np.ndarray:
        """Each component from its own mixture."""
        components, size = self.entries.shape
        uniforms = rng.random((components, size, count))
        # The first uniform chooses the part, and within the histogram the place too.
        beyond = uniforms[:, :1] - self._cumulative[:, -1, None, None]
        steps = standard_draws(rng, components, size, count)
        steps *= np.where(beyond < self.weights[:, 0, None, None], 1, _WIDE)
        near = np.einsum("kij,kin->kjn", self.modes.roots, steps) + self.modes.centres[..., None]
        binned = self.bins.low[:, None] + uniforms * (self.bins.high - self.bins.low)[:, None]
        for own, uniform, cumulative in zip(binned, uniforms, self._cumulative, strict=True):
            own[0] = np.interp(uniform[0], cumulative, self._edges)
        return np.where(beyond < 0, binned, near)

    def draw(self, rng: Generator, count: int) -> np.ndarray:
        points = self.draw_unfolded(rng, count)
        if self.group.fold == "keep":
            return points
        ranks = points[:, 0] if self.group.fold == "sort" else rng.random(points[:, 0].shape)
        return np.take_along_axis(points, np.argsort(ranks, axis=0)[:, None], axis=0)

    def _near_parts(self, points: np.ndarray) -> list[np.ndarray]:
        squares, parts = self.modes.squared_distances(points), []
        for weight, scale in zip(self.weights.T, (1, _WIDE), strict=False):
            part = self.modes.log_densities_at(squares, scale)
            np.exp(part, out=part)
            part *= weight[:, None]
            parts.append(part)
        return parts

    def densities(self, points: np.ndarray) -> np.ndarray:
        """The density of each point as each component: (points, components, draws)."""
        total, wide = self._near_parts(points)
        total += wide
        total += self._binned.take(self.bins.of(points), axis=1).swapaxes(0, 1)
        return total

    def log_density(self, points: np.ndarray) -> np.ndarray:
        matrix = self.densities(points)
        if self.group.fold == "keep":
            return np.log(matrix.diagonal()).sum(axis=1)
        logs = np.log(permanent(matrix))
        if self.group.fold == "shuffle":
            return logs - math.lgamma(len(points) + 1)
        return np.where((points[1:, 0] >= points[:-1, 0]).all(axis=0), logs, -np.inf)

    def adapted(self, points: np.ndarray, shares: np.ndarray) -> "Scatter":
        """With each part weighted by how much of the points, under these `shares`, it accounts for."""
        cells, parts = self.bins.of(points), self._near_parts(points)
        for weight, part in zip(self.weights.T[2:], self._shares, strict=True):
            parts.append(weight[:, None] * self._tabulated(part).take(cells, axis=1).swapaxes(0, 1))
        matrix = sum(parts[1:], parts[0])
        # The chance that a point was drawn as a component, over its density as that component.
        others = np.eye(len(points))[..., None] if self.group.fold == "keep" else minors(matrix)
        others = others * (shares / (np.sum(others * matrix, axis=1, keepdims=True) + TINY))
        uses = np.stack([np.einsum("ikn,ikn->k", others, part) for part in parts], axis=1)
        if not np.isfinite(uses).all():
            return self
        return Scatter(self.group, self.modes, self.bins, self.histograms, floored(uses, _LEAST_WEIGHT))
