"""Integrate θ out of y = Φθ + e, with e of unit variance, under any mix of flat and Gaussian priors.

Below, P is the precision of y once θ is integrated out. It is never formed: a Gaussian block
θ = Lu adds a unit row under each of its columns ΦL, and P is the projection off all columns.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxev._linalg.projection import Projection, inflation, project
from jaxev._linalg.small import diagonal, epsilon, matmul, square_root, varying
from jaxev._linalg.tall import is_tall, shorten_rows
from jaxev._linalg.vectors import Blocks, combine, cross


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class BlockPrior:
    """θ = mean + root @ u for one block, where each u is flat or a unit Gaussian."""

    mean: Array
    covariance: Array
    """Of the Gaussian part: a diagonal or a matrix. Derivatives go through this, not through the root."""
    root: Array
    flat: tuple[bool, ...] = field(metadata={"static": True})

    @classmethod
    def gaussian(cls, mean: Array, covariance: Array) -> "BlockPrior":
        root = square_root(covariance) if covariance.ndim == 2 else jnp.sqrt(lax.stop_gradient(covariance))
        return cls(mean, covariance, root, (False,) * len(mean))

    @classmethod
    def uniform(cls, size: int, dtype: np.dtype) -> "BlockPrior":
        zeros = jnp.zeros(size, dtype)
        return cls(zeros, zeros, zeros + 1, (True,) * size)

    def scaled(self, variance: Array) -> "BlockPrior":
        """The prior with its covariance multiplied by `variance`."""
        root = self.root * jnp.where(np.array(self.flat, bool), 1, jnp.sqrt(lax.stop_gradient(variance)))
        return BlockPrior(self.mean, self.covariance * variance, root, self.flat)

    def without_flat(self) -> "BlockPrior":
        """The prior with its flat directions held at zero."""
        root = self.root * ~np.array(self.flat, bool)
        return BlockPrior(self.mean, self.covariance, root, (False,) * len(self.flat))


Priors = tuple[BlockPrior, ...]


class Regression(NamedTuple):
    """Several vectors v regressed on Φ at once, under the prior taken about zero."""

    coefficients: Array
    """The posterior mean for each vector: (E, M)."""
    products: Array
    """vᵀPw for each pair: (E, E)."""
    root: Array
    """T, where T Tᵀ is the posterior covariance."""
    log_det: Array
    """½ log det(LᵀΦᵀΦL + I), with the unit only for Gaussian columns: the penalty term."""
    norms: Array
    """The length of each column."""
    singular: Array
    """Whether the flat columns are dependent, to rounding."""
    overlaps: Array
    """Φᵀv for each vector: (E, M)."""


class Solution(NamedTuple):
    """The posterior of θ and the parts of the cost. The last three fields carry no derivative."""

    mean: Array
    cov: Array
    rss: Array
    """yᵀPy: the squared residuals, and the squared Gaussian u."""
    log_det: Array
    score: Array
    """ΦᵀPy."""
    precision: Array
    """ΦᵀPΦ."""
    transfer: Array
    """I − cov ΦᵀΦ: how the posterior mean follows the prior mean."""
    root: Array
    norms: Array
    singular: Array


def flat_mask(priors: Priors) -> np.ndarray:
    return np.array([flat for prior in priors for flat in prior.flat], bool)


def prior_mean(priors: Priors, like: Array) -> Array:
    return jnp.concatenate([jnp.zeros(0, like.dtype), *(prior.mean for prior in priors)])


def dense(blocks: list[Array]) -> Array:
    """The block-diagonal matrix of diagonals and matrices."""
    return jax.scipy.linalg.block_diag(*(jnp.diag(block) if block.ndim == 1 else block for block in blocks))


def times(blocks: list[Array], rows: Array) -> Array:
    """`rows @ dense(blocks)`, without forming the matrix."""
    parts = jnp.split(rows, np.cumsum([len(block) for block in blocks])[:-1], axis=-1)
    pairs = zip(parts, blocks, strict=True)
    return jnp.concatenate([p * b if b.ndim == 1 else matmul(p, b) for p, b in pairs], axis=-1)


def centred(columns: Blocks, y: Array, priors: Priors) -> Array:
    """y less what the prior mean predicts."""
    return y if flat_mask(priors).all() else y - combine(prior_mean(priors, y), columns)


def regress(columns: Blocks, others: Blocks, priors: Priors, *, own: bool = False, coarse: bool = False) -> Regression:
    """Regress the others on the columns; with `own` and a Gaussian prior, the columns too, ahead of them."""
    size = len(flat_mask(priors))
    if flat_mask(priors).all() or columns[0].shape[1] > size + 1:
        return under_priors(project(columns, others, coarse=coarse), priors, own=own, coarse=coarse)
    design, targets = jnp.concatenate(columns), jnp.concatenate(others)
    return _with_unit_rows(design, targets, jnp.zeros((len(targets),) * 2, design.dtype), priors, own, coarse)


def under_priors(projection: Projection, priors: Priors, *, own: bool = False, coarse: bool = False) -> Regression:
    """`regress`, once the others have been projected on the columns. It no longer reads the points."""
    factor, root, inside, products = projection
    if not flat_mask(priors).all():
        return _with_unit_rows(factor.T, inside, products, priors, own, coarse)
    norms = jnp.sqrt(jnp.sum(factor**2, axis=0))
    return _regression(factor, root, root, inside, products, norms, matmul(inside, factor))


def _with_unit_rows(
    design: Array, targets: Array, products: Array, priors: Priors, own: bool, coarse: bool
) -> Regression:
    """`products` are those of any parts of the targets that were left out, being orthogonal to the design."""
    flat = flat_mask(priors)
    if own:
        targets, products = jnp.concatenate([design, targets]), jnp.pad(products, (len(flat), 0))
    roots = [prior.root for prior in priors]
    units = np.eye(len(flat), dtype=design.dtype)[:, ~flat]
    factor, inverse, inside, left = project(
        [jnp.concatenate([units, times(roots, design.T).T], axis=1)],
        [jnp.pad(targets, ((0, 0), (units.shape[1], 0)))],
        coarse=coarse,
    )
    root = times([root.T for root in roots], inverse.T).T
    norms = jnp.sqrt(jnp.sum(design**2, axis=1))
    return _regression(factor, inverse, root, inside, products + left, norms, matmul(targets, design.T))


def _regression(
    factor: Array, inverse: Array, root: Array, inside: Array, products: Array, norms: Array, overlaps: Array
) -> Regression:
    log_det = jnp.sum(jnp.log(diagonal(factor)))
    singular = jnp.any(inflation(factor, inverse) > (200 * epsilon(factor)) ** -2)
    return Regression(matmul(inside, root.T), products, root, log_det, norms, singular.astype(factor.dtype), overlaps)


@jax.custom_jvp
def solve(columns: Blocks, y: Array, priors: Priors) -> Solution:
    """The posterior and the parts of the cost, differentiable to any order, at zero variances too."""
    found = regress(columns, [centred(columns, y, priors)[None]], priors, own=True)
    mean = found.coefficients[-1] + prior_mean(priors, y)
    cov = matmul(found.root, found.root.T)
    rss, log_det = found.products[-1, -1], found.log_det
    score, precision, transfer = jnp.zeros_like(mean), jnp.zeros_like(cov), jnp.zeros_like(cov)
    if not flat_mask(priors).all():
        score, precision = found.products[-1, :-1], found.products[:-1, :-1]
        transfer = jnp.eye(len(mean), dtype=y.dtype) - found.coefficients[:-1].T
        # Their tangents use the last two, and `vmap` of a custom rule needs a value batched wherever its tangent is.
        cov, log_det = varying((cov, log_det), rss > 0)
    return Solution(mean, cov, rss, log_det, score, precision, transfer, found.root, found.norms, found.singular)


@jax.custom_jvp
def solve_matrix(design: Array, y: Array, priors: Priors) -> Solution:
    """`solve` for a matrix of shape (N, M)."""
    if not is_tall(*design.shape):
        return solve([design.T], y, priors)
    short = shorten_rows(design, y)
    return solve([short[:-1]], short[-1], priors)


@solve.defjvp
def _solve_jvp(primals: tuple, tangents: tuple) -> tuple[Solution, Solution]:
    return _with_tangent(solve(*primals), primals, tangents)


@solve_matrix.defjvp
def _solve_matrix_jvp(primals: tuple, tangents: tuple) -> tuple[Solution, Solution]:
    return _with_tangent(solve_matrix(*primals), *(([group[0].T], *group[1:]) for group in (primals, tangents)))


def _with_tangent(solution: Solution, primals: tuple, tangents: tuple) -> tuple[Solution, Solution]:
    """Every derivative is written in the solution's own fields, so the rule differentiates itself."""
    (columns, y, priors), (d_columns, d_y, d_priors) = primals, tangents
    mean, cov, _, _, score, precision, transfer, *_ = solution
    zero = jax.tree.map(jnp.zeros_like, solution)
    if not len(mean):
        return solution, zero._replace(rss=2 * jnp.sum(y * d_y))

    residual = y - combine(mean, columns)
    d_residual = d_y - combine(mean, d_columns)
    pull = (cross(d_columns, [residual[None]]) + cross(columns, [d_residual[None]]))[:, 0]
    half = cross(columns, d_columns)
    d_gram = half + half.T
    tangent = zero._replace(
        mean=matmul(cov, pull),
        cov=-_sandwich(cov, d_gram, cov),
        rss=2 * jnp.sum(residual * d_residual),
        log_det=jnp.sum(cov * half),
    )
    if flat_mask(priors).all():
        return solution, tangent
    d_prior, d_centre = dense([prior.covariance for prior in d_priors]), prior_mean(d_priors, y)
    spread = matmul(d_prior, score)
    return solution, tangent._replace(
        mean=tangent.mean + matmul(transfer, spread + d_centre),
        cov=tangent.cov + _sandwich(transfer, d_prior, transfer.T),
        rss=tangent.rss - jnp.sum(score * (spread + 2 * d_centre)),
        log_det=tangent.log_det + jnp.sum(precision * d_prior) / 2,
        score=matmul(pull, transfer) - matmul(precision, spread + d_centre),
        precision=_sandwich(transfer.T, d_gram, transfer) - _sandwich(precision, d_prior, precision),
        transfer=-_sandwich(transfer, d_prior, precision) - _sandwich(cov, d_gram, transfer),
    )


def _sandwich(left: Array, middle: Array, right: Array) -> Array:
    return matmul(matmul(left, middle), right)
