"""The cost in all parameters, with a curvature that needs only first derivatives.

That is Gauss–Newton's for basis parameters, and the average information for those of the noise and the
priors (Gilmour, Thompson & Cullis 1995). The parameters of a likelihood that is not Gaussian get their observed
information, which is cheap since it is a sum over points.
"""

from collections.abc import Callable
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxev._linalg.small import diagonal, epsilon, matmul, solve_positive
from jaxev._linalg.vectors import combine, inner
from jaxev._model.laplace import NonGaussian, Working
from jaxev._model.layout import Role
from jaxev._model.part import Values
from jaxev._model.problem import Problem, System
from jaxev._model.whitening import Whitening
from jaxev._objective.cost import Marginal, integrate_out
from jaxev._objective.point import Linear, Point, blur_of, moving
from jaxev._objective.space import Space
from jaxev.kernels.criteria import exact_rss
from jaxev.kernels.marginal import times

_LEAST_SHARE = 0.01
"""Away from zero, a variance's curvature is at least this share of a bound on its expected information."""

_NO_EFFECT_ROUNDINGS = 10
"""A curvature within this many roundings of the squares that it is the difference of is zero."""


def general(problem: Problem, space: Space, z: Array) -> Point:
    """The cost in all parameters, with its gradient by reverse-mode differentiation."""
    model, basis = problem.model, problem.model.layout.basis

    def costs(z: Array) -> tuple[tuple[Array, Array], tuple[Marginal, System, Whitening]]:
        values = model.values(space.natural(z))
        whitening = problem.whitening(values)
        system = problem.system(values, whitening.to_first_order())
        marginal = integrate_out(problem, values, system)
        return (marginal.cost, _merging_log_det(problem, marginal, system)), (marginal, system, whitening)

    (value, _), pull_back, (marginal, system, whitening) = jax.vjp(costs, z, has_aux=True)
    solution, variance = marginal.solution, marginal.variance
    one, zero = jnp.ones_like(value), jnp.zeros_like(value)
    gradient, merging = pull_back((one, zero))[0], jnp.zeros_like(z)
    floor = exact_rss(solution.mean, solution.norms)
    exact = solution.rss <= floor
    gradient = jnp.where(exact & basis, 0, gradient)
    curvature, variance_slope = None, jnp.zeros_like(z)
    sensitivity = jnp.zeros((0, model.size), z.dtype)
    if model.has_curvature:
        curvature = jnp.zeros((len(z), len(z)), z.dtype)
        growth, change = _growth_under_free_scales(problem, space, z)
        if basis.any():
            if model.can_merge:
                merging = jnp.where(basis & ~exact, pull_back((zero, one))[0], 0)
            block, sensitivity = gauss_newton(
                problem, space, z, marginal, system, whitening, floor=exact * floor, growth=growth
            )
            curvature = _embed(block, basis)
        if not basis.all():
            block, slope = _average_information(problem, space, z, gradient, marginal, system, whitening)
            curvature += _embed(block, ~basis)
            variance_slope = variance_slope.at[~basis].set(slope)
        if model.layout.noise.any() and isinstance(whitening, Working):
            block = _observed_information(problem, space, z, marginal, system, whitening)
            curvature += _embed(block, model.layout.noise)
        if change is not None:
            curvature, variance_slope = matmul(change.T, matmul(curvature, change)), matmul(variance_slope, change)
    singular, has_mode = solution.singular > 0, jnp.asarray(system.has_mode)
    linear = Linear(
        solution.mean, solution.root, sensitivity, variance, variance_slope, singular, solution.norms, has_mode, value
    )
    blur = blur_of(z, curvature, linear, exact)
    return Point(z, value, gradient, curvature, marginal.log_det, merging, blur, exact, linear)


def _merging_log_det(problem: Problem, marginal: Marginal, system: System) -> Array:
    """The log determinant whose gradient is a point's `log_det_gradient`."""
    model, log_det = problem.model, marginal.unshrunk.log_det
    if model.has_poles or not model.can_merge:
        return log_det
    squares = jnp.concatenate([jnp.sum(block**2, axis=1) for block in system.columns])
    return log_det - jnp.sum(jnp.log(jnp.where(model.scale_free & (squares > 0), squares, 1))) / 2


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


def gauss_newton(
    problem: Problem,
    space: Space,
    z: Array,
    marginal: Marginal,
    system: System,
    whitening: Whitening,
    *,
    floor: Array | float = 0.0,
    growth: Array | None = None,
    slopes: Callable[[Callable[[Array], Array], Array, np.ndarray], Array] = _derivatives,
) -> tuple[Array, Array]:
    """The curvature in the basis coordinates, and how θ follows them.

    `growth` is the rate at which each column grows along each coordinate, where a prior's scale makes up for that.
    """
    model, solution = problem.model, marginal.solution

    def products(part: Problem, system: System, whitening: Whitening) -> tuple[Array, Array]:
        def curve(z: Array) -> Array:
            return jnp.asarray(combine(solution.mean, part.columns(model.values(space.natural(z)))))

        jacobian = whitening.whiten(slopes(curve, z, model.layout.basis))
        if growth is not None:
            jacobian -= matmul(growth * solution.mean, jnp.concatenate(system.columns))
        return inner(jacobian, jacobian), _on_columns(jacobian, system)

    own, on_columns = _over_rows(products, problem, model.values(space.natural(z)), system, whitening)
    inside = matmul(on_columns, marginal.unshrunk.root)
    curvature = own - inner(inside, inside)
    sensitivity = -matmul(inside, marginal.unshrunk.root.T) - (0 if growth is None else growth * solution.mean)
    moves = moving(curvature, sensitivity, solution.norms, _NO_EFFECT_ROUNDINGS * epsilon(z), floor)
    return jnp.where(moves & moves[:, None], curvature / marginal.variance, 0), sensitivity


