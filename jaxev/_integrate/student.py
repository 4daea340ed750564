"""Multivariate Student-t densities, in NumPy. Points have the shape (dimensions, draws)."""

import math

import numpy as np
from numpy.random import Generator

DOF = 7
"""The degrees of freedom. The tails are heavy enough to cover a posterior that is not quite Gaussian."""

_PRIOR_DRAWS = 4
"""How many draws' worth of belief a cloud keeps in its old shape, for each dimension."""

TINY = 1e-300
"""Keeps a share of nothing at zero."""


def standard_draws(rng: Generator, *shape: int) -> np.ndarray:
    """Standard Student vectors, of shape (..., dimensions, draws)."""
    chi_square = rng.chisquare(DOF, (*shape[:-2], 1, shape[-1]))
    return rng.standard_normal(shape) * np.sqrt(DOF / chi_square)


def triangular(roots: np.ndarray) -> np.ndarray:
    """The upper triangular R with RᵀR = rootᵀ root. Some columns of a root give that of their marginal."""
    return np.linalg.qr(roots, mode="r")


class Clouds:
    """Several Student densities in one space.

    Attributes:
        centres: Of shape (clouds, dimensions).
        roots: Upper triangular, with `root.T @ root` the scale matrix.
        whitening: The inverse of each `root.T`.
        log_heights: The log density at each centre.
    """

    def __init__(self, centres: np.ndarray, roots: np.ndarray):
        self.centres, self.roots = centres, roots
        self.size = size = centres.shape[1]
        self.whitening = np.linalg.inv(roots).mT
        constant = math.lgamma((DOF + size) / 2) - math.lgamma(DOF / 2) - size / 2 * math.log(DOF * math.pi)
        self.log_heights = constant - np.log(np.abs(roots.diagonal(0, 1, 2))).sum(axis=1)

    def draw(self, rng: Generator, counts: np.ndarray) -> np.ndarray:
        """So many draws from each cloud in turn."""
        points, start = standard_draws(rng, self.size, counts.sum()), 0
        for centre, root, count in zip(self.centres, self.roots, counts.tolist(), strict=True):
            own = points[:, start : start + count]
            np.add(root.T @ own, centre[:, None], out=own)
            start += count
        return points

    def _squared_distances(self, points: np.ndarray) -> np.ndarray:
        """Mahalanobis's."""
        clouds, size = self.centres.shape
        gaps = points - self.centres[0][:, None]
        stacked = self.whitening.reshape(clouds * size, size)
        white = stacked * gaps if size == 1 else stacked @ gaps
        white = white.reshape(*points.shape[:-2], clouds, size, points.shape[-1])
        white -= self.whitening @ (self.centres - self.centres[0])[..., None]
        return np.einsum("...in,...in->...n", white, white)

    def log_densities(self, points: np.ndarray) -> np.ndarray:
        """At points (..., dimensions, draws), of each cloud: (..., clouds, draws)."""
        logs = self._squared_distances(points)
        logs += DOF
        np.log(logs, out=logs)
        power = (DOF + self.size) / 2
        logs *= -power
        logs += self.log_heights[:, None] + power * math.log(DOF)
        return logs

    def adapted(self, points: np.ndarray, shares: np.ndarray) -> "Clouds":
        """Moved towards the moments of the points under each cloud's `shares`, as far as their number warrants."""
        shares = shares / (shares.sum(axis=1, keepdims=True) + TINY)
        effective = shares.sum(axis=1) ** 2 / (np.einsum("cn,cn->c", shares, shares) + TINY)
        trust = (effective / (effective + _PRIOR_DRAWS * (self.size + 1)))[:, None]
        centres = trust * (shares @ points.T) + (1 - trust) * self.centres
        gaps = points - centres[..., None]
        spreads = (gaps * shares[:, None]) @ gaps.mT
        scales = trust[..., None] * spreads + (1 - trust[..., None]) * (self.roots.mT @ self.roots)
        try:
            roots = np.linalg.cholesky(scales, upper=True)
        except np.linalg.LinAlgError:
            return self
        return Clouds(centres, roots) if np.isfinite(roots).all() else self


def floored(shares: np.ndarray, least: np.ndarray | float) -> np.ndarray:
    """Mixture weights on the last axis, none of which is much below `least`."""
    shares = shares / (shares.sum(axis=-1, keepdims=True) + TINY) + least
    return shares / shares.sum(axis=-1, keepdims=True)
