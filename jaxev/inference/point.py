"""The cost near one point: its value, its gradient, and a curvature that needs only first derivatives.

The curvature is Gauss–Newton's for basis parameters, with θ projected out (Kaufman 1975), and the
average information for noise and prior parameters (Gilmour, Thompson & Cullis 1995).
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxev.inference.space import Space
from jaxev.kernels.criteria import exact_rss, neg_log, rounding
from jaxev.kernels.marginal import centred, prior_mean, regress, times
from jaxev.kernels.projection import combine, inner
from jaxev.kernels.small import diagonal, epsilon, matmul
from jaxev.model.bound import BoundModel
from jaxev.model.part import Values
from jaxev.model.problem import Marginal, Problem, System
from jaxev.model.whitening import Whitening
from jaxev.noise import Counts

_MOST_BASIS, _MOST_PARAMETERS = 128, 2048
"""Beyond these counts no curvature matrix is built."""


class Linear(NamedTuple):
    """θ at one point."""

    mean: Array
    root: Array
    """Of the posterior covariance, without the factor `variance`."""
    sensitivity: Array
    """How the mean follows each basis coordinate: (basis parameters, M)."""
    variance: Array
    variance_slope: Array
    """How the logarithm of a σ² in closed form follows each coordinate."""
    singular: Array


class Point(NamedTuple):
    z: Array
    value: Array
    gradient: Array
    curvature: Any
    """None where there are too many parameters."""
    volume: Array
    """The penalty term of flat columns, which has poles."""
    volume_gradient: Array
    """The gradient of the penalty term in the basis parameters, whether or not it is part of the value."""
    blur: Array
    """How far rounding moves the optimum, in standard errors."""
    exact: Array
    details: Any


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


def has_curvature(model: BoundModel) -> bool:
    return model.layout.basis.sum() <= _MOST_BASIS and model.layout.size <= _MOST_PARAMETERS


def has_few_slopes(model: BoundModel) -> bool:
    """Whether the derivative of every column can be formed, as `projected` does."""
    return has_curvature(model) and model.slope_count <= max(64, 4 * model.size)


def evaluator(problem: Problem, space: Space) -> Callable[[Array], Point]:
    """The model's own cost, by the cheaper of the two routes that applies."""
    model = problem.model
    plain = (
        not any(model.g_blocks) and not isinstance(model.noise, Counts) and not (model.profile and model.has_gaussian)
    )
    if plain and model.layout.basis.all() and has_few_slopes(model):
        return lambda z: projected(problem, space, z, penalised=not model.profile)
    return lambda z: general(problem, space, z)


def projected(problem: Problem, space: Space, z: Array, *, penalised: bool, active: Array | None = None) -> Point:
    """The cost in the basis parameters alone, from one factorisation of [Φ | derivatives of columns | y].

    Without the penalty term it has no poles. The search names the columns that are `active`, and gets
    the few digits that it needs.
    """
    model = problem.model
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
    volume_gradient = matmul(chain, jnp.sum(found.coefficients[:-1] * slopes.of_column, axis=1))
    sensitivity = -matmul(weights, found.coefficients[:-1])
    curvature = matmul(products[:, :-1], weights.T)
    moves = _moves(curvature, sensitivity, found.norms, (100 * epsilon(y)) ** 2)
    gradient = jnp.where(moves & ~exact, -products[:, -1] / variance, 0)
    volume = found.log_det if penalised else jnp.zeros_like(rss)
    value = neg_log(rss, noise_log_det + volume, problem.dof, variance)
    linear = Linear(theta, found.root, sensitivity, variance, jnp.zeros_like(z), found.singular > 0)
    curvature = jnp.where(moves & moves[:, None], curvature / variance, 0)
    volume_gradient = jnp.where(exact, 0, volume_gradient)
    gradient += volume_gradient if penalised else 0
    blur = _blur(z, curvature, linear, found.norms, exact)
    return Point(z, value, gradient, curvature, volume, volume_gradient, blur, exact, linear)


def masked(columns: Any, active: Array) -> list[Array]:
    parts = jnp.split(active, np.cumsum([len(block) for block in columns])[:-1])
    return [jnp.where(part[:, None], block, 0) for part, block in zip(parts, columns, strict=True)]


def _moves(curvature: Array, sensitivity: Array, norms: Array, tolerance: float) -> Array:
    """Which parameters change the fit by more than rounding, once θ has made up for them."""
    return ~(diagonal(curvature) <= tolerance * matmul(jnp.abs(sensitivity), norms) ** 2)


def _blur(z: Array, curvature: Array | None, linear: Linear, norms: Array, exact: Array) -> Array:
    blur = jnp.where(exact, 0, rounding(linear.mean, norms) / jnp.sqrt(linear.variance))
    if curvature is None:
        return blur
    return blur + epsilon(z) * jnp.sqrt(jnp.sum(z**2 * jnp.abs(diagonal(curvature))))


