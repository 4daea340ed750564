"""The orthogonal factorisation Φ = QR, and the projection of other vectors on Q.

Q is not formed, and under `vmap` a Φ common to all lanes is factored once.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxev._linalg.small import diagonal, epsilon, invert_upper, matmul, reciprocal, replace_if
from jaxev._linalg.vectors import FEW, Blocks, along, are_short, combine, count, dot, gram, inner, vectors

_SAFE_INFLATION = 1e3
"""Inner products lose as many digits as the largest variance inflation factor has."""


class Projection(NamedTuple):
    factor: Array
    """R, of shape (M, M)."""
    inverse: Array
    """R⁻¹, in which a column of zeros has the coefficient zero."""
    inside: Array
    """Qᵀv for each other vector v: (E, M)."""
    products: Array
    """The inner products among their residuals v − QQᵀv: (E, E)."""


def inflation(factor: Array, inverse: Array) -> Array:
    """1/sin² of the angle between each column and the span of the rest; infinite if they are dependent."""
    value = jnp.sum(factor**2, axis=0) * jnp.sum(inverse**2, axis=1)
    return jnp.where(diagonal(factor) == 0, jnp.inf, value)


def project(columns: Blocks, others: Blocks, *, coarse: bool = False) -> Projection:
    """Factor the columns and project the others on them; if `coarse`, to a few digits. Not differentiable."""
    if not count(columns):
        empty = jnp.zeros((0, 0), others[0].dtype)
        return Projection(empty, empty, jnp.zeros((count(others), 0), empty.dtype), gram(others))
    if count(columns) + count(others) <= FEW:
        return _gram_schmidt(columns, others)
    quick = _cholesky(columns, others, coarse)
    worst = jnp.where(diagonal(quick.factor) == 0, 1, inflation(quick.factor, quick.inverse))
    return replace_if(~jnp.all(worst < _tolerable(worst, coarse)), _householder, quick, columns, others)


def _tolerable(like: Array, coarse: bool) -> float:
    """The factor by which inner products may amplify rounding."""
    return epsilon(like) ** -0.65 if coarse else _SAFE_INFLATION


def _gram_schmidt(columns: Blocks, others: Blocks) -> Projection:
    """Modified Gram–Schmidt, which on [Φ | y] is as stable as Householder's method."""
    size, blocks, table = count(columns), [*columns, *others], []
    blocks = [jnp.concatenate(blocks)] if are_short(blocks) else [vector[None] for vector in vectors(blocks)]
    for k in range(size):
        pivot = blocks[0][0]
        products = [dot(pivot, block) for block in blocks]
        scale = reciprocal(products[0][0])
        first, *rest = (block - (p * scale)[:, None] * pivot for block, p in zip(blocks, products, strict=True))
        blocks = [first[1:], *rest] if len(first) > 1 else rest
        table.append(jnp.concatenate([jnp.zeros(k, scale.dtype), *products]) * jnp.sqrt(scale))
    factor = jnp.stack([row[:size] for row in table])
    inside = jnp.stack([row[size:] for row in table], axis=1)
    return Projection(factor, invert_upper(factor), inside, gram(blocks))


def _cholesky(columns: Blocks, others: Blocks, coarse: bool) -> Projection:
    size, length = count(columns), columns[0].shape[1]
    if count(others) > 1 and length > 4 * (size + count(others)):
        return _from_one_product(columns, others, coarse)
    design, targets = jnp.concatenate(columns), jnp.concatenate(others)
    factor, inverse = _factor(inner(design, design))
    if len(targets) > 1:
        inside = matmul(inner(targets, design), inverse)
        return Projection(factor, inverse, inside, _residual_products(inner(inside, inverse), design, targets))
    inside = matmul(along(design, targets[0]), inverse)
    residual = targets[0] - combine(matmul(inverse, inside), [design])
    # For y alone it costs little to project the residual again, which makes θ as accurate as a QR does.
    inside += matmul(along(design, residual), inverse)
    return Projection(factor, inverse, inside[None], gram([residual[None]]))


def _residual_products(coefficients: Array, design: Array, targets: Array) -> Array:
    outside = targets - matmul(coefficients, design)
    return inner(outside, outside)


def _factor(products: Array) -> tuple[Array, Array]:
    """R and its inverse."""
    empty = diagonal(products) == 0
    factor = lax.linalg.cholesky(products + jnp.diag(empty), symmetrize_input=False).T * ~empty
    return factor, invert_upper(factor)


def _from_one_product(columns: Blocks, others: Blocks, coarse: bool) -> Projection:
    """Only the last vector, y, has its residual formed, unless the products of the rest lose too many digits."""
    size, stacked = count(columns), jnp.concatenate([*columns, *others])
    table = inner(stacked, stacked)
    factor, inverse = _factor(table[:size, :size])
    inside = matmul(table[size:, :size], inverse)
    coefficients = inner(inside, inverse)
    residual = stacked[-1] - combine(coefficients[-1], [stacked[:size]])
    pull = along(stacked, residual)
    again = matmul(pull[:size], inverse)
    last = jnp.append(pull[size:-1] - matmul(inside[:-1], again), jnp.sum(residual**2))
    products = (table[size:, size:] - inner(inside, inside)).at[-1].set(last).at[:, -1].set(last)

    def of_residuals(coefficients: Array, stacked: Array) -> Array:
        return _residual_products(coefficients, stacked[:size], stacked[size:])

    lengths = jnp.sqrt(diagonal(table))
    cancelled = (lengths[size:] + matmul(jnp.abs(coefficients), lengths[:size])) ** 2
    lossy = jnp.any((cancelled > _tolerable(table, coarse) * diagonal(products))[:-1])
    products = replace_if(lossy, of_residuals, products, coefficients, stacked)
    return Projection(factor, inverse, inside.at[-1].add(again), products)


def _householder(columns: Blocks, others: Blocks) -> Projection:
    design, targets = jnp.concatenate(columns), jnp.concatenate(others)
    # Each column of zeros gets a row of its own, lest it claim a direction of the data.
    # The extra rows also make the factor square when there are more columns than rows.
    length = design.shape[1]
    empty = jnp.all(design == 0, axis=1)
    basis, factor = jnp.linalg.qr(jnp.concatenate([design.T, jnp.diag(empty).astype(design.dtype)]))
    signs = jnp.where(diagonal(factor) < 0, -1, 1) * ~empty
    factor, basis = factor * signs[:, None] * ~empty, basis[:length] * signs
    inside = matmul(targets, basis)
    outside = targets - inner(inside, basis)
    return Projection(factor, invert_upper(factor), inside, inner(outside, outside))
