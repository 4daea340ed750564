"""Linear algebra that stays fast under `vmap` on tiny matrices, where library calls do not."""

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxev._linalg.elimination import eliminate
from jaxev._runtime.hardware import ELIMINATED, UNROLLED
from jaxev._runtime.lanes import replace_if

T = TypeVar("T")


def epsilon(array: Array) -> float:
    return float(jnp.finfo(array.dtype).eps)


def add(arrays: Iterable[Array]) -> Array:
    """A sum written out term by term, which XLA fuses with what is around it."""
    return reduce(operator.add, arrays)


def polynomial(coefficients: Sequence[float], x: Array) -> Array:
    """By Horner's rule, written out. The constant comes first."""
    total = jnp.zeros_like(x)
    for coefficient in reversed(coefficients):
        total = total * x + coefficient
    return total


def symmetric(entry: Callable[[int, int], Array], size: int) -> Array:
    """The symmetric matrix with these entries on and below its diagonal."""
    entries = {(i, j): entry(i, j) for i in range(size) for j in range(i + 1)}
    return jnp.array([[entries[max(i, j), min(i, j)] for j in range(size)] for i in range(size)])


def select(condition: Array, chosen: T, otherwise: T) -> T:
    """`jnp.where` over two pytrees of one structure."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, otherwise)


def once(values: T) -> T:
    """The values, computed once. XLA would copy their arithmetic into every use, which slows compiler and code."""
    return lax.optimization_barrier(values)


def varying(state: T, like: Array) -> T:
    """The state, batched wherever `like` is. `vmap` then traces a loop over it once, not until that has spread."""
    return select(like, state, state)


def matmul(a: Array | np.ndarray, b: Array | np.ndarray) -> Array:
    """`a @ b` for vectors and matrices, at full precision."""
    if min(a.size, b.size) > UNROLLED**2 or max(a.size, b.size) > 4096:
        return jnp.matmul(a, b, precision="highest")
    if b.ndim == 1:
        return jnp.sum(a * b, axis=-1)
    return jnp.sum(a[..., None] * b, axis=-2)


def diagonal(matrix: Array) -> Array:
    """The diagonal, by a strided slice: `jnp.diag` is a masked sum or a gather."""
    return matrix.reshape(-1)[:: len(matrix) + 1]


def reciprocal(values: Array) -> Array:
    """1/values, and 0 in place of 1/0."""
    return jnp.where(values == 0, 0, 1 / jnp.where(values == 0, 1, values))


def invert_upper(factor: Array) -> Array:
    """The inverse of an upper triangular matrix. A zero pivot's unknown is taken as zero."""
    size = len(factor)
    pivots = diagonal(factor)
    identity = jnp.eye(size, dtype=factor.dtype)
    if size > UNROLLED:
        return jax.scipy.linalg.solve_triangular(factor + identity * (pivots == 0), identity * (pivots != 0))
    scale = reciprocal(pivots)
    rows: dict[int, Array] = {}
    for i in reversed(range(size)):
        rows[i] = (identity[i] - sum(factor[i, j] * row for j, row in rows.items())) * scale[i]
    return jnp.stack([rows[i] for i in range(size)]) if size else factor


def solve_positive(matrix: Array, rows: Array) -> Array:
    """`rows @ inv(matrix)` for a positive definite matrix; NaN for any other."""
    size = len(matrix)
    if size > ELIMINATED:
        factor = lax.linalg.cholesky(matrix, symmetrize_input=False)
        return jax.scipy.linalg.cho_solve((factor, True), rows.T).T
    if size == 1:
        return rows / jnp.where(matrix > 0, matrix, jnp.nan)
    table = eliminate(jnp.concatenate([matrix, rows]), size, backwards=True)
    pivots = diagonal(table[:size])
    return jnp.where(jnp.all(pivots > 0), table[size:] / pivots, jnp.nan)


def invert_positive(factor: Array) -> Array:
    """The inverse of L Lᵀ from its Cholesky factor, by halves, in under half the work of two triangular solves."""
    half = len(factor) // 2
    if half < 200:
        return jax.scipy.linalg.cho_solve((factor, True), jnp.eye(len(factor), dtype=factor.dtype))
    first, second = invert_positive(factor[:half, :half]), invert_positive(factor[half:, half:])
    link = jax.scipy.linalg.solve_triangular(factor[:half, :half], factor[half:, :half].T, lower=True, trans=1)
    corner = matmul(link, second)
    return jnp.block([[first + matmul(corner, link.T), -corner], [-corner.T, second]])


def square_root(covariance: Array) -> Array:
    """A matrix L with L Lᵀ = covariance, which may be singular; NaN unless it is positive semi-definite."""

    def by_eigenvalues(covariance: Array) -> Array:
        # On the correlations, so that a variance in small units is not lost beside one in large units.
        scale = jnp.sqrt(diagonal(covariance))
        inverse = jnp.where(scale == 0, 1, 1 / scale)
        values, vectors = jnp.linalg.eigh(covariance * inverse * inverse[:, None])
        values = jnp.where(values < -(epsilon(values) ** 0.5) * values[-1], jnp.nan, jnp.maximum(values, 0))
        return scale[:, None] * vectors * jnp.sqrt(values)

    covariance = lax.stop_gradient(covariance)
    factor = jnp.linalg.cholesky(covariance)
    return replace_if(~jnp.all(jnp.isfinite(factor)), by_eigenvalues, factor, covariance)
