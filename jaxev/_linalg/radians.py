"""The cosine and sine of a float64 angle, as polynomials, which a CPU runs in vector registers. XLA's are scalar."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from jaxev._linalg.small import once, polynomial

_QUARTER_TURN = (1.5707963407039642, -1.3909067675399456e-08, 6.123233932053594e-17, 6.36831716351095e-25)
"""π/2 as a sum (Cody & Waite 1980). The first parts have 26 bits, so their multiples are exact up to an angle of 2e8.
Beyond that, the error is that of rounding the angle once more."""

_COSINE = [(-1) ** k / math.factorial(2 * k) for k in range(9)]
_SINE = [(-1) ** k / math.factorial(2 * k + 1) for k in range(9)]
"""Within an eighth of a turn, the first terms left out are below 3e-18."""


@jax.custom_jvp
def cos_sin(angle: Array) -> tuple[Array, Array]:
    quarters, rest = jnp.round(angle * (2 / math.pi)), angle
    for part in _QUARTER_TURN:
        rest -= quarters * part
    rest = jnp.clip(rest, -1, 1)
    cos, sin = polynomial(_COSINE, rest * rest), polynomial(_SINE, rest * rest) * rest
    quadrant = quarters - 4 * jnp.floor(quarters / 4)
    is_odd = (quadrant == 1) | (quadrant == 3)
    cos, sin = jnp.where(is_odd, -sin, cos), jnp.where(is_odd, cos, sin)
    return once((jnp.where(quadrant >= 2, -cos, cos), jnp.where(quadrant >= 2, -sin, sin)))


@cos_sin.defjvp
def _cos_sin_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    cos, sin = cos_sin(*primals)
    return (cos, sin), (-sin * tangents[0], cos * tangents[0])
