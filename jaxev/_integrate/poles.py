"""The mass of S close to its poles, from draws that are put there on purpose."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxev._integrate.axes import Axes
from jaxev._integrate.importance import Target
from jaxev._integrate.proposal import Group, Proposal, draw, log_rest_density, scatter_densities

COLLAPSE = float(np.log(1e3))
"""A position is close to a pole if the flat columns span this much less volume, in logarithm, than at the mode."""

MOST_MASS = 1e-3

_DRAWS = 4096
_NEAREST, _FARTHEST = 1e-15, 0.5


def log_pole_mass(target: Target, proposal: Proposal, axes: Axes, key: Array) -> Array:
    """Down to the resolution of float64. The target must not require components to be sorted.

    In each draw one component is set beside another or beside a bound, at a distance that is uniform in its
    logarithm, and the rest are scattered. The result counts one labelling of the scattered ones.
    """
    groups, dtype = target.groups, proposal.centres.dtype
    keys = jax.random.split(key)
    only_scattered = jnp.where(jnp.arange(len(proposal.log_weights)) == len(proposal.log_weights) - 1, 0, -jnp.inf)
    unsorted = tuple(Group(group.entries, "keep") for group in groups)
    points, seeds = draw(proposal._replace(log_weights=only_scattered.astype(dtype)), unsorted, keys[0], _DRAWS)

    slots = [np.array(slot) for group in groups for slot in group.entries]
    # A move sets some entries near an anchor: the same entries of another component, or a bound.
    size = points.shape[1]
    moves = [(slot, other) for slot in slots for other in slots if other is not slot and len(other) == len(slot)]
    moves += [(slot[[i]], slot[[i]] + side * size) for slot in slots for i in range(len(slot)) for side in (1, 2)]
    moved, anchors = np.zeros((len(moves), size), bool), np.zeros((len(moves), size), int)
    for i, (entries, anchor) in enumerate(moves):
        moved[i, entries], anchors[i, entries] = True, anchor
    owner = np.array([[bool(np.intersect1d(entries, slot).size) for slot in slots] for entries, _ in moves])
    within = owner @ np.array([np.isin(np.arange(size), slot) for slot in slots])
    which = np.arange(_DRAWS) % len(moves)

    span = jnp.where(within.any(axis=0), axes.high - axes.low, 1)
    decades = np.log(_FARTHEST / _NEAREST)
    shares, signs = jax.random.uniform(keys[1], (2, _DRAWS, size), dtype)
    points = jnp.where((within & ~moved)[which], axes.low + shares * span, points)
    distances = span * _NEAREST * jnp.exp(decades * shares)
    bounds = jnp.broadcast_to(jnp.concatenate([axes.low, axes.high]), (_DRAWS, 2 * size))
    beside = jnp.take_along_axis(jnp.concatenate([points, bounds], axis=1), anchors[which], axis=1)
    points = jnp.where(moved[which], beside + jnp.where(signs < 0.5, -1, 1) * distances, points)

    own = [
        jax.vmap(jnp.diag)(scatter_densities(s, points[:, np.array(g.entries)]))
        for g, s in zip(groups, proposal.scatters, strict=True)
    ]
    log_density = jnp.sum(jnp.where(owner[which], 0, jnp.log(jnp.concatenate(own, axis=1))), axis=1)
    log_density -= jnp.sum(
        jnp.where(moved[which], jnp.log(2 * decades * distances), within[which] * jnp.log(span)), axis=1
    )
    values, cut = target.log_density(points, seeds)
    ratios = values - log_density - log_rest_density(proposal, groups, points)
    # Each move estimates the mass around its own pole, and two moves reach each merger.
    shared = np.array([0.5 if anchor[0] < size else 1 for _, anchor in moves])[which] * len(moves) / _DRAWS
    return jax.nn.logsumexp(jnp.where(cut & (values > -jnp.inf), ratios, -jnp.inf), b=shared)
