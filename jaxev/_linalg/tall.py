"""Long vectors, taken a block of rows at a time, so that working memory does not grow with their length."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxev._linalg.projection import project
from jaxev._linalg.small import epsilon, invert_upper, matmul
from jaxev._linalg.vectors import Blocks, gram
from jaxev._runtime.hardware import BLOCK_ELEMENTS

T = TypeVar("T")


def block_rows(width: int) -> int:
    """How many rows of `width` vectors to take at once: what fits in cache, but many more than the width."""
    return 1 << (max(BLOCK_ELEMENTS // max(width, 8), 16 * width) - 1).bit_length()


def is_tall(rows: int, width: int) -> bool:
    return rows >= 8 * block_rows(width)


def shorten(columns: Blocks, y: Array) -> Array:
    """M + 1 vectors of length M + 1, with the inner products of the columns and y. Not differentiable."""
    factor, _, inside, products = project(columns, [y[None]])
    return jnp.concatenate([jnp.pad(factor.T, ((0, 0), (0, 1))), jnp.append(inside, jnp.sqrt(products))[None]])


def fold_rows(step: Callable[[T, Array, Array], T], state: T, rows: int, size: int) -> T:
    """`step(state, start, fresh)` for each block. The last overlaps its neighbour, and `fresh` marks its new rows."""

    def body(index: Array, state: T) -> T:
        start = jnp.minimum(index * size, rows - size)
        return step(state, start, start + jnp.arange(size) >= index * size)

    return lax.fori_loop(0, -(-rows // size), jax.checkpoint(body), state)


def absorb(short: Array, vectors: Array) -> Array:
    """Short vectors with the inner products that `short` and `vectors` have end to end."""
    joined = jnp.concatenate([short, vectors], axis=1)
    return shorten([joined[:-1]], joined[-1])


Fold = Callable[[Callable[[Array, Array], Array], Array], Array]
"""`fold(step, state)` applies `step(state, vectors)` to each block of some long vectors."""


def shorten_smoothly(fold: Fold, blank: Array) -> Array:
    """`shorten`, differentiable to any order. `blank` is a matrix of zeros of the result's shape.

    A first pass finds the combinations of the vectors that are orthonormal. Their inner products, from a second
    pass, are well conditioned, so the Cholesky factor of those loses nothing.
    """
    short = lax.stop_gradient(fold(lambda short, vectors: absorb(short, lax.stop_gradient(vectors)), blank))
    identity, lengths = jnp.eye(len(blank), dtype=blank.dtype), jnp.sqrt(jnp.sum(short**2, axis=1))
    least = epsilon(blank) * jnp.where(lengths > 0, lengths, float(jnp.finfo(blank.dtype).tiny) ** 0.25)
    short = jnp.where(identity > 0, jnp.maximum(short, least), short)
    mixing = invert_upper(short.T).T
    products = fold(lambda total, vectors: total + gram([matmul(mixing, vectors)]), blank)
    return matmul(
        short, jnp.linalg.cholesky(products + epsilon(blank) * jnp.maximum(jnp.trace(products), 1) * identity)
    )


def shorten_rows(design: Array, y: Array) -> Array:
    """`shorten` for a tall matrix of shape (N, M), which is never transposed whole."""
    rows, width = design.shape
    size = block_rows(width)

    def step(short: Array, start: Array, fresh: Array) -> Array:
        block, part = (lax.dynamic_slice_in_dim(array, start, size) for array in (design, y))
        return absorb(short, jnp.where(fresh, jnp.concatenate([block.T, part[None]]), 0))

    return fold_rows(step, jnp.zeros((width + 1, width + 1), y.dtype), rows, size)