def _growth_under_free_scales(problem: Problem, space: Space, z: Array) -> tuple[Array | None, Array | None]:
    """A term's columns and its prior's scale act only through their product, so they are correlated.

    Returns how fast the length of such a term grows, for each basis coordinate and column; and the derivatives of the
    coordinates in which each scale stands for that product. The curvature has no cross terms in those.
    """
    model, layout = problem.model, problem.model.layout
    scaled = [
        p for p in layout.parameters if p.variances.any() and len(p.terms) == 1 and model.blocks[p.terms[0]].moves
    ]
    if not scaled:
        return None, None
    part, shares = problem.thinned(), -jnp.expm1(-z)
    growth, change = jnp.zeros((layout.basis.sum(), model.size), z.dtype), jnp.eye(len(z), dtype=z.dtype)
    for parameter in scaled:
        term = parameter.terms[0]

        def log_length(z: Array, term: int = term) -> Array:
            columns = model.blocks[term].columns(model.values(space.natural(z)), part.inputs.terms[term], part.y)
            return jnp.log(jnp.sum(jnp.where(part.present, jnp.concatenate(columns), 0) ** 2)) / 2

        rates = jnp.nan_to_num(_derivatives(log_length, z, layout.basis), posinf=0, neginf=0)
        growth = growth.at[:, model.offsets[term] : model.offsets[term + 1]].set(rates[:, None])
        entries = layout.indices(parameter.name)[parameter.variances]
        # The coordinate log(1 + v/unit) follows log v by the share v/(v + unit).
        change = change.at[np.ix_(entries, layout.basis)].set(2 * shares[entries, None] * rates)
    return growth, change


def _average_information(
    problem: Problem, space: Space, z: Array, gradient: Array, marginal: Marginal, system: System, whitening: Whitening
) -> tuple[Array, Array]:
    """½ wᵢᵀPwⱼ with wᵢ = (∂V/∂zᵢ)Py, for the covariance V of y. Each w is a noise part plus Φ times a prior part."""
    model, layout, solution = problem.model, problem.model.layout, marginal.solution
    of_noise = layout.noise & model.noise.gaussian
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
    information, along_y = information / (2 * marginal.variance), along_y / (2 * marginal.variance)
    least = _least_information(problem, space, z, gradient[~layout.basis] + along_y)
    return information + jnp.diag(jnp.maximum(least - diagonal(information), 0)), slope


def _observed_information(
    problem: Problem, space: Space, z: Array, marginal: Marginal, system: System, working: Working
) -> Array:
    """−∂²ℓ/∂φ² − C cov(θ) Cᵀ, for the log likelihood ℓ, its own coordinates φ, and C = ∂²ℓ/∂φ∂θ.

    Far from the optimum that may not be positive definite. The outer product of the points' scores then stands in.
    """
    model, own = problem.model, np.flatnonzero(problem.model.layout.noise)

    def log_likelihoods(entries: Array, predictor: Array) -> Array:
        values = model.values(space.natural(z.at[own].set(entries)))
        distribution = cast(NonGaussian, model.noise).given(values, problem.yerr)
        return jnp.where(problem.present, distribution.log_likelihood(predictor, problem.y), 0)

    def scores_at(predictor: Array) -> Array:
        return jax.jacfwd(log_likelihoods)(z[own], predictor).T

    def total_score(entries: Array) -> Array:
        return jax.jacfwd(lambda entries: jnp.sum(log_likelihoods(entries, working.predictor)))(entries)

    scores, mixed = jax.jvp(scores_at, (working.predictor,), (jnp.ones_like(working.predictor),))
    inside = matmul(_on_columns(jax.vmap(working.colour)(mixed), system), marginal.solution.root)
    observed = -jax.jacfwd(total_score)(z[own]) - inner(inside, inside)
    positive = jnp.all(jnp.isfinite(solve_positive(observed, observed)))
    return jnp.where(positive, observed, inner(scores, scores))


def _least_information(problem: Problem, space: Space, z: Array, half_traces: Array) -> Array:
    """A floor under the average information of each variance, from its ½ tr(P ∂V).

    The average information is zero where y has no part along the columns that the variance governs. The expected
    one, ½ tr((P ∂V)²), is at least tr(P ∂V)²/2r for a ∂V of rank r. It serves in full for a variance of zero.
    """
    model, layout = problem.model, problem.model.layout
    others = [p for p in layout.parameters if p.role is not Role.BASIS]
    governed = [model.blocks[p.terms[0]].size if p.terms else problem.points for p in others]
    shares = [n / p.variances.sum().clip(1) for p, n in zip(others, governed, strict=True)]
    ranks = jnp.concatenate([jnp.full(p.size, jnp.maximum(n, 1)) for p, n in zip(others, shares, strict=True)])
    expected = jnp.where(layout.variances[~layout.basis], 2 * half_traces**2 / ranks.astype(z.dtype), 0)
    return expected * jnp.where((z <= space.box.lower)[~layout.basis], 1, _LEAST_SHARE)
