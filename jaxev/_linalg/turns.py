"""The cosine and sine of an angle given in turns.

On a CPU, XLA takes a float64 sine one value at a time. In turns the reduction of the angle is exact,
and what is left is a polynomial, which runs in vector registers.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array

from jaxev._linalg.small import once, polynomial

_TAYLOR = [(-1) ** k * (2 * math.pi) ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(11)]
"""Within a quarter of a turn, the first term left out is below 2e-18."""


def _sine(turns: Array) -> Array:
    return polynomial(_TAYLOR, turns * turns) * turns


@jax.custom_jvp
def cos_sin(turns: Array) -> tuple[Array, Array]:
    """cos(2π·turns) and sin(2π·turns)."""
    near = turns - jnp.round(turns)
    size = jnp.abs(near)
    return once((_sine(0.25 - size), _sine(jnp.where(size > 0.25, jnp.copysign(0.5, near) - near, near))))


@cos_sin.defjvp
def _cos_sin_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    (cos, sin), angle = cos_sin(*primals), 2 * math.pi * tangents[0]
    return (cos, sin), (-sin * angle, cos * angle)
