"""The part of a proposal that draws each component of a model on its own.

A component lies near its mode, where a scan found room for it, or anywhere. That covers a superfluous component,
whose position the data do not determine. Points have the shape (components, dimensions, draws).
"""

import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.random import Generator

from jaxev._integrate.permanent import minors, permanent
from jaxev._integrate.student import TINY, Clouds, floored, standard_draws

MOST_PERMUTED = 6
"""The density of more components than this, in any order, takes too long."""

WIDTHS = (1.0, 3.0, 10.0)
"""Each component's mode starts with clouds of these widths, over that of the Laplace approximation."""

_LEAST_OWN, _LEAST_OTHERS = 0.02, 0.02
"""Floors on a component's weights: of each part of its own, and of all the other components' clouds of one width."""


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
        clouds: For each of the `WIDTHS` in turn, one at each component's mode. Any component may use any of them, as
            when a superfluous one takes a share of a real peak.
        histograms: Where the scan for each component found room, as the share of each bin.
        weights: For each component: of every cloud; of its histogram; of the group's mean histogram; and of the box.
    """

    def __init__(self, group: Group, clouds: Clouds, bins: Bins, histograms: np.ndarray, weights: np.ndarray):
        self.group, self.clouds, self.bins, self.histograms, self.weights = group, clouds, bins, histograms, weights
        self.entries = np.array(group.entries)
        self._edges = bins.edges
        widths = np.diff(self._edges)
        self._shares = own, mean, even = histograms, histograms.mean(axis=0, keepdims=True), widths[None] / widths.sum()
        self._per_volume = 1 / (widths * np.prod((bins.high - bins.low)[1:]) + TINY)
        # The last three parts make one histogram.
        shares = weights[:, -3:-2] * own + weights[:, -2:-1] * mean + weights[:, -1:] * even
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
        binned = self.bins.low[:, None] + uniforms * (self.bins.high - self.bins.low)[:, None]
        # The first uniform chooses the part, and within the histogram the place too.
        beyond, chosen = uniforms[:, 0] - self._cumulative[:, -1:], np.empty((components, count), np.intp)
        for k, ends in enumerate(np.cumsum(self.weights[:, :-4], axis=1)):
            binned[k, 0] = np.interp(uniforms[k, 0], self._cumulative[k], self._edges)
            chosen[k] = np.searchsorted(ends, beyond[k])
        roots, centres = (array.T.take(chosen, axis=-1) for array in (self.clouds.roots, self.clouds.centres))
        near = np.einsum("jikn,ikn->jkn", roots, standard_draws(rng, size, components * count).reshape(centres.shape))
        return np.where(beyond[:, None] < 0, binned, (near + centres).swapaxes(0, 1))

    def draw(self, rng: Generator, count: int) -> np.ndarray:
        points = self.draw_unfolded(rng, count)
        if self.group.fold == "keep":
            return points
        ranks = points[:, 0] if self.group.fold == "sort" else rng.random(points[:, 0].shape)
        return np.take_along_axis(points, np.argsort(ranks, axis=0)[:, None], axis=0)

    def _cloud_densities(self, points: np.ndarray) -> np.ndarray:
        logs = self.clouds.log_densities(points)
        return np.exp(logs, out=logs)

    def _mixed(self, cloud_densities: np.ndarray, cells: np.ndarray) -> np.ndarray:
        total = self.weights[:, :-3] @ cloud_densities
        total += self._binned.take(cells, axis=1).swapaxes(0, 1)
        return total

    def densities(self, points: np.ndarray) -> np.ndarray:
        """The density of each point as each component: (points, components, draws)."""
        return self._mixed(self._cloud_densities(points), self.bins.of(points))

    def log_density(self, points: np.ndarray) -> np.ndarray:
        matrix = self.densities(points)
        if self.group.fold == "keep":
            return np.log(matrix.diagonal()).sum(axis=1)
        logs = np.log(permanent(matrix))
        if self.group.fold == "shuffle":
            return logs - math.lgamma(len(points) + 1)
        return np.where((points[1:, 0] >= points[:-1, 0]).all(axis=0), logs, -np.inf)

    def adapted(self, points: np.ndarray, shares: np.ndarray) -> "Scatter":
        """One step of expectation–maximisation on the points, each of which has this share of the weight."""
        components, size, count = points.shape
        near, cells = self._cloud_densities(points), self.bins.of(points)
        matrix = self._mixed(near, cells)
        # The chance that a point was drawn as a component, over its density as that component.
        chances = np.eye(components)[..., None] if self.group.fold == "keep" else minors(matrix)
        chances = chances * (shares / (np.sum(chances * matrix, axis=1, keepdims=True) + TINY))
        binned = [np.einsum("ikn,kin->k", chances, self._tabulated(part).take(cells, axis=1)) for part in self._shares]
        uses = self.weights * np.column_stack([np.sum(chances @ near.mT, axis=0), *binned])
        if not np.isfinite(uses).all():
            return self
        cloud_shares = (near * (self.weights[:, :-3].T @ chances)).swapaxes(0, 1).reshape(-1, components * count)
        clouds = self.clouds.adapted(points.swapaxes(0, 1).reshape(size, -1), cloud_shares)
        least = spread_weights(components, [_LEAST_OWN] * (len(WIDTHS) + 3))
        return Scatter(self.group, clouds, self.bins, self.histograms, floored(uses, least))


def spread_weights(components: int, own: Any) -> np.ndarray:
    """A table of weights, from those of each component's own clouds and histograms."""
    own = np.broadcast_to(own, (components, len(WIDTHS) + 3))
    clouds = np.where(np.eye(components, dtype=bool)[:, None], own[:, :-3, None], _LEAST_OTHERS / components)
    return np.concatenate([clouds.reshape(components, -1), own[:, -3:]], axis=1)
