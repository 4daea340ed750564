"""The mass of S close to its poles, from draws that are put there on purpose."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from jaxev._integrate.axes import Axes
from jaxev._integrate.proposal import Proposal
from jaxev._integrate.target import Target, Task, log_sum

COLLAPSE = float(np.log(1e3))
"""A position is close to a pole if the flat columns span this much less volume, in logarithm, than at the mode."""

MOST_MASS = 1e-3

_DRAWS = 4096
_NEAREST, _FARTHEST = 1e-15, 0.5
"""Distances from a pole, as shares of the range."""


class _Move(NamedTuple):
    """Sets some entries of one component near an anchor."""

    component: int
    entries: np.ndarray
    anchors: np.ndarray
    """Indices into the entries, followed by their lower and then their upper bounds."""
    share: float
    """Each move estimates the mass around its own pole, and two moves reach each merger."""


def _moves(components: list[np.ndarray], size: int) -> list[_Move]:
    """Beside another component, or beside a bound."""
    moves = []
    for index, own in enumerate(components):
        alike = [other for other in components if other is not own and len(other) == len(own)]
        moves += [_Move(index, own, other, 0.5) for other in alike]
        moves += [_Move(index, entry, entry + side * size, 1) for entry in own[:, None] for side in (1, 2)]
    return moves


def log_pole_mass(target: Target, proposal: Proposal, axes: Axes, rng: Generator) -> Task[float]:
    """Down to the resolution of float64. The target must not require components to be sorted.

    In each draw one component is set beside another or beside a bound, at a distance that is uniform in its
    logarithm, and the rest are scattered. The result counts one labelling of the scattered ones.
    """
    components = [own for scatter in proposal.scatters for own in scatter.entries]
    moves = _moves(components, len(axes.low))
    count = -(-_DRAWS // len(moves))
    points = proposal.draw_scattered(rng, count * len(moves), folded=False)
    own_logs = np.log(np.concatenate([s.densities(points[s.entries]).diagonal().T for s in proposal.scatters]))
    log_weights = -proposal.log_rest_density(points) - np.log(count)

    low, high = axes.low[:, None], axes.high[:, None]
    span, log_range = high - low, np.log(_FARTHEST / _NEAREST)
    for index, move in enumerate(moves):
        draws, own = slice(index * count, (index + 1) * count), components[move.component]
        unmoved = np.setdiff1d(own, move.entries)
        points[unmoved, draws] = low[unmoved] + span[unmoved] * rng.random((len(unmoved), count))
        distances = span[move.entries] * _NEAREST * np.exp(log_range * rng.random((len(move.entries), count)))
        anchors = np.concatenate([points[:, draws], low.repeat(count, 1), high.repeat(count, 1)])[move.anchors]
        points[move.entries, draws] = anchors + rng.choice([-1, 1], distances.shape) * distances
        log_weights[draws] += np.log(2 * log_range * distances).sum(axis=0) + np.log(span[unmoved]).sum()
        log_weights[draws] += np.log(move.share) - np.delete(own_logs[:, draws], move.component, axis=0).sum(axis=0)

    values = yield from target(points)
    return log_sum((values.log_value + log_weights)[values.cut & (values.log_value > -np.inf)])