def general(problem: Problem, space: Space, z: Array) -> Point:
    """The cost in all parameters, with its gradient by reverse-mode differentiation."""
    model, basis = problem.model, problem.model.layout.basis

    def costs(z: Array) -> tuple[tuple[Array, Array], tuple[Marginal, System, Whitening]]:
        values = model.values(space.natural(z))
        whitening = problem.whitening(values)
        system = problem.system(values, whitening.to_first_order())
        marginal = problem.marginal(values, system)
        return (marginal.cost, marginal.unshrunk.log_det), (marginal, system, whitening)

    (value, volume), pull_back, (marginal, system, whitening) = jax.vjp(costs, z, has_aux=True)
    solution, variance = marginal.solution, marginal.variance
    one, zero = jnp.ones_like(value), jnp.zeros_like(value)
    gradient, volume_gradient = pull_back((one, zero))[0], jnp.zeros_like(z)
    exact = solution.rss <= exact_rss(solution.mean, solution.norms)
    gradient = jnp.where(exact & basis, 0, gradient)
    curvature, variance_slope = None, jnp.zeros_like(z)
    sensitivity = jnp.zeros((0, model.size), z.dtype)
    if has_curvature(model):
        curvature = jnp.zeros((len(z), len(z)), z.dtype)
        if basis.any():
            if model.flat or any(model.g_blocks):
                volume_gradient = jnp.where(basis & ~exact, pull_back((zero, one))[0], 0)
            block, sensitivity = _gauss_newton(problem, space, z, marginal, system, whitening)
            curvature = _embed(block, basis)
        if not basis.all():
            block, slope = _average_information(problem, space, z, marginal, system, whitening)
            curvature += _embed(block, ~basis)
            variance_slope = variance_slope.at[~basis].set(slope)
    linear = Linear(solution.mean, solution.root, sensitivity, variance, variance_slope, solution.singular > 0)
    blur = _blur(z, curvature, linear, solution.norms, exact)
    return Point(z, value, gradient, curvature, volume, volume_gradient, blur, exact, linear)


def _embed(block: Array, chosen: np.ndarray) -> Array:
    if chosen.all():
        return block
    source = np.where(chosen, np.cumsum(chosen) - 1, len(block))
    return jnp.pad(block, (0, 1))[source][:, source]


def _derivatives(fn: Callable[[Array], Array], z: Array, chosen: np.ndarray) -> Array:
    """One row for each chosen coordinate."""
    directions = np.eye(len(z), dtype=z.dtype)[chosen]
    return jax.vmap(lambda direction: jax.jvp(fn, (z,), (direction,))[1])(directions)


def _on_columns(rows: Array, system: System) -> Array:
    return inner(rows, jnp.concatenate([rows[:0], *system.columns]))


def _over_rows(
    products: Callable[[Problem, System, Whitening], Any],
    problem: Problem,
    values: Values,
    system: System,
    whitening: Whitening,
) -> Any:
    """The sums over the rows, from the system at hand unless that has been shortened."""
    if not problem.is_tall or problem.compressed is not None:
        return products(problem, system, whitening)
    return problem.total(lambda part: products(part, part.system(values), part.whitening(values)))


def _gauss_newton(
    problem: Problem, space: Space, z: Array, marginal: Marginal, system: System, whitening: Whitening
) -> tuple[Array, Array]:
    model, solution = problem.model, marginal.solution

    def products(part: Problem, system: System, whitening: Whitening) -> tuple[Array, Array]:
        def curve(z: Array) -> Array:
            return jnp.asarray(combine(solution.mean, part.columns(model.values(space.natural(z)))))

        jacobian = whitening.whiten(_derivatives(curve, z, model.layout.basis))
        return inner(jacobian, jacobian), _on_columns(jacobian, system)

    own, on_columns = _over_rows(products, problem, model.values(space.natural(z)), system, whitening)
    inside = matmul(on_columns, marginal.unshrunk.root)
    curvature = own - inner(inside, inside)
    sensitivity = -matmul(inside, marginal.unshrunk.root.T)
    moves = _moves(curvature, sensitivity, solution.norms, 10 * epsilon(z))
    return jnp.where(moves & moves[:, None], curvature / marginal.variance, 0), sensitivity


def _average_information(
    problem: Problem, space: Space, z: Array, marginal: Marginal, system: System, whitening: Whitening
) -> tuple[Array, Array]:
    """½ wᵢᵀPwⱼ with wᵢ = (∂V/∂zᵢ)Py, for the covariance V of y. Each w is a noise part plus Φ times a prior part."""
    model, layout, solution = problem.model, problem.model.layout, marginal.solution
    of_noise = layout.mask(lambda parameter: not parameter.terms)
    here = model.values(space.natural(z))
    level = model.noise.level(here)

    def products(part: Problem, system: System, whitening: Whitening) -> tuple[Array, Array, Array]:
        residual = system.y - combine(solution.mean, system.columns)

        def noise_part(z: Array) -> Array:
            values, spread = model.values(space.natural(z)), residual
            if part.compressed is None and of_noise.any():
                spread = whitening.whiten(part.whitening(values).times(whitening.transposed(residual))[None])[0]
            return spread * (model.noise.level(values) / level)

        noise = _derivatives(noise_part, z, of_noise)
        return inner(noise, noise), _on_columns(noise, system), matmul(noise, residual)

    def prior_part(z: Array) -> Array:
        values = model.values(space.natural(z))
        covariances = [prior.covariance for prior in model.priors(values, z.dtype)]
        return times(covariances, solution.score) * (model.noise.level(values) / level)

    own, on_columns, on_residual = _over_rows(products, problem, here, system, whitening)
    inside = matmul(on_columns, solution.root)
    among = of_noise[~layout.basis]
    place = np.eye(len(among), dtype=z.dtype)[:, among]
    information = _embed(own - inner(inside, inside), among)
    along_y = matmul(place, on_residual)
    if model.has_gaussian:
        prior = _derivatives(prior_part, z, ~layout.basis)
        cross = matmul(place, inner(matmul(on_columns, solution.transfer), prior))
        information += cross + cross.T + inner(matmul(prior, solution.precision), prior)
        along_y += matmul(prior, solution.score)
    slope = jnp.zeros_like(along_y)
    if model.concentrated:
        slope = -along_y / (problem.dof * marginal.variance)
        information += slope[:, None] * along_y
    return information / (2 * marginal.variance), slope
