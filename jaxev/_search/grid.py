"""Candidates for the global search, spaced so that neighbours' columns differ by a fixed angle.

The model's own function thus sets the resolution, whatever the units and however a parameter is
written: a range of periods gets a grid that is uniform in frequency.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxev._linalg.projection import project
from jaxev._linalg.small import diagonal
from jaxev._model.bound import BoundModel
from jaxev._model.problem import Problem
from jaxev._model.reader import Inputs
from jaxev._search.families import Family, families

ANGLE = 0.4
"""Between neighbouring candidates, in radians."""

BLOCK = 64
"""Candidates scored at once."""

_BINS, _PILOTS, _ROUNDS = 32, 128, 6
_MOST = {1: 2**22, 2: 2**20}
_MOST_IN_MANY_DIMENSIONS = 2**16


class Grid(NamedTuple):
    edges: Array
    """For each dimension, values (or their logarithms) that are equal angles apart."""
    cells: Array
    """How many candidates apart the bounds of each dimension are."""
    candidates: Array
    """How many: a multiple of BLOCK."""
    resolved: Array
    rough: Any
    """Whether the columns have kinks or steps in these parameters; None if they are known not to."""

    def place(self, unit: Array) -> Array:
        """From the unit cube, in which candidates are even, to the values or their logarithms."""
        position = unit * _BINS
        index = jnp.minimum(position.astype(int), _BINS - 1)
        left, right = (self.edges[np.arange(len(self.edges)), index + side] for side in (0, 1))
        return left + (position - index) * (right - left)

    def first(self) -> "Grid":
        """The grid along its first dimension alone."""
        return self._replace(edges=self.edges[:1], cells=self.cells[:1])

    def first_unit(self, placed: Array) -> tuple[Array, Array]:
        """Where values of the first dimension lie in the unit interval, and the derivative of `place` there."""
        index = jnp.clip(jnp.searchsorted(self.edges[0], placed, method="compare_all") - 1, 0, _BINS - 1)
        left, width = self.edges[0, index], jnp.diff(self.edges[0])[index]
        return jnp.clip((index + (placed - left) / width) / _BINS, 0, 1), width * _BINS

    def locate(self, placed: Array) -> Array:
        """The inverse of `place`, for one point."""
        shares = (placed[:, None] - self.edges[:, :-1]) / jnp.diff(self.edges)
        return jnp.mean(jnp.clip(shares, 0, 1), axis=1)


def lattice(index: Any, count: Any, dimensions: int) -> Any:
    """Points that fill the unit cube evenly: regular in the first dimension, a Kronecker sequence in the rest."""
    root = max(np.roots([1, *[0] * max(dimensions - 2, 0), -1, -1]).real)
    steps = (root ** -np.arange(dimensions)).astype(index.dtype)
    first = np.arange(dimensions) == 0
    return first * (index[:, None] + 0.5) / count + ~first * ((0.5 + index[:, None] * steps) % 1)


def from_axis(placed: Array, logs: np.ndarray) -> Array:
    return jnp.where(logs, jnp.exp(jnp.where(logs, placed, 0)), placed) if logs.any() else placed


def to_axis(natural: Array, logs: np.ndarray) -> Array:
    return jnp.where(logs, jnp.log(natural), natural) if logs.any() else natural


def survey(model: BoundModel, inputs: Inputs, start: Array, like: Array) -> tuple[Grid, ...]:
    """A grid for each family. It depends on x but not on y, of which `like` gives the length, the type and the gaps."""
    problem = Problem.of(model, inputs, like, None).thinned()
    return tuple(_survey(family, problem, start) for family in families(model))


def _survey(family: Family, problem: Problem, start: Array) -> Grid:
    model, layout, like = problem.model, problem.model.layout, problem.y
    entries = family.entries(layout)
    logs, dimensions = layout.logs[entries[0]], entries.shape[1]
    low, high = to_axis(jnp.min(model.low[entries], 0), logs), to_axis(jnp.max(model.high[entries], 0), logs)
    pilots = lattice(np.arange(_PILOTS, dtype=like.dtype), _PILOTS, dimensions + 1)
    units = pilots[:, :-1]
    member = (units[..., None] * _BINS).astype(int) == np.arange(_BINS)
    known = family.known(model).all()

    def columns(placed: Array, share: Array) -> Array:
        # Searched parameters of other families, such as a tied width, range over their bounds too.
        ends = to_axis(model.low, layout.logs), to_axis(model.high, layout.logs)
        roaming = from_axis(ends[0] + share * (ends[1] - ends[0]), layout.logs)
        values = model.values(jnp.where(layout.basis & ~layout.started, roaming, start))
        candidate = family.candidate(model, problem.inputs.terms, like, values, 0, from_axis(placed, logs))
        return jnp.where(problem.present, candidate, 0)

    def measure(pilot: tuple[Array, ...]) -> tuple[Array, Array, Array]:
        """The squared speeds of the columns, their squared lengths, and how far they bend over a short step."""
        placed, share, widths = pilot
        here, along = jax.linearize(lambda p: columns(p, share), placed)
        slopes = jax.vmap(along)(jnp.eye(dimensions, dtype=like.dtype))
        lengths, rows = jnp.sum(here**2, axis=1), [slopes.reshape(-1, len(like))]
        turning = jnp.sum(rows[0] ** 2, axis=1) if known else diagonal(project([here], rows).products)
        step = 0.02 / jnp.sqrt(jnp.sum(slopes**2, axis=(1, 2)) / jnp.sum(lengths) + (10 / widths) ** 2) / dimensions
        chord = columns(placed + step, share) - columns(placed - step, share)
        bend = jnp.sum((chord - 2 * jnp.sum(step[:, None, None] * slopes, axis=0)) ** 2) / jnp.sum(chord**2)
        return turning.reshape(dimensions, -1), lengths, bend

    def refine(state: tuple[Array, Grid]) -> tuple[Array, Grid]:
        rounds, grid = state
        widths = jnp.sum(member * jnp.diff(grid.edges), axis=-1) * _BINS
        batch = 2 ** int(np.log2(max(1, min(_PILOTS, 2**20 // len(like)))))
        speeds, lengths, bends = lax.map(measure, (grid.place(units), pilots[:, -1], widths), batch_size=batch)
        if known:
            lengths = jnp.maximum(lengths, jnp.nanmean(lengths, axis=0) / 100)
        speeds = jnp.sqrt(jnp.mean(jnp.nan_to_num(speeds / lengths[:, None], posinf=0), axis=-1))
        # The floor keeps an even cover where the derivative says nothing.
        cells = jnp.hypot(speeds * widths / ANGLE, 4 * widths / (high - low))
        density = jnp.prod(cells, axis=1)
        mass = jnp.sum(member * density[:, None, None], axis=0) / jnp.maximum(member.sum(axis=0), 1)
        # A step has no derivative to measure, so it gets several candidates for each point.
        bend = jnp.nanmean(bends)
        needed = jnp.mean(density) * (1 if dimensions == 1 else 1.5)
        needed = jnp.maximum(needed, jnp.where(bend > 0.5, len(like) * 4.0**dimensions, 0))
        most = _MOST.get(dimensions, _MOST_IN_MANY_DIMENSIONS)
        count = BLOCK * jnp.ceil(jnp.minimum(needed, most) / BLOCK).astype(jnp.int32)
        resolved = (needed <= most) | (dimensions not in _MOST)
        cells = jnp.mean(cells, axis=0) * (jnp.clip(count, max=needed) / jnp.mean(density)) ** (1 / dimensions)
        even = jnp.max(mass) < 2 * jnp.mean(density)
        edges = jax.vmap(_equalise)(grid.edges, mass)
        return jnp.where(even, _ROUNDS, rounds + 1), Grid(edges, cells, count, resolved, bend > 1e-4)

    edges = low[:, None] + (high - low)[:, None] * jnp.linspace(0, 1, _BINS + 1, dtype=like.dtype)
    grid = Grid(edges, jnp.ones_like(low), jnp.zeros((), jnp.int32), jnp.array(True), jnp.array(False))
    return lax.while_loop(lambda state: state[0] < _ROUNDS, refine, (jnp.array(0), grid))[1]


def _equalise(edges: Array, mass: Array) -> Array:
    """New edges with equal mass between them."""
    padded = jnp.pad(mass, 1, mode="edge")
    mass = (padded[:-2] + 2 * mass + padded[2:]) / 4 + 0.02 * jnp.mean(mass)
    ends = jnp.cumsum(mass) / jnp.sum(mass)
    targets = jnp.linspace(0, 1, _BINS + 1, dtype=edges.dtype)[:, None]
    shares = jnp.clip(1 - (ends - targets) * (jnp.sum(mass) / mass), 0, 1)
    return edges[0] + jnp.sum(shares * jnp.diff(edges), axis=1)
