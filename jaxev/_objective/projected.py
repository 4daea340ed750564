"""The cost in the basis parameters alone, with Gauss–Newton's curvature once θ is projected out (Kaufman 1975)."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxev._linalg.small import epsilon, matmul, reciprocal
from jaxev._model.part import Values
from jaxev._model.problem import Problem
from jaxev._model.whitening import Whitening
from jaxev._objective.point import Linear, Point, blur_of, moving
from jaxev._objective.space import Space
from jaxev.kernels.criteria import exact_rss, neg_log
from jaxev.kernels.marginal import centred, prior_mean, regress


class Slopes(NamedTuple):
    """The derivatives of the columns. Each is of one column in one entry; the Jacobian of Φθ sums them."""

    blocks: int
    of_column: np.ndarray
    """(derivatives, M), of zeros and ones."""
    of_entry: np.ndarray
    """(entries, derivatives)."""

    @classmethod
    def of(cls, problem: Problem) -> "Slopes":
        model, dtype = problem.model, problem.y.dtype
        indices = model.slope_indices()
        column, entry = np.concatenate([np.zeros((2, 0), int), *indices], axis=1)
        return cls(
            len(indices), np.eye(model.size, dtype=dtype)[column], np.eye(model.layout.size, dtype=dtype)[:, entry]
        )

    def rows(self, problem: Problem, values: Values, whitening: Whitening, active: Array | None) -> list[Array]:
        """Whitened, and zero for columns that are not active."""
        rows = [whitening.whiten(block) for block in problem.model.slopes(values, problem.inputs.terms, problem.y)]
        return rows if active is None else masked(rows, active[np.nonzero(self.of_column)[1]])


def projected(problem: Problem, space: Space, z: Array, constant: Any = 0.0, active: Array | None = None) -> Point:
    """The cost in the basis parameters alone, from one factorisation of [Φ | derivatives of columns | y].

    `constant` is the fixed flat columns' log determinant, where the others have an orthonormal basis. The search names
    the columns that are `active`. It gets the few digits that it needs, and no determinant, so that it meets no poles.
    """
    model = problem.model
    penalised = active is None and not model.drops_flat_log_det
    values = model.values(space.natural(z))
    priors, y = model.priors(values, z.dtype), problem.y
    slopes = Slopes.of(problem)

    def vectors(part: Problem) -> list[Array]:
        whitening = part.whitening(values)
        columns, y, *_ = part.system(values, whitening)
        columns = columns if active is None else masked(columns, active)
        return [*columns, *slopes.rows(part, values, whitening, active), centred(columns, y, priors)[None]]

    blocks = problem.shortened(vectors)
    found = regress(blocks[: -slopes.blocks - 1], blocks[-slopes.blocks - 1 :], priors, coarse=active is not None)
    noise_log_det = problem.total(lambda part: part.whitening(values).log_det)
    if problem.compressed is not None:
        noise_log_det = problem.compressed.log_det
    theta = found.coefficients[-1] + prior_mean(priors, y)
    floor = exact_rss(theta, found.norms)
    exact = found.products[-1, -1] <= floor
    rss = jnp.maximum(found.products[-1, -1], floor)
    variance = problem.variance(rss, values)

    chain = slopes.of_entry * space.stretch(z)[:, None]
    weights = chain * matmul(slopes.of_column, theta)
    products = matmul(weights, found.products[:-1])
    sensitivity = -matmul(weights, found.coefficients[:-1])
    curvature = matmul(products[:, :-1], weights.T)
    moves = moving(curvature, sensitivity, found.norms, (100 * epsilon(y)) ** 2, exact * floor)
    curvature = jnp.where(moves & moves[:, None], curvature / variance, 0)
    gradient = jnp.where(moves & ~exact, -products[:, -1] / variance, 0)

    def summed(per_column: Array) -> Array:
        """A gradient, from what each derivative of a column does to that column."""
        return jnp.where(exact, 0, matmul(chain, jnp.sum(per_column[:-1] * slopes.of_column, axis=1)))

    # d ½ log det ΦᵀΦ = Σⱼ (the coefficient of column j in its own derivative), and d log |φⱼ| = φⱼᵀdφⱼ/|φⱼ|².
    log_det, merging = jnp.zeros_like(rss) + constant, jnp.zeros_like(z)
    if penalised:
        log_det += found.log_det
        gradient += summed(found.coefficients)
    if penalised and model.has_poles:
        merging = summed(found.coefficients)
    elif model.can_merge:
        merging = summed(found.coefficients - found.overlaps * (model.scale_free * reciprocal(found.norms**2)))

    value = neg_log(rss, noise_log_det + log_det, problem.dof, variance)
    singular, has_mode = found.singular > 0, jnp.array(True)
    linear = Linear(theta, found.root, sensitivity, variance, jnp.zeros_like(z), singular, found.norms, has_mode, value)
    return Point(z, value, gradient, curvature, log_det, merging, blur_of(z, curvature, linear, exact), exact, linear)


def masked(columns: Any, active: Array) -> list[Array]:
    parts = jnp.split(active, np.cumsum([len(block) for block in columns])[:-1])
    return [jnp.where(part[:, None], block, 0) for part, block in zip(parts, columns, strict=True)]
