"""Look around an optimum, on the scale of its error bars, for the lower ones that a kinked cost hides."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxev._linalg.small import matmul, select, varying
from jaxev._objective.point import Point
from jaxev._objective.space import Box
from jaxev._optimize.descent import Descent, Evaluate, better_of, blank
from jaxev._optimize.newton import solve_free

_SPACING, _PROBES = 0.4, 20
"""In standard errors."""

_DOUBT = 0.003
"""How far off the predicted floor of a valley may be, in nats."""

_ROUNDS = 4


def settle(
    descend: Callable[[Array, Array, Array], Descent],
    evaluate: Evaluate,
    z: Array,
    box: Box,
    entries: np.ndarray,
    rough: Array,
) -> Descent:
    """Descend from z and, while the cost is `rough`, again from wherever a probe along an entry promises better."""

    def attempt(state: tuple) -> tuple:
        turn, idle, start, promising, best = state
        trial = descend(start, promising, best.postponed)
        better = (turn == 0) | ((trial.point.value < best.point.value - 1e-6) & (trial.converged | ~best.converged))
        shift = trial.point.z - best.point.z
        far = jnp.sum(shift * matmul(best.point.curvature, shift)) > (_SPACING * _PROBES / 4) ** 2
        idle = jnp.where(better & (far | (turn == 0)), 0, idle + 1)
        best = better_of(better, trial, best)
        going = rough & ~best.postponed & (idle < len(entries)) & (turn < _ROUNDS * len(entries))
        start, promising = _probe(evaluate, best.point, box, jnp.asarray(entries)[turn % len(entries)], going)
        return jnp.where(going, turn + 1, -1), idle, start, promising, best

    state = (jnp.array(0), jnp.array(0), z, jnp.array(True), blank(evaluate, z))
    return lax.while_loop(lambda state: state[0] >= 0, attempt, varying(state, rough))[-1]


def _probe(evaluate: Evaluate, point: Point, box: Box, entry: Array, enabled: Array) -> tuple[Array, Array]:
    """The most promising other valley along one entry, with the rest following it."""
    axis = (jnp.arange(len(point.z)) == entry).astype(point.z.dtype)
    direction = solve_free(point.curvature, axis[None], box.free(point.z, point.gradient))[0]
    direction *= _SPACING * lax.rsqrt(jnp.sum(direction * axis))

    def look(state: tuple) -> tuple:
        offset, last_value, last_slope, best_offset, lowest = state
        here = evaluate(box.clip(point.z + offset * direction))
        slope = jnp.sum(here.gradient * direction)
        places, floors = _valleys(last_value, last_slope, here.value, slope)
        places += offset - 1
        floors = jnp.where((jnp.abs(places) * _SPACING > 0.05) & ~jnp.isnan(floors), floors, jnp.inf)
        for place, floor in zip(places, floors, strict=True):
            best_offset, lowest = select(floor < lowest, (place, floor), (best_offset, lowest))
        return offset + 1, here.value, slope, best_offset, lowest

    zero = jnp.zeros_like(point.value)
    state = (zero + (1 - _PROBES) / 2, zero + jnp.nan, zero, zero, point.value + _DOUBT)
    *_, offset, _ = lax.while_loop(lambda state: enabled & (state[0] < _PROBES / 2), look, varying(state, enabled))
    return point.z + offset * direction, offset != 0


def _valleys(left: Array, left_slope: Array, right: Array, right_slope: Array) -> tuple[Array, Array]:
    """The minima between two probes, at 0 and 1, if a parabola from each meets the other in a kink; NaN for none."""
    curvature = _SPACING**2
    jump = right_slope - left_slope - curvature
    kink = jnp.clip((left - right + right_slope - curvature / 2) / jump, 0, 1)
    first = jnp.minimum(-left_slope / curvature, kink)
    second = jnp.maximum(1 - right_slope / curvature, kink)
    floors = [
        jnp.where(left_slope < 0, left + first * (left_slope + curvature * first / 2), jnp.nan),
        jnp.where(right_slope > 0, right + (second - 1) * (right_slope + curvature * (second - 1) / 2), jnp.nan),
    ]
    # A side that is still falling at the kink has its minimum there only if the other side rises.
    floors[0] = jnp.where((first < kink) | (right_slope + curvature * (kink - 1) > 0), floors[0], jnp.nan)
    floors[1] = jnp.where((second > kink) | (left_slope + curvature * kink < 0), floors[1], jnp.nan)
    return jnp.stack([first, second]), jnp.stack(floors)
