"""A term that has met the data: its columns, and their derivatives, at given parameter values."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxev._model.layout import Layout
from jaxev._model.origins import Translation
from jaxev._model.part import Part, Ref, Values
from jaxev._model.term import Term
from jaxev._runtime.hardware import SEPARATE_COMPONENTS


class Block(Part):
    translation: Translation | None = None
    """Set if its x is measured from an origin near the data."""
    unitless = False
    """Whether its fixed columns are, like moving ones, to be weighed without regard to their units."""

    def __init__(self, term: Term):
        """The term's `Free` objects must have been replaced by references. Its width is found by tracing."""
        self.fn, self.prior, self.pointwise = term.fn, term.prior, term.pointwise
        self.set_params(**term.params)
        self.count = 1 if term.count is None else term.count
        self.width = 0

    @property
    def size(self) -> int:
        return self.count * self.width

    @property
    def refs(self) -> list[Ref]:
        """In the order of their keywords, as a pytree keeps them."""
        return [value for _, value in sorted(self.params.items()) if isinstance(value, Ref)]

    @property
    def moves(self) -> bool:
        """Whether a free parameter changes its columns."""
        return bool(self.refs)

    def outline(self, names: dict[str, str]) -> "Block":
        """Its sizes, its prior and its free parameters, under these other names."""
        outline = object.__new__(Block)
        params = {f"{i:03}": Ref(names[ref.name], ref.each) for i, ref in enumerate(self.refs)}
        kept = {name: getattr(self, name) for name in ("prior", "count", "width", "unitless")}
        vars(outline).update(kept, fn=None, pointwise=False, params=params)
        return outline

    def own(self, values: Values, component: Any) -> Values:
        """One component's free parameters; or, for a slice, those of several."""
        return {
            ref.name: jax.tree.map(lambda leaf: leaf[component], values[ref.name]) if ref.each else values[ref.name]
            for ref in self.refs
        }

    def component(self, own: Values, x: Any, like: Array) -> Array:
        """One component's columns, of shape (width, N). `like` has the length and type of y."""
        columns = jnp.asarray(self.fn(x, **self.resolve(own)), like.dtype)
        return columns.T if columns.ndim == 2 else jnp.broadcast_to(columns, (1, len(like)))

    @property
    def _batched(self) -> list[np.ndarray]:
        """The components that are evaluated together."""
        return np.split(np.arange(self.count), self.count if 0 < self.count <= SEPARATE_COMPONENTS else 1)

    def _map(self, fn: Callable[[Values], Array], values: Values) -> list[Array]:
        """`fn` of each component's parameters, in blocks of rows."""
        if self.count <= SEPARATE_COMPONENTS:
            results = [fn(self.own(values, i)) for i in range(self.count)]
        else:
            axes = {ref.name: 0 if ref.each else None for ref in self.refs}
            results = [jax.vmap(fn, (axes,), axis_size=self.count)(self.own(values, slice(None)))]
        return [rows.reshape(-1, rows.shape[-1]) for rows in results]

    def columns(self, values: Values, x: Any, like: Array) -> list[Array]:
        return self._map(lambda own: self.component(own, x, like), values)

    def slopes(self, values: Values, x: Any, like: Array) -> list[Array]:
        """The derivative of each component's columns in each entry of its own parameters."""

        def derivatives(name: str, own: Values) -> Array:
            flat, unravel = ravel_pytree(own[name])

            def along(direction: Array) -> Array:
                return jax.jvp(lambda v: self.component({**own, name: unravel(v)}, x, like), (flat,), (direction,))[1]

            return jax.vmap(along)(jnp.eye(len(flat), dtype=flat.dtype))

        return [rows for ref in self.refs for rows in self._map(partial(derivatives, ref.name), values)]

    def slope_indices(self, layout: Layout, offset: int) -> Iterator[np.ndarray]:
        """For each block of `slopes`: the column of Φ, and the entry of the flat parameter vector, of each row."""
        for ref in self.refs:
            entries = layout.indices(ref.name)
            entries = entries.reshape(self.count, -1) if ref.each else np.tile(entries, (self.count, 1))
            for components in self._batched:
                columns = offset + components[:, None, None] * self.width + np.arange(self.width)
                yield np.stack(np.broadcast_arrays(columns, entries[components][:, :, None])).reshape(2, -1)
