"""The orthogonal factorisation Φ = QR, and the projection of other vectors on Q.

Q is not formed, and under `vmap` a Φ common to all lanes is factored once.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxev._linalg.elimination import eliminate
from jaxev._linalg.small import diagonal, epsilon, invert_upper, matmul, reciprocal
from jaxev._linalg.vectors import (
    Blocks,
    along,
    are_short,
    combine,
    count,
    dot,
    gram,
    inner,
    mixed,
    stacked_products,
    vectors,
)
from jaxev._runtime.hardware import ELIMINATED, FEW_VECTORS
from jaxev._runtime.lanes import replace_if

_SAFE_INFLATION = 1e3
"""Inner products lose as many digits as the largest variance inflation factor has."""

_SAFE_RSS_LOSS = 1e5
"""The sum of squared residuals keeps eleven digits."""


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
    size, total = count(columns), count(columns) + count(others)
    if not size:
        empty = jnp.zeros((0, 0), others[0].dtype)
        return Projection(empty, empty, jnp.zeros((count(others), 0), empty.dtype), gram(others))
    if total <= FEW_VECTORS:
        return _gram_schmidt(columns, others)
    if count(others) > 1 and columns[0].shape[1] > 4 * total:
        quick = _with_residual(jnp.concatenate([*columns, *others]), size)
        trusted = _keeps_digits(quick, _cancelled(quick)[:-1], coarse=coarse, log_det=True)
    else:
        quick = _cholesky(columns, others)
        trusted = _worst_inflation(quick) < (_coarse_loss(quick.factor) if coarse else _SAFE_INFLATION)
    return replace_if(~trusted, _householder, quick, columns, others)


def project_quickly(stacked: Array, size: int) -> Projection:
    """From the inner products of [columns | others], of which the first `size` are the columns. See `is_accurate`."""
    return factor_products(stacked_products(stacked, stacked), size)


def _with_residual(stacked: Array, size: int) -> Projection:
    """The last vector, y, has its residual formed and projected again, which makes θ as accurate as a QR does."""
    factor, inverse, inside, products = project_quickly(stacked, size)
    residual = stacked[-1] - mixed(matmul(inverse, inside[-1]), stacked[:size])
    pull = stacked_products(stacked, residual[None])[:, 0]
    again = matmul(pull[:size], inverse)
    last = pull[size:] - matmul(inside, again)
    is_y = np.arange(len(last)) == len(last) - 1
    last = jnp.where(is_y, jnp.maximum(dot(residual, residual) - jnp.sum(again**2), 0), last)
    products = jnp.where(is_y[:, None], last, jnp.where(is_y, last[:, None], products))
    return Projection(factor, inverse, jnp.where(is_y[:, None], inside + again, inside), products)


def factor_products(table: Array, size: int) -> Projection:
    """By Cholesky's method, from the inner products of [columns | others]. The factor is NaN if that breaks down."""
    if size > ELIMINATED:
        factor, inverse = _factor(table[:size, :size])
        inside = matmul(table[size:, :size], inverse)
        return Projection(factor, inverse, inside, table[size:, size:] - inner(inside, inside))
    # Column operations turn [G; I] into [U'D; U⁻¹] beside the residuals' products, where G = U'DU.
    reduced = eliminate(jnp.concatenate([table, np.eye(size, len(table), dtype=table.dtype)]), size)
    scaled = reduced[:, :size] * reciprocal(jnp.sqrt(diagonal(reduced[:size, :size])))
    factor = jnp.where(np.tri(size, dtype=bool), scaled[:size], 0).T
    # A column that was dropped for being dependent must not pass for a column of zeros.
    dropped = (diagonal(factor) == 0) & (diagonal(table)[:size] != 0)
    factor = jnp.where(dropped, jnp.nan, factor)
    return Projection(factor, scaled[len(table) :], scaled[size : len(table)], reduced[size : len(table), size:])


def is_accurate(quick: Projection, *, coarse: bool = False, log_det: bool = True) -> Array:
    """Whether inner products have kept enough digits. The last of the others is y."""
    cancelled = _cancelled(quick)
    loss = _coarse_loss(cancelled) if coarse else min(_SAFE_RSS_LOSS, epsilon(cancelled) ** -0.4)
    rss_kept = cancelled[-1] <= loss * quick.products[-1, -1]
    return rss_kept & _keeps_digits(quick, cancelled[:-1], coarse=coarse, log_det=log_det)


def rss_rounding(quick: Projection) -> Array:
    """The error that inner products leave in the last vector's sum of squared residuals."""
    return epsilon(quick.factor) * _cancelled(quick)[-1]


def _cancelled(found: Projection) -> Array:
    """For each other vector, the size of the squares that cancel in its sum of squared residuals."""
    factor, inverse, inside, products = found
    coefficients = jnp.abs(matmul(inside, inverse.T))
    lengths = jnp.sqrt(jnp.sum(inside**2, axis=1) + jnp.abs(diagonal(products)))
    return (lengths + matmul(coefficients, jnp.sqrt(jnp.sum(factor**2, axis=0)))) ** 2


def _keeps_digits(quick: Projection, cancelled: Array, *, coarse: bool, log_det: bool) -> Array:
    """All but a few in a `log_det`, and ten in an error bar. `cancelled` is of the first others."""
    loss = _coarse_loss(cancelled) if coarse else max(_SAFE_INFLATION, epsilon(cancelled) ** -0.375)
    others_kept = jnp.all(cancelled <= loss * diagonal(quick.products)[: len(cancelled)])
    return others_kept & (_worst_inflation(quick) < (_SAFE_INFLATION if log_det and not coarse else loss))


def _worst_inflation(found: Projection) -> Array:
    """Among the columns that are not zero; infinite if the factor is not finite."""
    inflations = jnp.where(diagonal(found.factor) == 0, 1, inflation(found.factor, found.inverse))
    return jnp.max(jnp.where(jnp.isnan(inflations), jnp.inf, inflations), initial=1)


def _coarse_loss(like: Array) -> float:
    """The factor by which inner products may amplify rounding, and still tell one basin from another."""
    return epsilon(like) ** -0.65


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


def _cholesky(columns: Blocks, others: Blocks) -> Projection:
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
