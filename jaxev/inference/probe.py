"""Look around an optimum, on the scale of its error bars, for the lower ones that a kinked cost hides."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxev.inference.descent import Descent, Evaluate, blank
from jaxev.inference.newton import solve_free
from jaxev.inference.point import Point
from jaxev.inference.space import Box
from jaxev.kernels.small import select

_SPACING, _PROBES = 0.3, 24
_ROUNDS = 4


def settle(
    descend: Callable[[Array, Array], Descent],
    evaluate: Evaluate,
    z: Array,
    box: Box,
    entries: np.ndarray,
    rough: Array,
) -> Descent:
    """Descend from z and, while the cost is `rough`, again from wherever a probe along an entry promises better."""

    def attempt(state: tuple[Array, ...]) -> tuple:
        turn, idle, start, promising, best = state
        trial = descend(start, promising)
        better = (turn == 0) | ((trial.point.value < best.point.value - 1e-6) & (trial.converged | ~best.converged))
        idle = jnp.where(better & (trial.point.value < best.point.value - 2e-3), 0, idle + 1)
        best = select(better, trial, best)
        going = rough & (idle < len(entries)) & (turn < _ROUNDS * len(entries))
        start, promising = _probe(evaluate, best.point, box, jnp.asarray(entries)[turn % len(entries)], going)
        return jnp.where(going, turn + 1, -1), idle, start, promising, best

    state = (jnp.array(0), jnp.array(0), z, jnp.array(True), blank(evaluate, z))
    return lax.while_loop(lambda state: state[0] >= 0, attempt, state)[-1]


def _probe(evaluate: Evaluate, point: Point, box: Box, entry: Array, enabled: Array) -> tuple[Array, Array]:
    """The most promising other valley along one entry, with the rest following it."""
    axis = (jnp.arange(len(point.z)) == entry).astype(point.z.dtype)
    direction = solve_free(point.curvature, axis[None], box.free(point.z, point.gradient))[0]
    direction *= _SPACING * lax.rsqrt(jnp.sum(direction * axis))

    def look(state: tuple[Array, ...]) -> tuple[Array, ...]:
        offset, last_value, last_slope, best_offset, lowest = state
        here = evaluate(box.clip(point.z + offset * direction))
        slope = jnp.sum(here.gradient * direction)
        # Between a falling and a rising probe lies a valley. Their tangents meet just below its floor.
        back = jnp.clip((here.value - last_value - last_slope) / (slope - last_slope), 0, 1)
        floor = here.value - back * slope
        better = (last_slope < 0) & (slope > 0) & (floor < lowest) & (offset != 0.5)
        best_offset, lowest = select(better, (offset - back, floor), (best_offset, lowest))
        return offset + 1, here.value, slope, best_offset, lowest

    zero = jnp.zeros_like(point.value)
    state = (zero + (1 - _PROBES) / 2, zero, zero, zero, point.value + 0.01)
    *_, offset, _ = lax.while_loop(lambda state: enabled & (state[0] < _PROBES / 2), look, state)
    return point.z + offset * direction, offset != 0
