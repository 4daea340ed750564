"""Zellner's g-prior, with g given or integrated over its hyper-g/n prior (Liang et al. 2008, a = 3)."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxev._linalg.small import square_root
from jaxev._linalg.vectors import Blocks
from jaxev.kernels.marginal import BlockPrior, Priors, Solution, dense, flat_mask, prior_mean, solve

Cost = Callable[[Array, Array], Array]
"""The cost as a function of the RSS and the log determinant."""

_NODES = 96


def quadrature(g: Array | None, signal: Array, size: int, points: Array, count: int = _NODES) -> tuple[Array, Array]:
    """Values of g and their log weights, dense around `signal`, the mean square that each column explains."""
    if g is None:
        width = np.sqrt(2 / size)
        grid, step = np.linspace(-1, 1, count, retstep=True)
        reach = np.arcsinh(32 / width)
        offsets = jnp.asarray(width * np.sinh(reach * grid), signal.dtype)
        spacing = jnp.asarray(width * reach * step * np.cosh(reach * grid), signal.dtype)
        nodes = lax.stop_gradient(jnp.maximum(signal, 1)) * jnp.exp(offsets)
        return nodes, jnp.log(nodes * spacing / (2 * points)) - 1.5 * jnp.log1p(nodes / points)
    return jnp.reshape(g, 1), jnp.zeros(1, signal.dtype)


def held_at_zero(priors: Priors, chosen: tuple[bool, ...]) -> Priors:
    """The priors with each chosen block, which is flat, held at zero."""
    return tuple(p.without_flat() if c else p for p, c in zip(priors, chosen, strict=True))


def shrink(null: Solution, full: Solution, nodes: Array, size: int) -> tuple[Array, Array]:
    """The RSS and log determinant at each g, from the fits without the columns and with them flat."""
    return full.rss + (null.rss - full.rss) / (1 + nodes), null.log_det + size / 2 * jnp.log1p(nodes)


def blend(null: Solution, full: Solution, nodes: Array, weights: Array, size: int, variance: Array) -> Solution:
    """The posterior, averaged over g. It is linear in the shrinkage g/(1 + g)."""
    left = jnp.sum(weights / (1 + nodes))
    spread = jnp.sum(weights * (1 / (1 + nodes) - left) ** 2) / variance
    mixed = jax.tree.map(lambda a, b: b + left * (a - b), null, full)
    gap = (full.mean - null.mean)[:, None]
    parts = [(left, null.root), (1 - left, full.root), (spread, gap)]
    root = jnp.concatenate([jnp.sqrt(lax.stop_gradient(w)) * lax.stop_gradient(r) for w, r in parts], axis=1)
    log_det = jnp.sum(weights * shrink(null, full, nodes, size)[1])
    cov = mixed.cov + spread * gap * gap.T
    return mixed._replace(cov=cov, root=root, log_det=log_det, singular=full.singular)


def beside_gaussians(columns: Blocks, y: Array, priors: Priors, chosen: tuple[bool, ...], nodes: Array) -> Solution:
    """One solution for each g, where other Gaussian blocks leave no closed form."""
    inside = np.concatenate([np.full(len(p.flat), c) for p, c in zip(priors, chosen, strict=True)])
    unit = solve(columns, y, tuple(prior.scaled(jnp.zeros((), y.dtype)) for prior in priors))
    covariance = unit.cov * np.outer(inside, inside)
    rest = held_at_zero(priors, chosen)
    root = square_root(covariance[inside][:, inside])
    root = jnp.zeros_like(covariance).at[np.ix_(inside, inside)].set(root)

    def at(g: Array) -> Solution:
        prior = BlockPrior(
            prior_mean(rest, y),
            dense([prior.covariance for prior in rest]) + g * covariance,
            dense([prior.root for prior in rest]) + jnp.sqrt(lax.stop_gradient(g)) * root,
            tuple(flat_mask(rest).tolist()),
        )
        return solve(columns, y, (prior,))._replace(singular=unit.singular)

    return jax.vmap(at)(nodes)


def average(solutions: Solution, weights: Array, variance: Array) -> Solution:
    """The mean and covariance of a mixture of solutions."""
    mixed = jax.tree.map(lambda leaf: jnp.tensordot(weights, leaf, 1, precision="highest"), solutions)
    gaps = solutions.mean - mixed.mean
    cov = mixed.cov + jnp.matmul(gaps.T * (weights / variance), gaps, precision="highest")
    return mixed._replace(cov=cov, root=square_root(cov))
