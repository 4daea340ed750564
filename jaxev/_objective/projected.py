"""The cost in the basis parameters alone, with Gauss–Newton's curvature once θ is projected out (Kaufman 1975)."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxev._linalg.projection import Projection, is_accurate, project, project_quickly, rss_rounding
from jaxev._linalg.small import epsilon, matmul, once, reciprocal
from jaxev._model.part import Values
from jaxev._model.problem import Problem
from jaxev._model.whitening import Whitening
from jaxev._objective.point import Linear, Point, Trial, blur_of, moving
from jaxev._objective.space import Space
from jaxev.kernels.criteria import exact_rss, neg_log
from jaxev.kernels.marginal import centred, prior_mean, under_priors

_COARSE_ROUNDING, _ROUNDING_POWER = 0.005, 0.45
"""The most that inner products may do to the search's cost; and to any other, as a power of the precision."""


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

    def rows(self, problem: Problem, values: Values, whitening: Whitening, active: Array) -> list[Array]:
        """Whitened, and zero for columns that are not active."""
        rows = [whitening.whiten(block) for block in problem.model.slopes(values, problem.inputs.terms, problem.y)]
        return masked(rows, active[np.nonzero(self.of_column)[1]])


class Measured(NamedTuple):
    """All that the cost at z needs of the points: [derivatives of columns | y] projected on the columns, whitened."""

    z: Array
    projection: Projection
    noise_log_det: Array
    stable: Array
    """Whether it comes from the residuals themselves, not from inner products alone."""

    def rounding(self, variance: Array) -> Array:
        """What inner products may have done to the cost, in nats."""
        return jnp.where(self.stable, 0, rss_rounding(self.projection) / variance)

    def is_accurate(self, variance: Array, *, coarse: bool, log_det: bool = False) -> Array:
        most = _COARSE_ROUNDING if coarse else epsilon(variance) ** _ROUNDING_POWER
        keeps_cost = self.rounding(variance) <= most
        return self.stable | (keeps_cost & is_accurate(self.projection, coarse=coarse, log_det=log_det))


class Basin(NamedTuple):
    """What the search keeps of θ at a point."""

    theta: Array
    overlaps: Array
    """The inner products of the whitened columns."""

    @classmethod
    def blank(cls, columns: int, dtype: Any) -> "Basin":
        return cls(jnp.ones(columns, dtype), jnp.zeros((columns, columns), dtype))


def whitened_vectors(problem: Problem, values: Values, active: Array) -> list[Array]:
    """[Φ | derivatives of its columns | y less the prior mean's fit], with zeros for columns that are not active."""
    whitening = problem.whitening(values)
    columns, y, *_ = problem.system(values, whitening)
    columns, slopes = masked(columns, active), Slopes.of(problem).rows(problem, values, whitening, active)
    return [*columns, *slopes, centred(columns, y, problem.model.priors(values, y.dtype))[None]]


def measure(problem: Problem, space: Space, z: Array, active: Array, *, stable: bool = False) -> Measured:
    """The one kernel of a descent that reads the model's functions."""
    values = problem.model.values(space.natural(z))
    blocks = problem.shortened(lambda part: whitened_vectors(part, values, active))
    if stable:
        others = Slopes.of(problem).blocks + 1
        projection = project(blocks[:-others], blocks[-others:])
    else:
        projection = project_quickly(once(jnp.concatenate(blocks)), problem.model.size)
    noise_log_det = problem.total(lambda part: part.whitening(values).log_det)
    if problem.compressed is not None:
        noise_log_det = problem.compressed.log_det
    return Measured(z, projection, jnp.asarray(noise_log_det, z.dtype), jnp.array(stable))


def projected(outline: Problem, space: Space, measured: Measured, constant: Any, *, coarse: bool = False) -> Trial:
    """The cost in the basis parameters alone.

    `constant` is the fixed flat columns' log determinant, where the others have an orthonormal basis. A `coarse` cost
    is the search's. It has the few digits that the search needs, and no determinant, so that it has no poles.
    """
    problem, model, z = outline, outline.model, measured.z
    penalised = not coarse and not model.drops_flat_log_det
    values = model.values(space.natural(z))
    priors, y, noise_log_det = model.priors(values, z.dtype), problem.y, measured.noise_log_det
    slopes = Slopes.of(problem)
    found = under_priors(measured.projection, priors, coarse=coarse)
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
    point = Point(z, value, gradient, curvature, log_det, merging, blur_of(z, curvature, linear, exact), exact, linear)
    if coarse:
        factor = measured.projection.factor
        point = point._replace(details=Basin(theta, matmul(factor.T, factor)))
    return Trial(point, measured.is_accurate(variance, coarse=coarse, log_det=penalised), measured.rounding(variance))


def masked(columns: Any, active: Array | np.ndarray) -> list[Array]:
    ends = np.cumsum([len(block) for block in columns], dtype=int)
    pairs = zip(ends, columns, strict=True)
    return [jnp.where(active[end - len(block) : end, None], block, 0) for end, block in pairs]
