"""The orthogonal factorisation Φ = QR, and the projection of other vectors on Q.

Vectors come as a list of blocks, each of shape (m, N), so that few of them are never copied
into one array. Q is not formed, and under `vmap` a Φ common to all lanes is factored once.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxev.kernels.small import diagonal, epsilon, invert_upper, matmul, reciprocal, replace_if

Blocks = Sequence[Array]

_FEW = 10
"""The most vectors for which one fused reduction a pair beats a matrix product."""

_SAFE_INFLATION = 1e3
"""Inner products lose as many digits as the largest variance inflation factor has."""


class Projection(NamedTuple):
    factor: Array
    """R, of shape (M, M)."""
    inverse: Array
    """R⁻¹, in which a column of zeros has the coefficient zero."""
    inside: Array
    """Qᵀv for each other vector v: (E, M)."""
    outside: Blocks
    """v − QQᵀv for each other vector."""


def count(blocks: Blocks) -> int:
    return sum(len(block) for block in blocks)


def vectors(blocks: Blocks) -> list[Array]:
    return [block[i] for block in blocks for i in range(len(block))]


def inner(a: Array, b: Array) -> Array:
    """The inner product of each row of `a` with each row of `b`."""
    return lax.dot_general(a, b, (((1,), (1,)), ((), ())), precision="highest")


def gram(blocks: Blocks) -> Array:
    """All inner products among the vectors."""
    if count(blocks) > _FEW:
        stacked = jnp.concatenate(blocks)
        return inner(stacked, stacked)
    rows = vectors(blocks)
    products = {(i, j): jnp.sum(a * b) for i, a in enumerate(rows) for j, b in enumerate(rows[: i + 1])}
    order = range(len(rows))
    return jnp.array([[products[max(i, j), min(i, j)] for j in order] for i in order])


def combine(coefficients: Array, blocks: Blocks) -> Array | int:
    """The sum of the vectors, each times its coefficient."""
    if count(blocks) > _FEW:
        return matmul(coefficients, jnp.concatenate(blocks))
    return sum(coefficients[i] * row for i, row in enumerate(vectors(blocks)))


def inflation(factor: Array, inverse: Array) -> Array:
    """1/sin² of the angle between each column and the span of the rest; infinite if they are dependent."""
    value = jnp.sum(factor**2, axis=0) * jnp.sum(inverse**2, axis=1)
    return jnp.where(diagonal(factor) == 0, jnp.inf, value)


def project(columns: Blocks, others: Blocks, *, coarse: bool = False) -> Projection:
    """Factor the columns and project the others on them; if `coarse`, to a few digits. Not differentiable."""
    if not count(columns):
        empty = jnp.zeros((0, 0), others[0].dtype)
        return Projection(empty, empty, jnp.zeros((count(others), 0), empty.dtype), others)
    if count(columns) + count(others) <= _FEW:
        return _gram_schmidt(vectors(columns), vectors(others))
    design, targets = jnp.concatenate(columns), jnp.concatenate(others)
    quick = _cholesky(design, targets)
    worst = jnp.where(diagonal(quick.factor) == 0, 1, inflation(quick.factor, quick.inverse))
    limit = epsilon(design) ** -0.65 if coarse else _SAFE_INFLATION
    return replace_if(~jnp.all(worst < limit), _householder, quick, design, targets)


def _gram_schmidt(columns: list[Array], others: list[Array]) -> Projection:
    """Modified Gram–Schmidt, which on [Φ | y] is as stable as Householder's method."""
    size = len(columns)
    remaining = columns + others
    table = []
    for k in range(size):
        pivot, *remaining = remaining
        square = jnp.sum(pivot * pivot)
        products = [jnp.sum(pivot * vector) for vector in remaining]
        scale = reciprocal(square)
        remaining = [v - (product * scale) * pivot for v, product in zip(remaining, products, strict=True)]
        table.append(jnp.stack([jnp.zeros_like(square)] * k + [square, *products]) * jnp.sqrt(scale))
    factor = jnp.stack([row[:size] for row in table])
    inside = jnp.stack([row[size:] for row in table], axis=1)
    return Projection(factor, invert_upper(factor), inside, [vector[None] for vector in remaining])


def _cholesky(design: Array, targets: Array) -> Projection:
    products = inner(design, design)
    empty = diagonal(products) == 0
    factor = lax.linalg.cholesky(products + jnp.diag(empty), symmetrize_input=False).T * ~empty
    inverse = invert_upper(factor)
    inside = matmul(inner(targets, design), inverse)
    outside = targets - matmul(inner(inside, inverse), design)
    if len(targets) == 1:
        # For y alone it costs little to project the residual again, which makes θ as accurate as a QR does.
        inside += matmul(inner(outside, design), inverse)
    return Projection(factor, inverse, inside, [outside])


def _householder(design: Array, targets: Array) -> Projection:
    # Each column of zeros gets a row of its own, lest it claim a direction of the data.
    # The extra rows also make the factor square when there are more columns than rows.
    length = design.shape[1]
    empty = jnp.all(design == 0, axis=1)
    basis, factor = jnp.linalg.qr(jnp.concatenate([design.T, jnp.diag(empty).astype(design.dtype)]))
    signs = jnp.where(diagonal(factor) < 0, -1, 1) * ~empty
    factor, basis = factor * signs[:, None] * ~empty, basis[:length] * signs
    inside = matmul(targets, basis)
    return Projection(factor, invert_upper(factor), inside, [targets - inner(inside, basis)])
