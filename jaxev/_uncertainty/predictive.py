"""The posterior of f at new points, for one fitted data set."""

from dataclasses import dataclass
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxev._linalg.small import matmul
from jaxev._linalg.vectors import inner
from jaxev._model.bound import BoundModel
from jaxev._model.noise import Noise
from jaxev._model.part import Values
from jaxev._model.problem import Problem
from jaxev._model.reader import Inputs
from jaxev._uncertainty.estimate import Estimate

_POINTS_AT_ONCE = 256
"""New points whose covariances with all the fitted ones are held together."""


@dataclass(frozen=True)
class Request:
    rows: int
    noise: bool
    full_cov: bool
    given_params: bool


def predictive(
    model: BoundModel,
    estimate: Estimate,
    inputs: Inputs,
    yerr: Array | None,
    fitted: Problem | None,
    request: Request,
) -> tuple[Array, Array, Array | None]:
    """The mean, the standard deviation and, on request, the covariance. `fitted` is for correlated noise."""
    values = model.reported_values(estimate.params)
    like = jnp.zeros(request.rows, estimate.theta.dtype)
    basis = np.flatnonzero(model.layout.basis)[: 0 if request.given_params else len(estimate.sensitivity)]

    def linearised(model: BoundModel, terms: tuple, like: Array) -> Array:
        """The columns, then the derivatives of the curve in the basis parameters."""

        def columns(entries: Array) -> Array:
            moved = model.reported_values(estimate.params.at[basis].set(entries))
            found = jnp.concatenate([jnp.zeros((0, len(like)), like.dtype), *model.columns(moved, terms, like)])
            if len(found) != model.size:
                raise ValueError(
                    f"this x gives the model {len(found)} columns, but the fitted one gave {model.size}. Give x a row "
                    "for each point, even if there is only one"
                )
            return found

        slopes = jax.jacfwd(lambda entries: matmul(estimate.theta, columns(entries)))(estimate.params[basis])
        return jnp.concatenate([columns(estimate.params[basis]), slopes.T])

    rows = linearised(model, inputs.terms, like)
    mean = matmul(estimate.theta, rows[: model.size])
    extra = jnp.zeros((request.rows,) * (1 + request.full_cov), like.dtype)
    if fitted is not None:
        known = linearised(fitted.model, fitted.inputs.terms, fitted.y)
        residual = fitted.y - matmul(estimate.theta, known[: model.size])
        new = (inputs.noise, yerr)
        carried, left = _condition(fitted, values, jnp.concatenate([known, residual[None]]), new, request.full_cov)
        rows, mean = rows - carried[:-1], mean + carried[-1]
        # A process with a white part beside it belongs to the curve; one without is the noise.
        if request.noise or model.noise.has_process:
            extra += model.noise.level(values) * left

    def moments(predictor: Array) -> tuple[Array, Array]:
        return model.noise.moments(values, predictor, inputs.noise, yerr)

    if request.noise:
        variance = moments(mean)[1]
        extra += jnp.diag(variance) if request.full_cov else variance
    if not model.noise.gaussian:
        mean, slope = jax.jvp(lambda predictor: moments(predictor)[0], (mean,), (jnp.ones_like(mean),))
        rows *= slope[None]

    columns, slopes = rows[: model.size], rows[model.size :]
    spread = matmul(estimate.root.T, columns) * jnp.sqrt(1 if request.given_params else estimate.inflation)
    slopes += matmul(estimate.sensitivity[: len(basis)], columns)
    covariance = estimate.params_cov[basis][:, basis]
    moved = matmul(jnp.where(jnp.isinf(covariance), 0, covariance), slopes)
    if estimate.added is not None and len(estimate.added) and not request.given_params:
        slopes, moved = jnp.concatenate([slopes, columns]), jnp.concatenate([moved, matmul(estimate.added, columns)])
    if not request.full_cov:
        return mean, jnp.sqrt(jnp.maximum(jnp.sum(spread**2, 0) + jnp.sum(slopes * moved, 0) + extra, 0)), None
    cov = matmul(spread.T, spread) + matmul(slopes.T, moved) + extra
    return mean, jnp.sqrt(jnp.maximum(jnp.diag(cov), 0)), cov


def _condition(fitted: Problem, values: Values, rows: Array, new: Any, full_cov: bool) -> tuple[Array, Array]:
    """What each row, taken as noise at the fitted points, predicts at the new ones; and the covariance that is left."""
    noise, whitening = cast(Noise, fitted.model.noise), fitted.whitening(values)
    times = jnp.arange(len(fitted.y), dtype=rows.dtype) if fitted.inputs.noise is None else fitted.inputs.noise
    old, rows = (times, fitted.yerr), whitening.whiten(rows)

    def links(point: Any, others: Any) -> Array:
        return jax.vmap(lambda other: noise.covariance(values, point, other))(others)

    if full_cov:
        white = whitening.whiten(jax.vmap(links, (0, None))(new, old))
        return inner(rows, white), jax.vmap(links, (0, None))(new, new) - inner(white, white)

    def one(point: Any) -> tuple[Array, Array]:
        white = whitening.whiten(links(point, old)[None])[0]
        return matmul(rows, white), noise.covariance(values, point, point) - jnp.sum(white**2)

    carried, left = lax.map(one, new, batch_size=_POINTS_AT_ONCE)
    return carried.T, left
