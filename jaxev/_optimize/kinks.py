"""Look around an optimum, on the scale of its error bars, for the lower ones that a kinked cost hides."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxev._linalg.small import matmul, select, varying
from jaxev._model.problem import Problem
from jaxev._objective.job import Job
from jaxev._objective.point import Point
from jaxev._objective.pool import Pool
from jaxev._objective.routes import Evaluate, evaluator
from jaxev._objective.space import Box, Space
from jaxev._optimize.descent import Descent
from jaxev._optimize.newton import solve_free
from jaxev._runtime.lanes import Flags, Held

_SPACING, _PROBES = 0.4, 20
"""In standard errors."""

_DOUBT = 0.003
"""How far off the predicted floor of a valley may be, in nats."""

_LOWER = 1e-6
"""The least fall in the cost that counts as another optimum."""

_ROUNDS = 4


class _Settling(NamedTuple):
    best: Descent
    turns: Array
    idle: Array
    """How many probes have passed without a move to a distant valley."""


def settle(
    job: Job,
    descend: Callable[[Held[Array], Flags], Held[Descent]],
    blank: Held[Evaluate],
    z: Held[Array],
    space: Held[Space],
    entries: tuple[int, ...],
    rough: Flags,
    pooled: bool,
) -> Held[Descent]:
    """Descend from z and, where the cost is `rough`, again from wherever a probe along an entry promises better."""
    lanes = job.lanes

    def one_round(_: Any, carry: tuple, running: Flags) -> tuple[tuple, Flags]:
        state, z, promising = carry
        trial = descend(z, promising)
        state, flag = lanes.update(_keep_better, (state,), trial, rough, where=running, entries=len(entries))
        going = lanes.read(flag)
        z, flag = lanes.call(_next_start, job.problem, space, state, going, where=going, entries=entries, pooled=pooled)
        return (state, z, lanes.read(flag)), going

    enabled = job.enabled(pooled)
    (state, *_), _ = lanes.repeat(one_round, (lanes.call(_unsettled, blank, z), z, enabled), enabled)
    return lanes.view(_best_of, state)


def _unsettled(blank: Evaluate, z: Array) -> _Settling:
    return _Settling(Descent.at(blank(z), -1, False), jnp.int32(0), jnp.int32(0))


def _best_of(state: _Settling) -> Descent:
    return state.best


def _keep_better(state: _Settling, trial: Descent, rough: Array, *, entries: int) -> tuple[_Settling, Array]:
    """Also returns whether to probe again."""
    best, is_first = state.best, state.turns == 0
    lower = trial.point.value < best.point.value - _LOWER
    better = is_first | (lower & (trial.converged | ~best.converged))
    shift = trial.point.z - best.point.z
    far = jnp.sum(shift * matmul(best.point.curvature, shift)) > (_SPACING * _PROBES / 4) ** 2
    idle = jnp.where(better & (far | is_first), 0, state.idle + 1)
    going = rough & (idle < entries) & (state.turns < _ROUNDS * entries)
    return _Settling(select(better, trial, best), state.turns + 1, idle), going


def _next_start(
    problem: Problem, space: Space, state: _Settling, enabled: Array, *, entries: tuple[int, ...], pooled: bool
) -> tuple[Array, Array]:
    own, pool = evaluator(problem, space), Pool.of(problem, pooled)
    entry = jnp.array(entries)[(state.turns - 1) % len(entries)]
    return _probe(lambda z: pool.total(own(z)), state.best.point, space.box, entry, enabled)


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
