"""Candidates for the global search, spaced so that neighbours' columns differ by a fixed angle.

The model's own function thus sets the resolution, whatever the units and however a parameter is
written: a range of periods gets a grid that is uniform in frequency.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxev._linalg.elimination import eliminate
from jaxev._linalg.small import diagonal, matmul, once
from jaxev._linalg.vectors import mixed, stacked_products
from jaxev._model.bound import BoundModel
from jaxev._model.problem import Problem
from jaxev._runtime.lanes import Flags, Held, Lanes
from jaxev._search.axes import from_axis, neutral, to_axis
from jaxev._search.families import Family, families

ANGLE = 0.4
"""Between neighbouring candidates, in radians."""

BLOCK = 64
"""Candidates scored at once."""

_BINS, _PILOTS, _ROUNDS = 32, 128, 6
_PILOT_POINTS = 2**20
"""How many values of a column are held at once."""
_FEWEST_CELLS = 4
_BEND_STEP = 0.02
"""In radians."""
_KINK_BEND, _STEP_BEND = 1e-4, 0.5
"""The squared relative gaps between a chord and the tangent that show kinks, and steps."""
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
    """Whether the columns have kinks or steps in these parameters."""

    def place(self, unit: Any) -> Array:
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


class Survey(NamedTuple):
    grids: tuple[Held[Grid], ...]
    """One for each family."""
    rough: Flags | None
    """Where the columns have kinks or steps in the searched parameters; None if that is known to be nowhere."""


class _Pilots(NamedTuple):
    """What the columns do at points that are spread over a grid."""

    products: Array
    """For each point, the inner products of [the slot's columns | their derivatives in each dimension]."""
    bends: Array
    """How far the columns bend over a short step."""
    rows: Array


def survey(lanes: Lanes, model: BoundModel, problem: Problem, outline: BoundModel, given: Array) -> Survey:
    """`problem`, the model's `outline` and the `given` starts are held values. Of y only the gaps matter."""
    grids, rough = [], ~lanes.everywhere & lanes.everywhere
    for family in range(len(families(model))):

        def refine(turn: Any, state: tuple, running: Flags, family: int = family) -> tuple[tuple, Flags]:
            grid, rough = state
            pilots = lanes.call(_measure, problem, given, grid, where=running, family=family)
            grid, flags = lanes.update(_refine, (grid,), outline, pilots, where=running, family=family)
            uneven, bent = lanes.read(flags)
            return (grid, (rough & ~running) | bent), uneven & (turn + 1 < _ROUNDS)

        first = lanes.call(_even_grid, outline, family=family)
        (grid, bent), _ = lanes.repeat(refine, (first, rough & ~rough), lanes.everywhere)
        grids.append(grid)
        rough = rough | bent
    return Survey(tuple(grids), rough if grids and lanes.anywhere(rough) else None)


def _bounds(model: BoundModel, family: Family) -> tuple[Array, Array]:
    entries = family.entries(model.layout)
    logs = model.layout.logs[entries[0]]
    return to_axis(jnp.min(model.low[entries], 0), logs), to_axis(jnp.max(model.high[entries], 0), logs)


def _even_grid(model: BoundModel, *, family: int) -> Grid:
    low, high = _bounds(model, families(model)[family])
    edges = low[:, None] + (high - low)[:, None] * np.linspace(0, 1, _BINS + 1, dtype=low.dtype)
    return Grid(edges, jnp.ones_like(low), jnp.zeros((), jnp.int32), jnp.array(True), jnp.array(False))


def _pilots(grid: Grid) -> tuple[np.ndarray, np.ndarray, Array]:
    """Places in the unit cube, with one more dimension; the bin of each; and its width, stretched to the cube's."""
    dimensions = len(grid.edges)
    pilots = lattice(np.arange(_PILOTS, dtype=grid.edges.dtype), _PILOTS, dimensions + 1)
    bins = (pilots[:, :-1] * _BINS).astype(int)
    return pilots, bins, jnp.diff(grid.edges)[np.arange(dimensions), bins] * _BINS


def _measure(problem: Problem, given: Array, grid: Grid, *, family: int) -> _Pilots:
    problem = problem.thinned()
    model, layout, like = problem.model, problem.model.layout, problem.y
    members, start, dimensions = families(model)[family], neutral(model, given), len(grid.edges)
    logs = layout.logs[members.entries(layout)[0]]

    def columns(placed: Array, share: Array) -> Array:
        # Searched parameters of other families, such as a tied width, range over their bounds too.
        ends = to_axis(model.low, layout.logs), to_axis(model.high, layout.logs)
        roaming = from_axis(ends[0] + share * (ends[1] - ends[0]), layout.logs)
        values = model.values(jnp.where(layout.basis & ~layout.started, roaming, start))
        candidate = members.candidate(model, problem.inputs.terms, like, values, 0, from_axis(placed, logs))
        return jnp.where(problem.present, candidate, 0)

    def at(pilot: tuple) -> tuple[Array, Array]:
        placed, share, widths = pilot
        here, along = jax.linearize(lambda p: columns(p, share), placed)
        slopes = jax.vmap(along)(jnp.eye(dimensions, dtype=like.dtype))
        stacked = once(jnp.concatenate([here, slopes.reshape(-1, len(like))]))
        products = stacked_products(stacked, stacked)
        squares = diagonal(products).reshape(dimensions + 1, -1).sum(axis=1)
        step = once(_BEND_STEP / jnp.sqrt(squares[1:] / squares[0] + (10 / widths) ** 2) / dimensions)
        chord = columns(placed + step, share) - columns(placed - step, share)
        tangent = 2 * mixed(step, stacked[len(here) :].reshape(dimensions, -1))
        sides = once(jnp.stack([chord.ravel(), chord.ravel() - tangent]))
        lengths = jnp.sum(sides**2, axis=1)
        return products, lengths[1] / lengths[0]

    pilots, _, widths = _pilots(grid)
    points = once((grid.place(pilots[:, :-1]), pilots[:, -1], widths))
    batch = 2 ** int(np.log2(max(1, min(_PILOTS, _PILOT_POINTS // len(like)))))
    products, bends = jax.vmap(at)(points) if batch == _PILOTS else lax.map(at, points, batch_size=batch)
    return _Pilots(products, bends, jnp.array(len(like), like.dtype))


def _speeds(products: Array, width: int, known: bool) -> Array:
    """The angle through which the columns turn per unit of each dimension; or, if `known`, their relative change."""
    squares = jax.vmap(diagonal)(products)
    lengths, turning = squares[:, :width], squares[:, width:]
    if known:
        lengths = jnp.maximum(lengths, jnp.nanmean(lengths, axis=0) / 100)
    else:
        turning = jnp.maximum(jax.vmap(lambda table: diagonal(eliminate(table, width)))(products)[:, width:], 0)
    ratios = turning.reshape(len(products), -1, width) / lengths[:, None]
    return once(jnp.sqrt(jnp.mean(jnp.nan_to_num(ratios, posinf=0), axis=-1)))


def _refine(grid: Grid, model: BoundModel, found: _Pilots, *, family: int) -> tuple[Grid, list[Array]]:
    """The grid with its edges moved to equal angles; whether it was still uneven; and whether the columns are rough."""
    members, dimensions = families(model)[family], len(grid.edges)
    (low, high), known = _bounds(model, members), members.known(model)
    _, bins, widths = _pilots(grid)
    # The floor keeps an even cover where the derivative says nothing.
    speeds = _speeds(found.products, len(known), bool(known.all()))
    cells = once(jnp.hypot(speeds * widths / ANGLE, _FEWEST_CELLS * widths / (high - low)))
    density = jnp.prod(cells, axis=1)
    member = bins[..., None] == np.arange(_BINS)
    mass = jnp.tensordot(density, (member / np.maximum(member.sum(axis=0), 1)).astype(density.dtype), 1)
    # A step has no derivative to measure, so it gets several candidates for each point.
    bend = jnp.nanmean(found.bends)
    needed = jnp.mean(density) * (1 if dimensions == 1 else 1.5)
    needed = jnp.maximum(needed, jnp.where(bend > _STEP_BEND, found.rows * 4.0**dimensions, 0))
    most = _MOST.get(dimensions, _MOST_IN_MANY_DIMENSIONS)
    count = BLOCK * jnp.ceil(jnp.minimum(needed, most) / BLOCK).astype(jnp.int32)
    resolved = (needed <= most) | (dimensions not in _MOST)
    cells = jnp.mean(cells, axis=0) * (jnp.clip(count, max=needed) / jnp.mean(density)) ** (1 / dimensions)
    even = jnp.max(mass) < 2 * jnp.mean(density)
    edges, rough = jax.vmap(_equalise)(grid.edges, mass), bend > _KINK_BEND
    return Grid(edges, cells, count, resolved, rough), [~even, rough]


def _equalise(edges: Array, mass: Array) -> Array:
    """New edges with equal mass between them."""
    padded = jnp.pad(mass, 1, mode="edge")
    mass = (padded[:-2] + 2 * mass + padded[2:]) / 4 + 0.02 * jnp.mean(mass)
    ends = matmul(np.tri(_BINS, dtype=mass.dtype), mass) / jnp.sum(mass)
    targets = np.linspace(0, 1, _BINS + 1, dtype=edges.dtype)[:, None]
    shares = jnp.clip(1 - (ends - targets) * (jnp.sum(mass) / mass), 0, 1)
    return edges[0] + jnp.sum(shares * jnp.diff(edges), axis=1)
