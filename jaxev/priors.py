"""Priors over a term's coefficients. They mix freely across the terms of a model.

A `scale` is a standard deviation in θ's units. `relative=True` multiplies it by the noise's σ,
which is the conjugate form.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxev._linalg.small import square_root
from jaxev._model.arrays import concrete, numeric
from jaxev._model.free import Free
from jaxev._model.origins import Translation
from jaxev._model.part import Values
from jaxev._model.prior import Flat, Prior
from jaxev._model.tracing import Source, Traced
from jaxev._model.transforms import LDL, Transform
from jaxev.kernels.marginal import BlockPrior

__all__ = ["ARD", "Covariance", "Fixed", "Flat", "GPrior", "Gaussian", "Penalty", "Prior"]


def _known(value: Any, name: str) -> Any:
    if isinstance(value, Free):
        raise TypeError(f"{name} must be fixed; to tune it, add a term with the same columns and a flat prior")
    return numeric(value, name)


class Fixed(Prior):
    """Known coefficients, which make the term an offset. `Fixed(1)` suits a function that has its own amplitude."""

    relative = is_fixed = True

    def __init__(self, value: Any):
        self.set_params(value=_known(value, "Fixed's value"))

    def block(self, values: Values, dtype: np.dtype) -> BlockPrior:
        return BlockPrior.gaussian(self._vector(self.params["value"], dtype), self._vector(0, dtype))


class Gaussian(Prior):
    """Independent θⱼ ~ N(mean, scale²), as in §5.4. Each is a number or a vector; the scale is free by default."""

    scales = ("scale",)

    def __init__(self, scale: Any = None, mean: Any = 0, *, relative: bool = False):
        self.relative = relative
        self.set_params(scale=Free() if scale is None else scale, mean=_known(mean, "a prior's mean"))

    def block(self, values: Values, dtype: np.dtype) -> BlockPrior:
        params = self.resolve(values)
        return BlockPrior.gaussian(self._vector(params["mean"], dtype), self._vector(params["scale"], dtype))

    def is_invariant(self, translation: Translation) -> bool:
        """A rotation leaves it as it is if its mean is zero and all its scales are one number."""
        mean, scale = self.params["mean"], self.params["scale"]
        if type(self) is not Gaussian or not translation.rotates or isinstance(mean, jax.core.Tracer):
            return False
        numbers: tuple = (scale.low, scale.high, scale.init) if isinstance(scale, Free) else (scale,)
        return not np.any(mean) and not any(map(np.ndim, numbers))


class ARD(Gaussian):
    """Automatic relevance determination: a free scale for each column, zero for those the data do not need."""

    def shape(self, keyword: str) -> tuple[int, ...]:
        return (self.size,)


class Covariance(Prior):
    """θ ~ N(mean, Σθ), for any positive semi-definite Σθ.

    Args:
        matrix: A fixed matrix; a function of `**params` that returns one; or nothing, to tune every
            entry, as the parameter "covariance". On `terms.groups`, a matrix as large as one group's
            coefficients is common to all groups, and that is the size that is tuned.
    """

    def __init__(self, matrix: Any = None, mean: Any = 0, *, relative: bool = False, **params: Any):
        self.relative = relative
        self.fn = matrix if callable(matrix) else None
        self.has_function = callable(matrix)
        if params and self.fn is None:
            raise TypeError(f"Covariance takes parameters, here {list(params)}, only with a function")
        if self.fn is None:
            params = {"covariance": Free() if matrix is None else covariance_matrix(matrix, "Covariance's matrix")}
        self.set_params(mean=_known(mean, "a prior's mean"), **params)

    @property
    def exchangeable(self) -> bool:
        return False

    def traced(self, shapes: Values, dtype: Any) -> Prior:
        if self.fn is None:
            return self
        params = {keyword: value for keyword, value in self.resolve(shapes).items() if keyword != "mean"}
        return self.replace(fn=Traced.of(Source.of(self.fn, "Covariance's function", (), params, dtype)))

    def shape(self, keyword: str) -> tuple[int, ...] | None:
        return (self.group or self.size,) * 2 if self.fn is None else None

    def transform(self, keyword: str) -> Transform:
        return LDL() if self.fn is None else Transform()

    def pool(self, per_column: Array, shape: tuple[int, ...]) -> Array:
        return jnp.mean(per_column.reshape(-1, shape[0]), axis=0)

    def block(self, values: Values, dtype: np.dtype) -> BlockPrior:
        params = self.resolve(values)
        mean = self._vector(params.pop("mean"), dtype)
        matrix = jnp.asarray(params["covariance"] if self.fn is None else self.fn(**params), dtype)
        if matrix.shape not in [(self.size,) * 2, (self.group,) * 2]:
            raise ValueError(f"Covariance's matrix is {matrix.shape}, but its term has {self.size} columns")
        copies = jnp.eye(self.size // len(matrix), dtype=dtype)
        root = jnp.kron(copies, square_root(matrix))
        return BlockPrior(mean, jnp.kron(copies, matrix), root, (False,) * self.size)


class Penalty(Prior):
    """The improper prior of precision matrix/scale², which gives a fake evidence (§3.2).

    Its density is normalised on the matrix's range, and 1 on an orthonormal basis of its null space.
    """

    scales = ("scale",)

    def __init__(self, matrix: Any, scale: Any = None, *, relative: bool = False):
        matrix = covariance_matrix(concrete(matrix, "Penalty"), "Penalty's matrix")
        values, vectors = np.linalg.eigh(matrix)
        null = values <= 10 * len(values) * np.finfo(float).eps * values[-1]
        self.relative = relative
        self.null = tuple(null.tolist())
        self.root = vectors / np.sqrt(np.where(null, 1, values))
        self.inverse = self.root[:, ~null] @ self.root[:, ~null].T
        self.set_params(scale=Free() if scale is None else scale)

    def meet(self, size: int, group: int | None, label: str) -> Prior:
        if len(self.null) != size:
            raise ValueError(f"term {label} has {size} columns, but its penalty matrix has {len(self.null)}")
        return super().meet(size, group, label)

    @property
    def flat(self) -> int:
        return sum(self.null)

    @property
    def exchangeable(self) -> bool:
        return False

    def shape(self, keyword: str) -> tuple[int, ...]:
        return ()

    def block(self, values: Values, dtype: np.dtype) -> BlockPrior:
        unit = BlockPrior(self._vector(0, dtype), jnp.asarray(self.inverse), jnp.asarray(self.root), self.null)
        return unit.scaled(self.resolve(values)["scale"])


class GPrior(Prior):
    """Zellner's N(0, gσ²(ΦᵀWΦ)⁻¹), which is free of units. W is the noise's relative precision.

    It is joint over all terms that have it, after the flat columns are projected out. By default g
    is integrated over the hyper-g/n prior with a = 3, because a fixed g, such as N, misses a weak
    component beside a very strong one.
    """

    relative = is_zellner = True

    def __init__(self, g: Any = None):
        if isinstance(g, Free) or (isinstance(g, int | float) and not 0 < g < np.inf):
            raise ValueError(f"g must be a positive number, or None to integrate over it, not {g!r}")
        self.set_params(g=None if g is None else numeric(g, "g"))

    def block(self, values: Values, dtype: np.dtype) -> BlockPrior:
        """The limit of large g, from which the solution at any g follows."""
        return BlockPrior.uniform(self.size, dtype)


def covariance_matrix(matrix: Any, name: str) -> Any:
    """The matrix, refused unless it is square and, where its values are known, positive semi-definite."""
    matrix = numeric(matrix, name)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"{name} must be a square matrix, but has shape {matrix.shape}")
    if isinstance(matrix, np.ndarray) and matrix.size:
        scale = np.sqrt(np.abs(np.diag(matrix)))
        scale = np.where(scale > 0, scale, scale.max() or 1)
        scaled = matrix / np.outer(scale, scale)
        if not np.allclose(scaled, scaled.T, rtol=0, atol=1e-7):
            raise ValueError(f"{name} must be finite and symmetric")
        values = np.linalg.eigvalsh(scaled)
        if values[0] < -1e-8 * values[-1]:
            raise ValueError(f"{name} must be positive semi-definite, but has a negative eigenvalue")
    return matrix
