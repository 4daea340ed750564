"""The density that importance sampling draws from, and how it learns from its own draws.

It is a mixture of joint Student-t clouds, which start at the modes, and of one *scattered* part. In that,
each component of the model is drawn on its own: near its mode, where a scan found room for it, or
anywhere. That covers a superfluous component, whose position the data do not determine.

Exchangeable components are kept sorted, so the clouds need cover only one of the k! labellings.
"""

import math
from dataclasses import dataclass
from itertools import combinations
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import logsumexp

from jaxev._integrate.deck import DOF, STUDENT_EXTRA, Deck
from jaxev._linalg.small import add, diagonal, invert_upper, matmul
from jaxev._search.grid import Grid

_WIDE = 10.0
_PRIOR_DRAWS = 4
"""How many draws' worth of belief a cloud keeps in its old shape, for each dimension."""

MOST_PERMUTED = 6


@dataclass(frozen=True)
class Group:
    """The entries of each component of one family, and what is done to their order after they are drawn."""

    entries: tuple[tuple[int, ...], ...]
    fold: Literal["sort", "shuffle", "keep"]


class Scatter(NamedTuple):
    """One group's part of the scattered density. Axes run over its components first."""

    centres: Array
    roots: Array
    histograms: Array
    """Over the first dimension of the grid's unit cube."""
    log_weights: Array
    """Of: near the mode, widely around it, its own histogram, the group's mean histogram, and anywhere."""
    grid: Grid
    low: Array
    high: Array


class Proposal(NamedTuple):
    centres: Array
    roots: Array
    """Upper triangular, with `root.T @ root` the scale matrix. The last cloud serves the scattered part."""
    log_weights: Array
    scatters: tuple[Scatter, ...]


def _student(gaps: Array, roots: Array) -> Array:
    """Log densities, for gaps of shape (draws, clouds, dimensions)."""
    size = gaps.shape[-1]
    inverses = jax.vmap(invert_upper)(roots)
    if not 0 < size <= 8:
        squares = jnp.sum(jnp.einsum("nci,cij->ncj", gaps, inverses) ** 2, axis=-1)
    else:
        squares = add(add(gaps[..., i] * inverses[:, i, j] for i in range(j + 1)) ** 2 for j in range(size))
    constant = math.lgamma((DOF + size) / 2) - math.lgamma(DOF / 2) - size / 2 * math.log(DOF * math.pi)
    return constant - jnp.sum(jnp.log(jax.vmap(diagonal)(roots)), 1) - (DOF + size) / 2 * jnp.log(1 + squares / DOF)


def pick(cumulative: Array, uniforms: Array) -> Array:
    method = "compare_all" if len(cumulative) <= 64 else "scan"
    return jnp.minimum(jnp.searchsorted(cumulative, uniforms * cumulative[-1], method=method), len(cumulative) - 1)


def _rest(groups: tuple[Group, ...], size: int) -> np.ndarray:
    return np.setdiff1d(np.arange(size), [entry for group in groups for slot in group.entries for entry in slot])


def _rest_cloud(proposal: Proposal, rest: np.ndarray) -> tuple[Array, Array]:
    root = proposal.roots[-1][:, rest]
    return proposal.centres[-1, rest], jnp.linalg.cholesky(matmul(root.T, root)).T


def _draw_scatter(scatter: Scatter, deck: Deck) -> Array:
    """Each component on its own: (draws, components, dimensions)."""
    slots, size = scatter.centres.shape
    uniforms = deck.uniform(slots, size + 3)
    kind = jax.vmap(pick, (0, 1), 1)(jnp.cumsum(jnp.exp(scatter.log_weights), axis=1), uniforms[..., -1])
    steps = jnp.sum(deck.student(slots, size)[..., None] * scatter.roots, axis=-2)
    near = scatter.centres + jnp.where(kind == 0, 1, _WIDE)[..., None] * steps
    anywhere = scatter.low + uniforms[..., :size] * (scatter.high - scatter.low)
    # One search over all histograms end to end serves every draw.
    source = jnp.where(kind == 2, jnp.arange(slots), jnp.floor(uniforms[..., -2] * slots))
    bins = scatter.histograms.shape[1]
    cell = pick(jnp.cumsum(scatter.histograms.ravel()), (source + uniforms[..., -3]) / slots) % bins
    scanned = scatter.grid.first().place(((cell + uniforms[..., 0]) / bins)[..., None])
    first = (np.arange(size) == 0) & (kind < 4)[..., None]
    return jnp.where((kind < 2)[..., None], near, jnp.where(first, scanned, anywhere))


def scatter_densities(scatter: Scatter, points: Array) -> Array:
    """The density of each point (draws, points, dimensions) as each component: (draws, points, components)."""
    count, held, size = points.shape
    gaps = (points[:, :, None] - scatter.centres).reshape(count * held, -1, size)
    near, wide = (jnp.exp(_student(gaps, scale * scatter.roots)).reshape(count, held, -1) for scale in (1, _WIDE))
    inside = jnp.all((points >= scatter.low) & (points <= scatter.high), axis=-1, keepdims=True)
    anywhere = inside / jnp.prod(scatter.high - scatter.low)
    unit, stretch = scatter.grid.first_unit(points[..., 0])
    bins = scatter.histograms.shape[1]
    own = scatter.histograms.T[jnp.minimum((unit * bins).astype(int), bins - 1)]
    own *= anywhere * (bins * (scatter.high[0] - scatter.low[0]) / stretch)[..., None]
    parts = near, wide, own, jnp.mean(own, axis=-1, keepdims=True), anywhere
    return add(weight * part for weight, part in zip(jnp.exp(scatter.log_weights).T, parts, strict=True))


