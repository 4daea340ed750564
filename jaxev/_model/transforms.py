"""How a parameter is held while it is tuned, and how it is shown.

A parameter has four forms:

    entries    its part of the flat vector that is tuned      a variance        L and D of L D Lᵀ
    value      what the model reads                           the variance      the matrix
    reported   the entries of an estimate                     the deviation     the matrix's lower triangle
    stated     the entries that users give and get            as reported, unless the data set their unit
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxev._linalg.small import matmul
from jaxev._model.arrays import array_library


class Role(Enum):
    BASIS = "changes the columns"
    SCALE = "a standard deviation of the noise or a prior, held as a variance"
    MATRIX = "a covariance matrix, held as the lower triangle of L and D in L D Lᵀ"
    SHAPE = "any other parameter of the noise or a prior"


@dataclass(frozen=True)
class Transform:
    """The identity, and the base of the others. It is part of a model's structure, so it holds no data."""

    role: ClassVar[Role] = Role.SHAPE
    """Of a parameter of the noise or a prior that has this transform."""
    restates: ClassVar[bool] = False
    """Whether the stated form differs from the reported one."""

    def size(self, shape: tuple[int, ...]) -> int:
        """How many entries an array of this shape takes."""
        return math.prod(shape)

    def indices(self, shape: tuple[int, ...]) -> Iterable[tuple[int, ...]]:
        """The element for which each entry stands."""
        return np.ndindex(shape)

    def arranged(self, entries: Any, shape: tuple[int, ...]) -> Any:
        """The last axis in the parameter's shape."""
        return entries.reshape((*entries.shape[:-1], *shape))[()]

    def raveled(self, arranged: np.ndarray) -> np.ndarray:
        """The inverse of `arranged`, for one value."""
        return np.ravel(arranged)

    def entries(self, elements: Any, shape: tuple[int, ...]) -> Any:
        """From all the elements of the reported parameter, along the last axis."""
        return elements

    def variances(self, shape: tuple[int, ...]) -> np.ndarray | bool:
        """Which entries are variances."""
        return False

    def bounds(self, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Those of the entries, from the user's for each element."""
        return low.ravel(), high.ravel()

    def value(self, arranged: Any) -> Any:
        """From the entries, arranged in the parameter's shape."""
        return arranged

    def reported(self, entries: Array, shape: tuple[int, ...]) -> Array:
        return entries

    def value_of_reported(self, arranged: Any) -> Any:
        """From the reported entries, arranged in the parameter's shape."""
        return arranged

    def stated(self, reported: Any, owner: Any) -> Any:
        """`owner` is the likelihood that has the parameter, and holds whatever the data have set."""
        return reported

    def from_stated(self, stated: Any, owner: Any) -> Any:
        return stated

    def stated_slope(self, reported: np.ndarray, owner: Any) -> np.ndarray:
        """The derivative of `stated`, in each entry."""
        return np.ones_like(reported)


@dataclass(frozen=True)
class Variance(Transform):
    """A standard deviation is held as its square, in which the cost is smooth at zero."""

    role = Role.SCALE

    def entries(self, elements: Any, shape: tuple[int, ...]) -> Any:
        return elements**2

    def variances(self, shape: tuple[int, ...]) -> bool:
        return True

    def bounds(self, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.maximum(low.ravel(), 0) ** 2, high.ravel() ** 2

    def reported(self, entries: Array, shape: tuple[int, ...]) -> Array:
        return jnp.where(entries == 0, 0, jnp.sqrt(jnp.where(entries == 0, 1, entries)))

    def value_of_reported(self, arranged: Any) -> Any:
        return jax.tree.map(jnp.square, arranged)


@dataclass(frozen=True)
class LDL(Transform):
    """A covariance matrix is held as L D Lᵀ, with the pivots D on the diagonal and the unit triangle L below it."""

    role = Role.MATRIX

    def size(self, shape: tuple[int, ...]) -> int:
        return shape[0] * (shape[0] + 1) // 2

    def indices(self, shape: tuple[int, ...]) -> Iterable[tuple[int, ...]]:
        return ((row, column) for row in range(shape[0]) for column in range(row + 1))

    def arranged(self, entries: Any, shape: tuple[int, ...]) -> Any:
        """The lower triangle is mirrored."""
        index = np.zeros(shape, int)
        index[np.tril_indices(shape[0])] = np.arange(self.size(shape))
        return entries[..., np.maximum(index, index.T)]

    def raveled(self, arranged: np.ndarray) -> np.ndarray:
        return arranged[np.tril_indices(len(arranged))]

    def entries(self, elements: Any, shape: tuple[int, ...]) -> Any:
        library = array_library(elements)
        factor = library.linalg.cholesky(elements.reshape(*elements.shape[:-1], *shape))
        roots = library.diagonal(factor, axis1=-2, axis2=-1)[..., None, :]
        return library.where(np.eye(shape[0]), roots**2, factor / roots)[..., *np.tril_indices(shape[0])]

    def variances(self, shape: tuple[int, ...]) -> np.ndarray:
        return np.equal(*np.tril_indices(shape[0]))

    def bounds(self, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        pivots = self.variances(low.shape)
        return np.where(pivots, 0, -np.inf), np.full(len(pivots), np.inf)

    def value(self, arranged: Array) -> Array:
        lower = jnp.tril(arranged, -1) + jnp.eye(len(arranged), dtype=arranged.dtype)
        return matmul(lower * jnp.diag(arranged)[None], lower.T)

    def reported(self, entries: Array, shape: tuple[int, ...]) -> Array:
        return self.value(self.arranged(entries, shape))[np.tril_indices(shape[0])]
