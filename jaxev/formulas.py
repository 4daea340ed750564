"""The paper's formulas as pure functions of a design matrix, for `jit`, `grad`, `vmap` and `hessian`.

In all of them `design` is Φ, of shape (N, M); `y` has shape (N,); `sigma` is the noise's standard
deviation; and `prior_cov` is a variance, a diagonal or a positive semi-definite matrix. They take
O(N·M²) time. Concrete input is computed in float64 and gives NumPy results.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxev._model.arrays import numeric
from jaxev._runtime.precision import as_dtype, in_precision
from jaxev.kernels import criteria
from jaxev.kernels.criteria import CostTerms
from jaxev.kernels.marginal import BlockPrior, Solution, solve_matrix
from jaxev.kernels.posterior import Posterior
from jaxev.priors import covariance_matrix


class _Linear(NamedTuple):
    design: Any
    y: Any
    sigma: Any
    prior_cov: Any = None
    prior_mean: Any = 0.0


def neg_log_area(design: Any, y: Any, sigma: Any = None, *, dtype: Any = None) -> Any:
    """−log S = RSS/2σ² + (N − M)/2 log 2πσ² + ½ log det ΦᵀΦ (Eq. 44); without `sigma`, at its optimum (Eq. 46).

    It is −∞ where the columns are dependent.

    Examples:
        >>> print(neg_log_area([[1, 0], [1, 1], [1, 2], [1, 3]], [1, 3, 2, 5]).round(6))
        4.635848
    """
    return _call(_integrated, _Linear(design, y, sigma), dtype)


def neg_log_profile(design: Any, y: Any, sigma: Any = None, *, dtype: Any = None) -> Any:
    """−log of the likelihood maximised over θ (§4.3): RSS/2σ² + N/2 log 2πσ²; without `sigma`, at σ² = RSS/N.

    It is NaN where the columns are dependent.
    """
    return _call(_profile, _Linear(design, y, sigma), dtype)


def neg_log_evidence(design: Any, y: Any, sigma: Any, prior_cov: Any, prior_mean: Any = 0, *, dtype: Any = None) -> Any:
    """−log Z = −log N(y | Φμ, ΦΣθΦᵀ + σ²I) (Eq. 60, with its constant). M may exceed N.

    Examples:
        >>> print(neg_log_evidence([[1, 1]], [3], sigma=1, prior_cov=1).round(6))
        2.968245
    """
    if prior_cov is None:
        raise ValueError("the evidence needs a proper prior: give prior_cov, or use neg_log_area")
    return _call(_integrated, _Linear(design, y, sigma, prior_cov, prior_mean), dtype)


def neg_log_area_over_sigma(design: Any, y: Any, *, dtype: Any = None) -> Any:
    """−log of S integrated over σ under 1/σ (Remark 13): of ½ Γ(ν/2) (π RSS)^(−ν/2) det(ΦᵀΦ)^(−1/2), ν = N − M."""
    return _call(_over_sigma, _Linear(design, y, None), dtype)


def cost_terms(
    design: Any, y: Any, sigma: Any = None, prior_cov: Any = None, prior_mean: Any = 0, *, dtype: Any = None
) -> CostTerms:
    """The `fitting`, `penalty` and `constant` terms of −log S (Eq. 44) or, with `prior_cov`, of −log Z (Eq. 60)."""
    return _call(_terms, _Linear(design, y, sigma, prior_cov, prior_mean), dtype)


def posterior(
    design: Any, y: Any, sigma: Any, prior_cov: Any = None, prior_mean: Any = 0, *, dtype: Any = None
) -> Posterior:
    """The posterior of θ under the flat prior (Eq. 28) or a Gaussian one (Eq. 49). Its `predict` gives that of f.

    Examples:
        >>> posterior([[1, 1]], [3], sigma=1, prior_cov=1).mean.round(6)
        array([1., 1.])
    """
    return _call(_posterior, _Linear(design, y, sigma, prior_cov, prior_mean), dtype)


def sampling_distribution(design: Any, theta: Any, sigma: Any, *, dtype: Any = None) -> Posterior:
    """The distribution of the least-squares θ over repeated data sets (Appendix A): N(θ, σ²(ΦᵀΦ)⁻¹)."""
    if sigma is None:
        raise ValueError("the sampling distribution needs sigma")
    return _call(_sampling, _Linear(design, np.zeros(np.shape(design)[:1]), sigma, None, theta), dtype)


def _call(fn: Callable[[_Linear], Any], arguments: _Linear, dtype: Any) -> Any:
    arguments = _Linear(*(None if v is None else numeric(v, name) for name, v in arguments._asdict().items()))
    if arguments.design.ndim == 1:
        arguments = arguments._replace(design=arguments.design[:, None])
    _check(*arguments)
    return in_precision(lambda dtype: _compiled(fn, as_dtype(arguments, dtype)), arguments, dtype)


def _check(design: Any, y: Any, sigma: Any, prior_cov: Any, prior_mean: Any) -> None:
    if design.ndim != 2 or y.shape != design.shape[:1]:
        raise ValueError(
            f"design must have shape (N, M) and y shape (N,), but they have {design.shape} and {y.shape}; "
            "use jax.vmap for many data sets"
        )
    rows, size = design.shape
    if sigma is not None and (sigma.ndim or (isinstance(sigma, np.ndarray) and not sigma > 0)):
        raise ValueError(f"sigma must be one positive number, not {sigma}")
    if prior_mean.shape not in [(), (size,)]:
        raise ValueError(f"the mean of θ has shape {prior_mean.shape}, but design has {size} columns")
    if prior_cov is None:
        if rows < size + (sigma is None):
            need = "as many points as columns" if rows < size else "sigma, or more points than columns"
            raise ValueError(f"design has {rows} rows and {size} columns, but a flat prior needs {need}")
    elif sigma is None:
        raise ValueError("sigma has no closed-form optimum under a Gaussian prior: give it, or tune it with fit")
    elif prior_cov.shape not in [(), (size,), (size, size)]:
        raise ValueError(f"prior_cov has shape {prior_cov.shape}, but design has {size} columns")
    elif prior_cov.ndim == 2:
        covariance_matrix(prior_cov, "prior_cov")
    elif isinstance(prior_cov, np.ndarray) and not np.all(prior_cov >= 0):
        raise ValueError("prior_cov holds variances, which must not be negative or NaN")


@partial(jax.jit, static_argnums=0)
def _compiled(fn: Callable[[_Linear], Any], arguments: _Linear) -> Any:
    return fn(arguments)


def _solve(linear: _Linear, dof: int) -> tuple[Solution, Array, Array]:
    """The solution, its RSS and σ², which is at its optimum for `dof` degrees of freedom if not given."""
    design, y, sigma, prior_cov, prior_mean = linear
    size = design.shape[1]
    prior = BlockPrior.uniform(size, y.dtype)
    if prior_cov is not None:
        covariance = prior_cov if prior_cov.ndim else jnp.full(size, prior_cov)
        prior = BlockPrior.gaussian(jnp.broadcast_to(prior_mean, size), covariance).scaled(sigma**-2)
    solution = solve_matrix(design, y, (prior,))
    rss = jnp.maximum(solution.rss, criteria.exact_rss(solution.mean, solution.norms))
    return solution, rss, rss / dof if sigma is None else sigma**2


def _terms(linear: _Linear) -> CostTerms:
    rows, size = linear.design.shape
    if linear.prior_cov is None:
        solution, rss, variance = _solve(linear, rows - size)
        terms = criteria.cost_terms(rss, solution.log_det, rows - size, variance)
        singular = solution.singular > 0
        return CostTerms(*(jnp.where(singular, limit, t) for limit, t in zip((0, -jnp.inf, 0), terms, strict=True)))
    solution, rss, variance = _solve(linear, rows)
    log_det = solution.log_det + rows / 2 * jnp.log(variance)
    return criteria.cost_terms(rss / variance, log_det, rows, jnp.ones_like(variance))


def _integrated(linear: _Linear) -> Array:
    fitting, penalty, constant = _terms(linear)
    return fitting + penalty + constant


def _profile(linear: _Linear) -> Array:
    solution, rss, variance = _solve(linear, len(linear.y))
    return jnp.where(solution.singular, jnp.nan, criteria.neg_log(rss, jnp.zeros_like(rss), len(linear.y), variance))


def _over_sigma(linear: _Linear) -> Array:
    rows, size = linear.design.shape
    solution, rss, _ = _solve(linear, rows - size)
    return jnp.where(solution.singular, -jnp.inf, criteria.neg_log_over_sigma(rss, solution.log_det, rows - size))


def _posterior(linear: _Linear) -> Posterior:
    rows, size = linear.design.shape
    solution, _, variance = _solve(linear, rows - size)
    found = Posterior(solution.mean, solution.cov * variance, solution.root * jax.lax.stop_gradient(variance) ** 0.5)
    return (
        found if linear.prior_cov is not None else Posterior(*(jnp.where(solution.singular, jnp.nan, v) for v in found))
    )


def _sampling(linear: _Linear) -> Posterior:
    return _posterior(linear)._replace(mean=jnp.broadcast_to(linear.prior_mean, linear.design.shape[1]))
