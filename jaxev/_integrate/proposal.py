"""The density that importance sampling draws from, and how it learns from its own draws.

It is a mixture of joint Student-t clouds, which start at the modes, and of one *scattered* part, which draws each
component of the model on its own. Exchangeable components are kept sorted, so the clouds need cover only one of the
k! labellings. Points have the shape (dimensions, draws).
"""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from jaxev._integrate.scatter import Scatter
from jaxev._integrate.student import Clouds, floored

_LEAST_CLOUD, _LEAST_SCATTERED = 0.01, 0.15
"""Floors on the weights, so that no part which seems idle is lost."""

_NEGLIGIBLE = 1e-7
"""A draw with less of the weight than this teaches nothing."""


class Density(NamedTuple):
    log_value: np.ndarray
    memberships: np.ndarray
    """The chance that each point came from each cloud, and last from the scattered part: (parts, draws)."""


class Proposal(NamedTuple):
    clouds: Clouds
    scatters: tuple[Scatter, ...]
    rest: np.ndarray
    """The entries that belong to no scatter."""
    rest_cloud: Clouds
    """The scattered part's density in those."""
    weights: np.ndarray
    """Of each cloud, and last of the scattered part."""

    def draw(self, rng: Generator, count: int) -> np.ndarray:
        """Independent draws, in the order of the parts that they came from."""
        counts = rng.multinomial(count, self.weights)
        return np.concatenate([self.clouds.draw(rng, counts[:-1]), self.draw_scattered(rng, counts[-1])], axis=1)

    def draw_scattered(self, rng: Generator, count: int, *, folded: bool = True) -> np.ndarray:
        points = np.empty((self.clouds.size, count))
        if len(self.rest):
            points[self.rest] = self.rest_cloud.draw(rng, np.array([count]))
        for scatter in self.scatters:
            points[scatter.entries] = scatter.draw(rng, count) if folded else scatter.draw_unfolded(rng, count)
        return points

    def log_rest_density(self, points: np.ndarray) -> np.ndarray:
        return self.rest_cloud.log_densities(points[self.rest])[0] if len(self.rest) else np.zeros(points.shape[1])

    def density(self, points: np.ndarray) -> Density:
        scattered = self.log_rest_density(points)
        for scatter in self.scatters:
            scattered += scatter.log_density(points[scatter.entries])
        parts = np.concatenate([self.clouds.log_densities(points), scattered[None]])
        peak = parts.max(axis=0)
        parts -= peak
        np.exp(parts, out=parts)
        parts *= self.weights[:, None]
        total = parts.sum(axis=0)
        parts *= 1 / total
        return Density(peak + np.log(total), parts)

    def adapted(self, points: np.ndarray, weights: np.ndarray, memberships: np.ndarray, *, wholly: bool) -> "Proposal":
        """One step of expectation–maximisation on weighted draws (Cappé et al. 2008). The weights add up to one.

        The scatters take the longest, and stay as they are unless it is to adapt `wholly`.
        """
        telling = weights > _NEGLIGIBLE
        points, weights, memberships = (array.compress(telling, axis=-1) for array in (points, weights, memberships))
        shares = memberships * weights
        least = np.append(np.full(len(shares) - 1, _LEAST_CLOUD), _LEAST_SCATTERED)
        return Proposal(
            self.clouds.adapted(points, shares[:-1]),
            tuple(s.adapted(points[s.entries], shares[-1]) if wholly else s for s in self.scatters),
            self.rest,
            self.rest_cloud.adapted(points[self.rest], weights[None]) if len(self.rest) else self.rest_cloud,
            floored(shares.sum(axis=1), least),
        )
