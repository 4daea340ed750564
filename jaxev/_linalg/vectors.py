"""Inner products and combinations of long vectors, in the forms that XLA runs fastest.

Vectors come as a list of blocks, each of shape (m, N), so that few of them are never copied into one array.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from jaxev._linalg.small import add, matmul, once, symmetric
from jaxev._runtime.hardware import FEW_VECTORS, STACKED_VECTORS, on_cpu

Blocks = Sequence[Array]

_PARTS = 8
"""XLA's elementwise loops beat its reductions on a CPU, so they first add up this many parts of a sum."""

_LONG = 4096
"""Beyond this length those partial sums leave the cache."""


def count(blocks: Blocks) -> int:
    return sum(len(block) for block in blocks)


def are_short(blocks: Blocks) -> bool:
    """Whether to treat the vectors as one array, which compiles to far fewer kernels but runs slower on long ones."""
    return blocks[0].shape[1] <= 16


def vectors(blocks: Blocks) -> list[Array]:
    return [block[i] for block in blocks for i in range(len(block))]


@jax.jit
def dot(a: Array, b: Array) -> Array:
    """Over the last axis. On a CPU, XLA's elementwise loops beat its reductions, so they add up most of it."""
    products = a * b
    if a.shape[-1] >= 64 and on_cpu():
        padded = jnp.pad(products, [(0, 0)] * (products.ndim - 1) + [(0, -a.shape[-1] % 8)])
        products = once(add(jnp.split(padded, 8, axis=-1)))
    return jnp.sum(products, axis=-1)


def inner(a: Array, b: Array) -> Array:
    """The inner product of each row of `a` with each row of `b`."""
    return lax.dot_general(a, b, (((1,), (1,)), ((), ())), precision="highest")


@custom_vmap
def along(rows: Array, vector: Array) -> Array:
    """The inner product of each row with one vector. Not for reverse-mode derivatives."""
    # With a row of zeros it is a matrix product, which XLA runs faster.
    return inner(jnp.pad(vector[None], ((0, 1), (0, 0))), rows)[0]


@along.def_vmap
def _along_lanes(size: int, batched: list[bool], rows: Array, vectors: Array) -> tuple[Array, bool]:
    """Rows common to all lanes make one matrix product. A batch of matrix–vector products would be a scalar loop."""
    return dot(rows, vectors[..., None, :]) if batched[0] else inner(vectors, rows), True


def cross(first: Blocks, second: Blocks) -> Array:
    """`inner` for blocks. For a few vectors, its derivatives fuse with what made them."""
    if max(count(first), count(second)) > FEW_VECTORS // 2:
        return inner(jnp.concatenate(first), jnp.concatenate(second))
    return jnp.array([[jnp.sum(a * b) for b in vectors(second)] for a in vectors(first)])


def gram(blocks: Blocks) -> Array:
    """All inner products among the vectors."""
    if count(blocks) > FEW_VECTORS:
        stacked = jnp.concatenate(blocks)
        return inner(stacked, stacked)
    if are_short(blocks):
        return dot(jnp.concatenate(blocks)[:, None], jnp.concatenate(blocks))
    rows = vectors(blocks)
    return symmetric(lambda i, j: dot(rows[i], rows[j]), len(rows))


def stacked_products(first: Array, second: Array) -> Array:
    """`inner`, in two or three kernels whatever the number of rows. It is for rows that differ between the lanes."""
    length = first.shape[1]
    if len(first) * len(second) > STACKED_VECTORS**2 or length > _LONG or not on_cpu():
        return inner(first, second)
    if length < 4 * _PARTS:
        return jnp.sum(first[:, None] * second, axis=-1)
    part = length // _PARTS
    pieces = [slice(start, start + part) for start in range(0, _PARTS * part, part)]
    partial_sums = once(add(first[:, None, piece] * second[:, piece] for piece in pieces))
    left_over = (first[:, None, point] * second[:, point] for point in range(_PARTS * part, length))
    return add([jnp.sum(partial_sums, axis=-1), *left_over])


def mixed(weights: Array, rows: Array) -> Array:
    """`weights @ rows`, for long rows that differ between the lanes."""
    if not 0 < len(rows) <= STACKED_VECTORS or not on_cpu():
        return jnp.matmul(weights, rows, precision="highest")
    return add(weights[..., i, None] * rows[i] for i in range(len(rows)))


def combine(coefficients: Array, blocks: Blocks) -> Array | int:
    """The sum of the vectors, each times its coefficient."""
    if count(blocks) > FEW_VECTORS:
        return matmul(coefficients, jnp.concatenate(blocks))
    return sum(coefficients[i] * row for i, row in enumerate(vectors(blocks)))
