"""A term that has met the data: its columns, and their derivatives, at given parameter values."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxev.model.layout import Layout
from jaxev.model.part import Part, Ref, Values
from jaxev.model.term import Term

_SEPARATE = 6
"""Up to this many components run one by one, which is faster; more share a `vmap`, which compiles faster."""


class Slope(NamedTuple):
    """Derivatives of columns, each in one entry of the flat parameter vector."""

    rows: Array
    columns: np.ndarray
    entries: np.ndarray


class Block(Part):
    def __init__(self, term: Term):
        """The term's `Free` objects must have been replaced by references. Its width is found by tracing."""
        self.fn, self.params, self.prior, self.pointwise = term.fn, term.params, term.prior, term.pointwise
        self.count = 1 if term.count is None else term.count
        self.width = 0

    @property
    def size(self) -> int:
        return self.count * self.width

    @property
    def refs(self) -> list[Ref]:
        return [value for value in self.params.values() if isinstance(value, Ref)]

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

    def _batches(self, fn: Callable[[Values], Any], values: Values) -> Iterator[tuple[np.ndarray, Any]]:
        """The results of `fn` on each component, with a leading axis over the components that are named."""
        if self.count <= _SEPARATE:
            for i in range(self.count):
                yield np.array([i]), jax.tree.map(lambda leaf: leaf[None], fn(self.own(values, i)))
        else:
            axes = {ref.name: 0 if ref.each else None for ref in self.refs}
            yield (
                np.arange(self.count),
                jax.vmap(fn, (axes,), axis_size=self.count)(self.own(values, slice(None))),
            )

    def columns(self, values: Values, x: Any, like: Array) -> list[Array]:
        batches = self._batches(lambda own: self.component(own, x, like), values)
        return [columns.reshape(-1, len(like)) for _, columns in batches]

    def slopes(self, values: Values, x: Any, like: Array, layout: Layout) -> Iterator[Slope]:
        """The derivative of each component's columns in each entry of its own parameters."""
        for ref in self.refs:

            def derivatives(own: Values, name: str = ref.name) -> Array:
                flat, unravel = ravel_pytree(own[name])

                def along(direction: Array) -> Array:
                    return jax.jvp(lambda v: self.component({**own, name: unravel(v)}, x, like), (flat,), (direction,))[
                        1
                    ]

                return jax.vmap(along)(jnp.eye(len(flat), dtype=flat.dtype))

            entries = layout.indices(ref.name)
            entries = entries.reshape(self.count, -1) if ref.each else np.tile(entries, (self.count, 1))
            for components, rows in self._batches(derivatives, values):
                columns = components[:, None, None] * self.width + np.arange(self.width)
                indices = np.broadcast_arrays(columns, entries[components][:, :, None])
                yield Slope(rows.reshape(-1, len(like)), indices[0].ravel(), indices[1].ravel())
