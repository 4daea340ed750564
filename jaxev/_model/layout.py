"""Where each free parameter lies in the flat vector that is tuned."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import PyTreeDef

from jaxev._linalg.small import matmul
from jaxev._model.part import Values


class Role(Enum):
    BASIS = "changes the columns"
    SCALE = "a standard deviation of the noise or a prior, held as a variance"
    MATRIX = "a covariance matrix, held as the lower triangle of L and D in L D Lᵀ"
    SHAPE = "any other parameter of the noise or a prior"


@dataclass(frozen=True)
class Parameter:
    name: str
    role: Role
    structure: PyTreeDef
    shapes: tuple[tuple[int, ...], ...]
    """Of the leaves; an array is its own only leaf."""
    log: bool
    started: bool
    bounded: bool
    """Whether the bounds make a proper uniform or log-uniform prior."""
    density: Callable | None
    terms: tuple[int, ...]
    """The terms that use it, in their columns or their prior; none for the noise."""
    components: int | None
    """How many components each have their own value."""
    uniform: bool
    """Whether the bounds are the same for all components."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.shapes[0]

    @property
    def size(self) -> int:
        if self.role is Role.MATRIX:
            return self.shape[0] * (self.shape[0] + 1) // 2
        return sum(math.prod(shape) for shape in self.shapes)

    @property
    def is_weights(self) -> bool:
        """Whether it is a pytree or a matrix, as the weights of a network are."""
        return self.structure.num_nodes > 1 or (self.role is Role.BASIS and len(self.shape) > 1)

    @property
    def variances(self) -> np.ndarray:
        """Which entries are variances."""
        if self.role is Role.MATRIX:
            return np.equal(*np.tril_indices(self.shape[0]))
        return np.full(self.size, self.role is Role.SCALE)

    @property
    def labels(self) -> list[str]:
        if self.role is Role.MATRIX:
            return [f"{self.name}[{i},{j}]" for i, j in zip(*np.tril_indices(self.shape[0]), strict=True)]
        if len(self.shapes) > 1:
            return [f"{self.name}[{i}]" for i in range(self.size)]
        return [f"{self.name}[{','.join(map(str, i))}]" if i else self.name for i in np.ndindex(self.shape)]

    def unflatten(self, entries: Any) -> Any:
        """The parameter from its entries on the last axis, in NumPy or JAX. A matrix is mirrored."""
        if self.role is Role.MATRIX:
            index = np.zeros(self.shape, int)
            index[np.tril_indices(len(index))] = np.arange(self.size)
            return entries[..., np.maximum(index, index.T)]
        ends = np.cumsum([math.prod(shape) for shape in self.shapes])
        leaves = [
            entries[..., end - math.prod(shape) : end].reshape((*entries.shape[:-1], *shape))[()]
            for end, shape in zip(ends, self.shapes, strict=True)
        ]
        return self.structure.unflatten(leaves)

    def value(self, entries: Array) -> Any:
        """The value that the model reads."""
        value = self.unflatten(entries)
        if self.role is not Role.MATRIX:
            return value
        lower = jnp.tril(value, -1) + jnp.eye(len(value), dtype=value.dtype)
        return matmul(lower * jnp.diag(value), lower.T)

    def reported(self, entries: Array) -> Array:
        """The entries as users see them."""
        if self.role is Role.SCALE:
            return jnp.where(entries == 0, 0, jnp.sqrt(jnp.where(entries == 0, 1, entries)))
        return self.value(entries)[np.tril_indices(self.shape[0])] if self.role is Role.MATRIX else entries


@dataclass(frozen=True)
class Layout:
    parameters: tuple[Parameter, ...]

    @cached_property
    def slices(self) -> dict[str, slice]:
        ends = np.cumsum([parameter.size for parameter in self.parameters]).tolist()
        return {p.name: slice(end - p.size, end) for p, end in zip(self.parameters, ends, strict=True)}

    @cached_property
    def size(self) -> int:
        return sum(parameter.size for parameter in self.parameters)

    def indices(self, name: str) -> np.ndarray:
        return np.arange(self.size)[self.slices[name]]

    def mask(self, test: Any) -> np.ndarray:
        """`test(parameter)`, a truth value or one for each entry, over the flat vector."""
        masks = [np.broadcast_to(test(parameter), parameter.size) for parameter in self.parameters]
        return np.concatenate([np.zeros(0, bool), *masks])

    @cached_property
    def basis(self) -> np.ndarray:
        return self.mask(lambda parameter: parameter.role is Role.BASIS)

    @cached_property
    def variances(self) -> np.ndarray:
        return self.mask(lambda parameter: parameter.variances)

    @cached_property
    def scales(self) -> np.ndarray:
        return self.mask(lambda parameter: parameter.role is Role.SCALE)

    @cached_property
    def matrices(self) -> np.ndarray:
        return self.mask(lambda parameter: parameter.role is Role.MATRIX)

    @cached_property
    def logs(self) -> np.ndarray:
        return self.mask(lambda parameter: parameter.log and parameter.role is not Role.SCALE)

    @cached_property
    def started(self) -> np.ndarray:
        return self.mask(lambda parameter: parameter.started)

    def values(self, flat: Array) -> Values:
        return {p.name: p.value(flat[self.slices[p.name]]) for p in self.parameters}

    def reported(self, flat: Array) -> Array:
        return jnp.concatenate([flat[:0], *(p.reported(flat[self.slices[p.name]]) for p in self.parameters)])

    def unflatten(self, reported: Any) -> dict[str, Any]:
        return {p.name: p.unflatten(reported[..., self.slices[p.name]]) for p in self.parameters}

    def squared(self, params: dict[str, Any]) -> Values:
        """The values that the model reads, from the parameters as users see them."""
        scales = {p.name for p in self.parameters if p.role is Role.SCALE}
        return {name: jax.tree.map(jnp.square, v) if name in scales else v for name, v in params.items()}
