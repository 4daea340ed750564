"""Results as pandas and xarray objects, and as pictures."""

import importlib
from collections.abc import Collection, Hashable, Mapping
from typing import Any

import jax
import numpy as np

from jaxev._runtime.extras import optional
from jaxev._uncertainty.status import Status


def arrays(named: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """With the arrays of a parameter that is a pytree under names such as "weights.bias"."""
    return {
        ".".join([name, jax.tree_util.keystr(path, simple=True, separator=".")]) if path else name: np.asarray(leaf)
        for name, value in named.items()
        for path, leaf in jax.tree.leaves_with_path(value)
    }


def entries(named: Mapping[str, Any], axes: int = 0) -> dict[str, np.ndarray]:
    """Each number under a name such as "center[0]", with the first `axes` axes kept."""
    return {
        f"{name}[{','.join(map(str, index))}]" if index else name: array[..., *index]
        for name, array in arrays(named).items()
        for index in np.ndindex(array.shape[axes:])
    }


def variables(named: Mapping[str, Any], dims: tuple[Hashable, ...], suffix: str = "") -> dict[str, tuple]:
    """xarray's variables, whose leading dimensions are `dims`."""
    return {
        name + suffix: ((*dims, *(f"{name}_dim_{axis}" for axis in range(array.ndim - len(dims)))), array)
        for name, array in arrays(named).items()
    }


def status_names(status: Any) -> np.ndarray:
    return np.array([one.name for one in Status])[np.asarray(status, int)]


def frame(index: Any, columns: Mapping[Any, Any]) -> Any:
    flat = {name: np.ravel(column) for name, column in columns.items()}
    return optional("pandas", "labelled").DataFrame(flat, index=index)


def dataset(coords: Mapping[Any, Any], *groups: Mapping[str, tuple], **attrs: Any) -> Any:
    """A Dataset of the groups' variables."""
    dims = {dim for group in groups for names, _ in group.values() for dim in names}
    return optional("xarray", "labelled").Dataset(joined(*groups, taken=dims | set(coords)), coords, attrs)


def joined(*groups: Mapping[str, Any], taken: Collection[Hashable] = ()) -> dict[str, Any]:
    """One dict. A name that is taken, as "n" is in a model with such a parameter, gains an underscore."""
    whole: dict[str, Any] = {}
    for group in groups:
        for name, value in group.items():
            while name in whole or name in taken:
                name += "_"
            whole[name] = value
    return whole


def plots() -> Any:
    """`jaxev.plot`, which needs matplotlib and so is loaded on first use."""
    return importlib.import_module("jaxev.plot")
