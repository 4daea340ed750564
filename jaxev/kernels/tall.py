"""Long vectors, taken a block of rows at a time, so that working memory does not grow with their length."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxev.kernels.projection import Blocks, gram, project

T = TypeVar("T")

_BLOCK_ELEMENTS = 2**18


def block_rows(width: int) -> int:
    """How many rows of `width` vectors to take at once: what fits in cache, but many more than the width."""
    return 1 << (max(_BLOCK_ELEMENTS // max(width, 8), 16 * width) - 1).bit_length()


def is_tall(rows: int, width: int) -> bool:
    return rows >= 8 * block_rows(width)


def shorten(columns: Blocks, y: Array) -> Array:
    """M + 1 vectors of length M + 1, with the inner products of the columns and y. Not differentiable."""
    factor, _, inside, outside = project(columns, [y[None]])
    return jnp.concatenate([jnp.pad(factor.T, ((0, 0), (0, 1))), jnp.append(inside, jnp.sqrt(gram(outside)))[None]])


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


def shorten_rows(design: Array, y: Array) -> Array:
    """`shorten` for a tall matrix of shape (N, M), which is never transposed whole."""
    rows, width = design.shape
    size = block_rows(width)

    def step(short: Array, start: Array, fresh: Array) -> Array:
        block, part = (lax.dynamic_slice_in_dim(array, start, size) for array in (design, y))
        return absorb(short, jnp.where(fresh, jnp.concatenate([block.T, part[None]]), 0))

    return fold_rows(step, jnp.zeros((width + 1, width + 1), y.dtype), rows, size)
