"""The base of terms, priors and noise models: pytrees whose numbers are leaves and whose structure is static."""

import copy
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self

import jax
import numpy as np

from jaxev.model.arrays import numeric

Values = dict[str, Any]
"""The free parameters by name. A scale is held as its square, which is smooth at zero."""


@dataclass(frozen=True)
class Ref:
    """Stands for a `Free` once its name is known, so that equal models share compiled code."""

    name: str
    each: bool = False
    """Whether each component has its own value."""


class Part:
    """Holds keyword parameters, each fixed or free, in `params`."""

    params: dict[str, Any]
    scales: ClassVar[tuple[str, ...]] = ()
    """The keywords that are standard deviations."""
    read: tuple[bool, ...] = ()
    """Once it has met the data: whether its function reads each array of its x."""

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_node(cls, _flatten, partial(_unflatten, cls))

    def set_params(self, /, **params: Any) -> None:
        self.params = {keyword: _as_leaf(value, keyword) for keyword, value in params.items()}
        for keyword in self.scales:
            value = self.params[keyword]
            if isinstance(value, int | float | np.ndarray):
                self.params[keyword] = value = np.asarray(value, float)
                if not np.all(np.isfinite(value) & (value >= 0)):
                    raise ValueError(f"{keyword} must be a finite standard deviation, not {value}")

    def replace(self, **changes: Any) -> Self:
        other = copy.copy(self)
        vars(other).update(changes)
        return other

    def resolve(self, values: Values) -> dict[str, Any]:
        """The value of each keyword, with scales squared."""
        return {
            keyword: values[value.name] if isinstance(value, Ref) else (value**2 if keyword in self.scales else value)
            for keyword, value in self.params.items()
        }


def _as_leaf(value: Any, keyword: str) -> Any:
    """Fixed lists of numbers and pandas columns become arrays; integers stay usable as indices."""
    listed = isinstance(value, list) and value and all(np.isscalar(v) for v in jax.tree.leaves(value))
    if hasattr(value, "to_numpy") or isinstance(value, np.ndarray) or listed:
        array = np.asarray(value)
        if array.dtype.kind in "biu":
            return array if array.dtype.kind == "b" else array.astype(np.int64)
        return value if array.dtype.kind == "U" else numeric(value, keyword)
    return value


_LEAF = object()


def _flatten(part: Part) -> tuple[list, tuple]:
    leaves, structure = jax.tree.flatten(vars(part))
    numbers = [isinstance(leaf, float | np.floating | np.ndarray | jax.Array) for leaf in leaves]
    static = tuple(_LEAF if number else leaf for leaf, number in zip(leaves, numbers, strict=True))
    return [leaf for leaf, number in zip(leaves, numbers, strict=True) if number], (structure, static)


def _unflatten(cls: type[Part], aux: tuple, numbers: list) -> Part:
    structure, static = aux
    remaining = iter(numbers)
    part = object.__new__(cls)
    vars(part).update(structure.unflatten([next(remaining) if leaf is _LEAF else leaf for leaf in static]))
    return part
