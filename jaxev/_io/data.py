"""A bound model with a batch of data sets, as the compiled stages read them."""

import math
import pickle
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxev._io.abscissa import Abscissa
from jaxev._io.borrowed import Borrowed, copied, kept
from jaxev._io.labels import Labels
from jaxev._io.migration import FORMAT, current_data
from jaxev._io.origins import Origins
from jaxev._io.stored import StoredRows
from jaxev._model.binding import Binding
from jaxev._model.bound import BoundModel
from jaxev._model.functions import restored
from jaxev._model.problem import Problem
from jaxev._model.reader import Inputs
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

    def problem(self, model: BoundModel, complete: bool = False) -> Problem:
        """For the arrays of one data set, in their precision."""
        return Problem.of(as_dtype(model, self.y.dtype), self.inputs, self.y, self.yerr, complete)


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

    @property
    def total(self) -> int:
        return math.prod(self.shape)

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
        binding = Binding(model, reader, Inputs((), None), self.binding.rows, {})
        common, batched = jax.tree.map(keep, (self.common, self.batched))
        abscissa = self.abscissa and self.abscissa._replace(values=keep(self.abscissa.values))
        return replace(self, binding=binding, common=common, batched=batched, abscissa=abscissa)

    def with_model(self, model: BoundModel) -> "Data":
        return replace(self, binding=self.binding._replace(model=model))

    def runnable(self, *, with_arrays: bool) -> "Data":
        """A result's data, ready to compute with; or a refusal, if what it could not keep has changed."""
        data = self.with_model(restored(self.binding.model))
        if not with_arrays:
            return data
        common, batched = jax.tree.map(_read, (self.common, self.batched))
        abscissa = self.abscissa and self.abscissa._replace(values=_read(self.abscissa.values))
        return replace(data, common=common, batched=batched, abscissa=abscissa)

    def __getstate__(self) -> dict[str, Any]:
        """The model may hold lambdas, which need cloudpickle; and JAX arrays would come back in float32."""
        import cloudpickle

        common, batched = jax.device_get((self.common, self.batched))
        return vars(self) | {
            "binding": cloudpickle.dumps(self.binding),
            "common": common,
            "batched": batched,
            "format": FORMAT,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(current_data(state | {"binding": pickle.loads(state["binding"])}))

    def concrete(self, caller: str, dtype: Any = np.float64) -> "Data":
        if is_traced((self.binding.model, self.common, self.batched)):
            raise TypeError(f"{caller} needs concrete arrays: under jit, grad or vmap use jaxev.tune or jaxev.cost")
        common, batched = jax.tree.map(
            lambda leaf: leaf if leaf.dtype == dtype else leaf.astype(dtype), (self.common, self.batched)
        )
        return replace(self, common=common, batched=batched)


def _read(array: Any) -> Any:
    return array.read() if isinstance(array, Borrowed) else array
