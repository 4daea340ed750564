"""Where each free parameter lies in the flat vector that is tuned."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import PyTreeDef

from jaxev._model.part import Values
from jaxev._model.transforms import Role, Transform

_IDENTITY = Transform()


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
    transform: Transform

    @property
    def shape(self) -> tuple[int, ...]:
        return self.shapes[0]

    @property
    def size(self) -> int:
        return sum(map(self.transform.size, self.shapes))

    @property
    def is_weights(self) -> bool:
        """Whether it is a pytree or a matrix, as the weights of a network are."""
        return self.structure.num_nodes > 1 or (self.role is Role.BASIS and len(self.shape) > 1)

    @property
    def variances(self) -> np.ndarray:
        """Which entries are variances."""
        return np.full(self.size, self.transform.variances(self.shape))

    @property
    def labels(self) -> list[str]:
        if len(self.shapes) > 1:
            return [f"{self.name}[{i}]" for i in range(self.size)]
        indices = self.transform.indices(self.shape)
        return [f"{self.name}[{','.join(map(str, index))}]" if index else self.name for index in indices]

    def unflatten(self, entries: Any) -> Any:
        """The parameter from its entries on the last axis, in NumPy or JAX."""
        leaves, start = [], 0
        for shape in self.shapes:
            end = start + self.transform.size(shape)
            leaves.append(self.transform.arranged(entries[..., start:end], shape))
            start = end
        return self.structure.unflatten(leaves)

    def flatten(self, value: Any) -> np.ndarray:
        """The inverse of `unflatten`, for one value."""
        return np.concatenate([self.transform.raveled(leaf) for leaf in self.structure.flatten_up_to(value)])

    def value(self, entries: Array) -> Any:
        """The value that the model reads."""
        return self.transform.value(self.unflatten(entries))

    def reported(self, entries: Array) -> Array:
        """The entries of an estimate."""
        return self.transform.reported(entries, self.shape)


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
    def noise(self) -> np.ndarray:
        """The entries that belong to the likelihood."""
        return self.mask(lambda parameter: not parameter.terms)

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

    @cached_property
    def restated(self) -> tuple[Parameter, ...]:
        """The parameters whose stated form differs from the reported one."""
        return tuple(parameter for parameter in self.parameters if parameter.transform.restates)

    def values(self, flat: Array) -> Values:
        return {p.name: p.value(flat[self.slices[p.name]]) for p in self.parameters}

    def reported(self, flat: Array) -> Array:
        return jnp.concatenate([flat[:0], *(p.reported(flat[self.slices[p.name]]) for p in self.parameters)])

    def unflatten(self, reported: Any) -> dict[str, Any]:
        return {p.name: p.unflatten(reported[..., self.slices[p.name]]) for p in self.parameters}

    def squared(self, params: dict[str, Any]) -> Values:
        """The values that the model reads, from the reported parameters."""
        transforms = {p.name: p.transform for p in self.parameters}
        return {name: transforms.get(name, _IDENTITY).value_of_reported(value) for name, value in params.items()}
