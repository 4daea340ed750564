"""The base of terms, priors and noise models: pytrees whose numbers are leaves and whose structure is static."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from types import MappingProxyType
from typing import Any, ClassVar, Self

import jax
import numpy as np

from jaxev._model.arrays import numeric
from jaxev._model.frozen import Frozen, read_only
from jaxev._model.transforms import Transform, Variance

Values = dict[str, Any]
"""The free parameters by name. A scale is held as its square, which is smooth at zero."""


@dataclass(frozen=True)
class Ref:
    """Stands for a `Free` once its name is known, so that equal models share compiled code."""

    name: str
    each: bool = False
    """Whether each component has its own value."""


class Part(Frozen):
    """Holds keyword parameters, each fixed or free, in `params`."""

    scales: ClassVar[tuple[str, ...]] = ()
    """The keywords that are standard deviations."""
    read: tuple[bool, ...] = ()
    """Once it has met the data: whether its function reads each array of its x."""
    has_function = False
    """Whether it holds a function of the user's, which must be traced at each call."""

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_node(cls, _flatten, partial(_unflatten, cls))

    @property
    def params(self) -> Mapping[str, Any]:
        return MappingProxyType(vars(self).get("params", {}))

    def set_params(self, /, **params: Any) -> None:
        """For `__init__`."""
        self._require_open("params")
        params = {keyword: as_leaf(value, keyword) for keyword, value in params.items()}
        for keyword in self.scales:
            if isinstance(params[keyword], int | float | np.ndarray):
                params[keyword] = value = read_only(np.asarray(params[keyword], float))
                if not np.all(np.isfinite(value) & (value >= 0)):
                    raise ValueError(f"{keyword} must be a finite standard deviation, not {value}")
        vars(self)["params"] = params

    def replace(self, **changes: Any) -> Self:
        other = copy.copy(self)
        vars(other).update(changes)
        return other

    def transform(self, keyword: str) -> Transform:
        """How a free parameter is held while it is tuned."""
        return Variance() if keyword in self.scales else Transform()

    def resolve(self, values: Values) -> dict[str, Any]:
        """The value of each keyword, with scales squared."""
        return {
            keyword: values[value.name] if isinstance(value, Ref) else (value**2 if keyword in self.scales else value)
            for keyword, value in self.params.items()
        }


def as_leaf(value: Any, keyword: str) -> Any:
    """Fixed lists of numbers and pandas columns become arrays; integers stay usable as indices."""
    listed = isinstance(value, list) and value and all(np.isscalar(v) for v in jax.tree.leaves(value))
    if hasattr(value, "to_numpy") or isinstance(value, np.ndarray) or listed:
        array = np.asarray(value)
        if array.dtype.kind in "biu":
            return read_only(array if array.dtype.kind == "b" else array.astype(np.int64))
        return value if array.dtype.kind == "U" else read_only(numeric(value, keyword))
    return value


def is_number(leaf: Any) -> bool:
    """Whether a value is data for compiled code. Any other, an integer too, is part of its structure."""
    return isinstance(leaf, float | np.floating | np.ndarray | jax.Array)


class _Number:
    """Marks the place of a number among the static values."""


def _flatten(part: Part) -> tuple[list, tuple]:
    leaves, structure = jax.tree.flatten(vars(part))
    numbers = list(map(is_number, leaves))
    static = tuple(_Number if number else leaf for leaf, number in zip(leaves, numbers, strict=True))
    return [leaf for leaf, number in zip(leaves, numbers, strict=True) if number], (structure, static)


def _unflatten(cls: type[Part], aux: tuple, numbers: list) -> Part:
    structure, static = aux
    remaining = iter(numbers)
    part = object.__new__(cls)
    vars(part).update(structure.unflatten([next(remaining) if leaf is _Number else leaf for leaf in static]))
    return part
