"""Data sets as the lanes of a `vmap`, whose loops go on until the slowest lane is done."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

AXIS = "data sets"

Allowance = Any
"""How many lanes may be postponed, to be run again from the start among their like; None outside a batch."""


def count_lanes(flag: Array) -> Array:
    return lax.psum(flag.astype(jnp.int32), AXIS)


def any_lane(flag: Array) -> Array:
    return count_lanes(flag) > 0


def remaining(allowance: Allowance, postponed: Array) -> Allowance:
    return None if allowance is None else allowance - count_lanes(postponed)


def stragglers(allowance: Allowance, running: Array, steps: Array, busy: Array) -> tuple[Array, Array]:
    """Which lanes to postpone; and the new `busy`, the last step at which too many were running for that."""
    if allowance is None:
        return jnp.array(False), busy
    busy = jnp.where(count_lanes(running) > allowance, steps, busy)
    return running & (4 * steps >= 5 * busy + 12), busy
