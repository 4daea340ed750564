"""Random numbers for a block of draws, dealt from one table: each call of JAX's generator compiles its own loop."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

DOF = 7
"""Of Student's distribution."""

STUDENT_EXTRA = 4
"""How many numbers a Student vector takes beyond its length."""


class Deck:
    def __init__(self, key: Array, draws: int, width: int):
        """`width` is how many numbers each draw will take."""
        pairs = jax.random.bits(key, (-(-width // 2), draws), jnp.uint64)
        self._rows = jnp.concatenate([pairs.astype(jnp.uint32), (pairs >> 32).astype(jnp.uint32)])

    def bits(self, *shape: int) -> Array:
        """Of shape (draws, *shape)."""
        dealt, self._rows = jnp.split(self._rows, [math.prod(shape)])
        return dealt.T.reshape(dealt.shape[1], *shape)

    def uniform(self, *shape: int) -> Array:
        return (self.bits(*shape) + 0.5) / 2**32

    def student(self, *shape: int) -> Array:
        """Standard vectors along the last axis. Single precision is ample for a proposal, and twice as fast."""
        odd = (self.bits(*shape[:-1], shape[-1] + 1) >> 8 | 1).astype(jnp.float32)
        normals = math.sqrt(2) * lax.erf_inv(odd / 2**23 - 1)
        product = jnp.prod(self.uniform(*shape[:-1], DOF // 2), axis=-1, keepdims=True).astype(jnp.float32)
        chi_square = normals[..., :1] ** 2 - 2 * jnp.log(product)
        return (normals[..., 1:] * lax.rsqrt(chi_square / DOF)).astype(float)
