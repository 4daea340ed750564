"""Factors W of the noise precision: the noise covariance is `level` × V, and WᵀW = V⁻¹.

W acts on the last axis. It gives zero at missing points, whatever stood there.
"""

from abc import abstractmethod

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxev._linalg.small import diagonal, invert_positive, matmul, symmetric
from jaxev._linalg.vectors import along, inner
from jaxev._model.part import Part


class Whitening(Part):
    log_det: Array | float
    """½ log det V over the points that are present."""
    has_mode: Array | bool = True
    """For a working problem, whether θ has a mode. Under a flat prior it has none if, say, classes are separable."""

    @abstractmethod
    def whiten(self, rows: Array) -> Array:
        """W applied to each row."""

    @abstractmethod
    def colour(self, white: Array) -> Array:
        """W⁻¹ applied to a vector."""

    def response(self, y: Array) -> Array:
        """What is regressed on the columns."""
        return y

    def to_first_order(self) -> "Whitening":
        """The same, where a cheaper rule may give first derivatives of the cost and no higher ones."""
        return self

    def times(self, vector: Array) -> Array:
        """V applied to a vector."""
        return self.colour(*jax.vjp(self.colour, vector)[1](vector))

    def transposed(self, white: Array) -> Array:
        """Wᵀ applied to a vector."""
        return jax.vjp(self.whiten, white[None])[1](white[None])[0][0]

    def products(self, whitened: Array, candidates: Array) -> tuple[Array, Array]:
        """For raw candidates (G, m, N): their products with whitened rows (E, G, m), and their own (G, m, m)."""
        white = self.whiten(candidates.reshape(-1, candidates.shape[-1]))
        blocks = white.reshape(candidates.shape)
        return inner(whitened, white).reshape(-1, *blocks.shape[:2]), jax.vmap(inner)(blocks, blocks)


class Independent(Whitening):
    def __init__(self, deviation: Array | None, present: Array):
        self.present = present
        self.deviation = None if deviation is None else jnp.where(present, deviation, 1)
        self.log_det = 0.0 if self.deviation is None else jnp.sum(jnp.log(self.deviation))

    def whiten(self, rows: Array) -> Array:
        rows = jnp.where(self.present, rows, 0)
        return rows if self.deviation is None else rows * (1 / self.deviation)

    def colour(self, white: Array) -> Array:
        return white if self.deviation is None else white * self.deviation

    def products(self, whitened: Array, candidates: Array) -> tuple[Array, Array]:
        # The weights go on the data's side: under vmap the candidates then stay common
        # to all data sets, and each product is one matrix product for the whole chunk.
        count, width, length = candidates.shape
        finite = jnp.isfinite(candidates)
        candidates = jnp.where(finite, candidates, jnp.finfo(candidates.dtype).max ** 0.25)
        weights = self.whiten(jnp.ones((1, length), candidates.dtype))
        cross = inner(whitened * weights, candidates.reshape(-1, length))
        own = symmetric(lambda i, j: along(candidates[:, i] * candidates[:, j], weights[0] ** 2), width)
        return cross.reshape(-1, count, width), jnp.moveaxis(own, -1, 0)


class Markov(Whitening):
    """Correlation ρ^|Δt|: each point, less its prediction from the last one present, is white."""

    def __init__(self, rho: Array, times: Array, scale: Independent, whole: Array | bool):
        """With `whole`, the lags are whole numbers but for rounding, which a negative ρ could not take."""
        self.scale = scale
        self.order = jnp.argsort(times)
        times, self.present = times[self.order], scale.present[self.order]
        latest = lax.cummax(jnp.where(self.present, jnp.arange(len(times)), -1))
        self.previous = jnp.concatenate([jnp.array([-1]), latest[:-1]])
        linked = self.present & (self.previous >= 0)
        lags = jnp.where(linked, times - times[self.previous], 2)
        self.carried = jnp.where(linked, rho ** jnp.where(whole, jnp.round(lags), lags), 0)
        self.innovation = jnp.sqrt((1 - self.carried) * (1 + self.carried))
        self.log_det = scale.log_det + jnp.sum(jnp.log(self.innovation))

    def whiten(self, rows: Array) -> Array:
        rows = self.scale.whiten(rows)[:, self.order]
        return (rows - self.carried * rows[:, self.previous]) / self.innovation

    def colour(self, white: Array) -> Array:
        def step(last: Array, point: tuple[Array, ...]) -> tuple[Array, Array]:
            carried, shock, present = point
            value = jnp.where(present, carried * last + shock, last)
            return value, jnp.where(present, value, 0)

        points = (self.carried, self.innovation * white, self.present)
        series = lax.scan(step, jnp.zeros((), white.dtype), points)[1]
        return self.scale.colour(series[jnp.argsort(self.order)])


class Full(Whitening):
    """Any covariance matrix, by its Cholesky factor."""

    def __init__(self, covariance: Array, present: Array):
        self.present = present
        self.covariance = jnp.where(present & present[:, None], covariance, jnp.eye(len(present), dtype=bool))
        self.factor = lax.linalg.cholesky(self.covariance, symmetrize_input=False)
        self.log_det = jnp.sum(jnp.log(diagonal(self.factor)))

    def whiten(self, rows: Array) -> Array:
        return jax.scipy.linalg.solve_triangular(self.factor, jnp.where(self.present, rows, 0).T, lower=True).T

    def colour(self, white: Array) -> Array:
        return matmul(self.factor, white)

    def times(self, vector: Array) -> Array:
        return matmul(self.covariance, vector)

    def to_first_order(self) -> Whitening:
        return _Linearised(self)


class _Linearised(Full):
    """Differentiating through a Cholesky factor costs several times what V⁻¹ does.

    Any square root serves as W, so this takes the one that is W₀(I − ½(V − V₀)V₀⁻¹) to first order.
    """

    def __init__(self, full: Full):
        self.present, self.covariance, self.factor = full.present, full.covariance, lax.stop_gradient(full.factor)
        change = self.covariance - lax.stop_gradient(self.covariance)
        self.log_det = lax.stop_gradient(full.log_det) + jnp.sum(invert_positive(self.factor) * change) / 2

    def whiten(self, rows: Array) -> Array:
        rows = jnp.where(self.present, rows, 0)
        solved = lax.stop_gradient(jax.scipy.linalg.cho_solve((self.factor, True), rows.T).T)
        return super().whiten(rows - matmul(solved, self.covariance - lax.stop_gradient(self.covariance)) / 2)