def _permanent(matrix: Array) -> Array:
    """The sum over all ways to give the rows distinct columns, on the last two axes."""
    size = matrix.shape[-1]
    partial: dict[tuple, Array] = {(): jnp.ones((), matrix.dtype)}
    for row in range(size):
        partial = {
            used: add(partial[tuple(c for c in used if c != last)] * matrix[..., row, last] for last in used)
            for used in combinations(range(size), row + 1)
        }
    return partial[tuple(range(size))]


def draw(proposal: Proposal, groups: tuple[Group, ...], key: Array, count: int) -> tuple[Array, Array]:
    """Positions, and a seed for each."""
    clouds, size = proposal.centres.shape
    width = sum(2 * len(slot) + 4 + STUDENT_EXTRA for group in groups for slot in group.entries)
    deck = Deck(key, count, width + size + 2 + STUDENT_EXTRA)
    which, steps = pick(jnp.cumsum(jnp.exp(proposal.log_weights)), deck.uniform()), deck.student(size)
    if size > 8:
        offsets = jnp.take_along_axis(jnp.einsum("ni,cij->ncj", steps, proposal.roots), which[:, None, None], 1)[:, 0]
    else:
        offsets = jnp.sum(steps[..., None] * proposal.roots[which], axis=1)
    points = scattered = proposal.centres[which] + offsets
    for group, scatter in zip(groups, proposal.scatters, strict=True):
        own = _draw_scatter(scatter, deck)
        if group.fold != "keep":
            ranks = own[..., 0] if group.fold == "sort" else deck.uniform(own.shape[1])
            place = jnp.sum(ranks[:, None] < ranks[:, :, None], axis=-1)
            own = jnp.sum(
                jnp.where((place[:, None] == np.arange(own.shape[1])[:, None])[..., None], own[:, None], 0), axis=2
            )
        scattered = scattered.at[:, np.array(group.entries)].set(own)
    return jnp.where((which == clouds - 1)[:, None], scattered, points), deck.bits()


def log_rest_density(proposal: Proposal, groups: tuple[Group, ...], points: Array) -> Array:
    """The scattered part's density in the entries that belong to no group."""
    rest = _rest(groups, points.shape[1])
    if not len(rest):
        return jnp.zeros(len(points), points.dtype)
    centre, root = _rest_cloud(proposal, rest)
    return _student((points[:, rest] - centre)[:, None], root[None])[:, 0]


def _log_parts(proposal: Proposal, groups: tuple[Group, ...], points: Array) -> Array:
    """The weighted log density of each cloud, and last that of the scattered part."""
    scattered = log_rest_density(proposal, groups, points)
    for group, scatter in zip(groups, proposal.scatters, strict=True):
        matrix = scatter_densities(scatter, points[:, np.array(group.entries)])
        density = jnp.prod(jax.vmap(diagonal)(matrix), axis=1) if group.fold == "keep" else _permanent(matrix)
        scattered += jnp.log(density + 1e-300) - (math.lgamma(len(group.entries) + 1) if group.fold == "shuffle" else 0)
    clouds = _student(points[:, None] - proposal.centres[:-1], proposal.roots[:-1])
    return jnp.concatenate([clouds, scattered[:, None]], axis=1) + proposal.log_weights


def log_density(proposal: Proposal, groups: tuple[Group, ...], points: Array) -> Array:
    return logsumexp(_log_parts(proposal, groups, points), axis=1)


def adapt(proposal: Proposal, groups: tuple[Group, ...], points: Array, weights: Array) -> Proposal:
    """One step of expectation–maximisation on weighted draws (Cappé et al. 2008), with floors on every share."""

    def fit(log_weights: list[Array]) -> tuple[Array, Array]:
        scatters = tuple(s._replace(log_weights=w) for s, w in zip(proposal.scatters, log_weights, strict=True))
        parts = _log_parts(proposal._replace(scatters=scatters), groups, points)
        return jnp.sum(weights * logsumexp(parts, axis=1)), jax.nn.softmax(parts, axis=1)

    # The derivative in a log weight is the share of the draws that came from that part.
    uses, members = jax.grad(fit, has_aux=True)([scatter.log_weights for scatter in proposal.scatters])
    shares = members * weights[:, None]
    totals = jnp.sum(shares, axis=0)
    shares = shares.at[:, -1].set(weights)
    mass = jnp.sum(shares, axis=0)
    effective = mass**2 / (jnp.sum(shares**2, axis=0) + 1e-300)
    trust = (effective / (effective + _PRIOR_DRAWS * (points.shape[1] + 1)))[:, None]
    shares /= mass + 1e-300
    centres = trust * matmul(shares.T, points) + (1 - trust) * proposal.centres
    gaps = points - centres[:, None]
    spreads = jnp.einsum("cni,cnj->cij", gaps * shares.T[..., None], gaps)
    old = jnp.einsum("cki,ckj->cij", proposal.roots, proposal.roots)
    roots = jnp.linalg.cholesky(trust[..., None] * spreads + (1 - trust[..., None]) * old).mT

    def floored(shares: Array, least: Array | float) -> Array:
        shares = shares / (jnp.sum(shares, axis=-1, keepdims=True) + 1e-300) + least
        return jnp.log(shares / jnp.sum(shares, axis=-1, keepdims=True))

    least = jnp.where(np.arange(len(totals)) == len(totals) - 1, 0.15, 0.01)
    scatters = tuple(s._replace(log_weights=floored(use, 0.03)) for s, use in zip(proposal.scatters, uses, strict=True))
    return Proposal(centres, roots, floored(totals, least), scatters)
