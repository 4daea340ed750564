"""A bound model with a batch of data sets, as the compiled stages read them."""

import copy
import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxev._io.abscissa import Abscissa
from jaxev._io.borrowed import Borrowed, LeftOut, copied, kept
from jaxev._io.labels import Labels
from jaxev._io.origins import Origins
from jaxev._io.stored import StoredRows
from jaxev._model.binding import Binding
from jaxev._model.bound import BoundModel
from jaxev._model.functions import require_same_methods
from jaxev._model.problem import Problem
from jaxev._model.reader import Inputs
from jaxev._model.recipe import Recipe
from jaxev._runtime.precision import as_dtype, is_traced
from jaxev.noise.autoregressive import RowNumbers

_READ_POINTS = 2**20


class Arrays(NamedTuple):
    """What a fit reads. A field is common to the batch or has a leading axis over it, and is None in the other."""

    inputs: Any
    y: Any
    yerr: Any
    start: Any
    grids: Any = None
    state: Any = None
    """What one stage hands to the next."""

    def merge(self, other: "Arrays") -> "Arrays":
        return Arrays(*(b if a is None else a for a, b in zip(self, other, strict=True)))

    def problem(self, model: BoundModel, **promises: bool) -> Problem:
        """For the arrays of one data set, in their precision."""
        return Problem.of(as_dtype(model, self.y.dtype), self.inputs, self.y, self.yerr, **promises)


@dataclass(frozen=True)
class Data:
    binding: Binding
    shape: tuple[int, ...]
    """Of the batch."""
    common: Arrays
    batched: Arrays
    term_names: tuple[str, ...] = ()
    abscissa: Abscissa | None = None
    y_labels: Any = None
    """The `source` of `labels`."""
    origins: Origins = Origins({})  # noqa: RUF009
    term_origins: tuple[float, ...] = ()
    """Those that the user gave."""
    used: Any = None
    """Which rows of x have a y, if some have none and x is common."""
    description: dict[str, Any] | None = None
    """Of the model, if the result was stored and opened."""
    refusal: str | None = None
    """Why the model cannot run, if that result lacks the user's code."""

    @property
    def total(self) -> int:
        return math.prod(self.shape)

    @property
    def weighted(self) -> bool:
        """Whether there are error bars."""
        return self.common.yerr is not None or self.batched.yerr is not None

    @property
    def labels(self) -> Labels:
        return Labels(self.shape, self.y_labels)

    @property
    def column_labels(self) -> list[str]:
        """The term, and the component, of each column of Φ."""
        return [
            f"{name}[{column // block.width}]" if block.count > 1 else name
            for block, name in zip(self.binding.model.blocks, self.term_names, strict=True)
            for column in range(block.size)
        ]

    @property
    def reported_origins(self) -> tuple[Any, ...]:
        """The x to which each term's θ refers."""
        origins = list(self.term_origins)
        for term in self.origins.kept:
            origins[term] += np.broadcast_to(self.origins.shifts[term], self.total).reshape(self.shape)[()]
        return tuple(origins)

    @property
    def has_gaps(self) -> bool:
        """Whether y has a NaN. It is read a part at a time."""
        step = max(_READ_POINTS // self.binding.rows, 1)
        return any(np.isnan(self.batched.y[start : start + step]).any() for start in range(0, self.total, step))

    def with_own(self, **fields: Any) -> "Data":
        """With these fields given for each data set."""
        return replace(
            self, common=self.common._replace(**dict.fromkeys(fields)), batched=self.batched._replace(**fields)
        )

    def __getitem__(self, chosen: np.ndarray) -> "Data":
        """The data sets with these flat indices, in their shape."""
        batched = jax.tree.map(lambda leaf: leaf[chosen.ravel()], self.batched)
        abscissa = None if self.abscissa is None else self.abscissa.of(chosen)
        return replace(
            self, shape=chosen.shape, batched=batched, abscissa=abscissa, y_labels=None, origins=self.origins[chosen]
        )

    def kept(self) -> "Data":
        """For a result: out of the reach of whatever the caller does to its arrays afterwards."""
        held: dict[int, Any] = {}
        needed = self.binding.model.integrating or self.binding.model.noise.correlated

        def keep(array: Any) -> Any:
            if isinstance(array, StoredRows):
                return array.kept()
            return held[id(array)] if id(array) in held else held.setdefault(id(array), kept(array, needed))

        model, reader = jax.tree.map(copied, self.binding.model), self.binding.reader
        if isinstance(reader.noise, RowNumbers):
            reader = replace(reader, noise=reader.noise.kept())
        binding = Binding(model, reader, Inputs((), None), self.binding.rows, {}, _kept_recipe(self.binding.recipe))
        common, batched = jax.tree.map(keep, (self.common, self.batched))
        abscissa = self.abscissa and self.abscissa._replace(values=keep(self.abscissa.values))
        return replace(self, binding=binding, common=common, batched=batched, abscissa=abscissa)

    def with_model(self, model: BoundModel) -> "Data":
        return replace(self, binding=self.binding._replace(model=model))

    def runnable(self, *, with_arrays: bool) -> "Data":
        """A result's data, ready to compute with; or a refusal, if what it could not keep has changed."""
        if self.refusal:
            raise RuntimeError(self.refusal)
        require_same_methods(self.binding.model)
        if not with_arrays:
            return self
        common, batched = jax.tree.map(_read, (self.common, self.batched))
        abscissa = self.abscissa and self.abscissa._replace(values=_read(self.abscissa.values))
        return replace(self, common=common, batched=batched, abscissa=abscissa)

    def concrete(self, caller: str, dtype: Any = np.float64) -> "Data":
        if is_traced((self.binding.model, self.common, self.batched)):
            raise TypeError(f"{caller} needs concrete arrays: under jit, grad or vmap use jaxev.tune or jaxev.cost")
        common, batched = jax.tree.map(
            lambda leaf: leaf if leaf.dtype == dtype else leaf.astype(dtype), (self.common, self.batched)
        )
        return replace(self, common=common, batched=batched)


def _read(array: Any) -> Any:
    return array.read() if isinstance(array, Borrowed | LeftOut) else array


def _kept_recipe(recipe: Recipe | None) -> Recipe | None:
    if recipe is None:
        return None
    try:
        seen = copy.deepcopy(recipe.seen)
    except TypeError:  # x holds an open file. Only a model that is passed to `load` would need it.
        seen = None
    return recipe._replace(parts=tuple(map(_kept_part, recipe.parts)), seen=seen)


def _kept_part(part: Any) -> Any:
    """With its own copy of each fixed array. Mapping over the whole part would sort its keywords."""
    changes = {"prior": _kept_part(part.prior)} if hasattr(part, "prior") else {}
    return part.replace(params={key: jax.tree.map(copied, value) for key, value in part.params.items()}, **changes)
