"""The first proposal, from the optima that a search has met."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxev._integrate.axes import Axes
from jaxev._integrate.proposal import Group, Proposal, Scatter
from jaxev._search.grid import Grid

CLOUDS = 6
_SAME = 3.0
"""Two optima closer than this, in standard errors, are one."""


def first_proposal(
    axes: Axes,
    positions: Array,
    log_heights: Array,
    precisions: Array,
    groups: tuple[Group, ...] = (),
    scans: tuple[tuple[Grid, Array], ...] = (),
) -> Proposal:
    """The first optimum must be the best. For each group, `scans` holds its grid and each component's gains in bins."""
    size = positions.shape[1]
    span = axes.high - axes.low
    # No cloud need be wider than the prior, nor, along a logarithmic axis, than a few e-folds.
    logarithmic = axes.layout.variances | axes.layout.logs
    least = jnp.maximum(12 / span**2, jnp.where(logarithmic, 0.25, 1e-12 / (1 + positions[0] ** 2)))
    precisions = precisions * (1 + 1e-12 * np.eye(size)) + jnp.diag(least)
    masses = log_heights - jnp.linalg.slogdet(precisions)[1] / 2
    masses = jnp.where(jnp.isfinite(masses) & (log_heights > log_heights[0] - 25), masses, -jnp.inf)

    def take(masses: Array, rank: Array) -> tuple[Array, tuple[Array, Array]]:
        best = jnp.where(rank == 0, 0, jnp.argmax(masses))
        gaps = positions - positions[best]
        same = jnp.sum(gaps @ precisions[best] * gaps, axis=1) < _SAME**2
        return jnp.where(same, -jnp.inf, masses), (best, masses[best])

    chosen, masses = lax.scan(take, masses, jnp.arange(CLOUDS))[1]
    roots = jnp.linalg.cholesky(jnp.linalg.inv(precisions[chosen])).mT
    # Clouds without a mode of their own stand around the best, and learn its skew and its tails.
    spare = masses == -jnp.inf
    steps = np.random.default_rng(0).normal(size=(CLOUDS, size)) * (np.arange(CLOUDS) > 0)[:, None] / size**0.5
    centres = jnp.where(spare[:, None], positions[0] + 1.5 * steps @ roots[0], positions[chosen])
    roots = jnp.where(spare[:, None, None], roots[0] * np.linspace(1, 2, CLOUDS)[:, None, None], roots)
    shares = jnp.append(jnp.nan_to_num(jax.nn.softmax(masses)) + jnp.where(spare, 0.03, 0.1), 0.5)
    covariance = roots[0].T @ roots[0]
    scatters = tuple(_scatter(g, *scan, axes, positions[0], covariance) for g, scan in zip(groups, scans, strict=True))
    return Proposal(
        jnp.concatenate([centres, centres[:1]]),
        jnp.concatenate([roots, (1.5 if groups else 4) * roots[:1]]),
        jnp.log(shares / jnp.sum(shares)),
        scatters,
    )


def _scatter(group: Group, grid: Grid, gains: Array, axes: Axes, position: Array, covariance: Array) -> Scatter:
    entries = np.array(group.entries)
    roots = jnp.linalg.cholesky(covariance[entries[:, :, None], entries[:, None]]).mT
    # A narrow peak may lie between candidates, so each bin takes some of its neighbours' gain.
    padded = jnp.pad(jnp.nan_to_num(gains, neginf=-1e30), ((0, 0), (1, 1)), mode="edge")
    gains = jnp.maximum(padded[:, 1:-1], jnp.maximum(padded[:, :-2], padded[:, 2:]) - 1.5)
    widths = jnp.diff(grid.first().place(jnp.linspace(0, 1, gains.shape[1] + 1)[:, None])[:, 0])
    histograms = jax.nn.softmax(gains + jnp.log(widths), axis=1)
    # A component whose scan is spread out is superfluous, and starts with little weight near its mode.
    sharp = jnp.sum(
        histograms
        * (jnp.abs(grid.first_unit(position[entries[:, 0]])[0][:, None] * len(widths) - jnp.arange(len(widths))) < 3),
        axis=1,
    )
    shares = jnp.where(
        (sharp > 0.99)[:, None], np.array([0.8, 0.1, 0.04, 0.02, 0.04]), np.array([0.2, 0.1, 0.3, 0.1, 0.3])
    )
    low, high = jnp.min(axes.low[entries], axis=0), jnp.max(axes.high[entries], axis=0)
    return Scatter(position[entries], roots, histograms, jnp.log(shares), grid, low, high)
