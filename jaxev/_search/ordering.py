"""Sort exchangeable components by their first free parameter."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxev._model.bound import BoundModel
from jaxev._model.layout import Parameter, Role


class Ordering(NamedTuple):
    """Where each entry of the flat parameter vector, and each column, comes from."""

    entries: Any
    columns: Any


def exchangeable(model: BoundModel) -> Iterator[tuple[set[int], list[Parameter]]]:
    """Each set of terms whose components no bound or prior tells apart, with the parameters that follow them."""
    parameters = model.layout.parameters
    for terms in _linked(model):
        own = [p for p in parameters if p.components and set(p.terms) <= terms]
        priors = [p for p in parameters if p.role is not Role.BASIS and set(p.terms) & terms and p.size > 1]
        alike = all(model.blocks[term].prior.exchangeable for term in terms) and all(p.uniform for p in own + priors)
        # A density may couple the components in any way, so an integral must visit every order.
        if alike and all(len(p.terms) == 1 for p in priors) and not (model.integrating and any(p.density for p in own)):
            yield terms, own + priors


def ordering(model: BoundModel, natural: Array) -> Ordering:
    layout = model.layout
    entries: Any = np.arange(layout.size)
    columns: Any = np.arange(model.size)
    for terms, moving in exchangeable(model):
        count = model.blocks[min(terms)].count
        keys = natural[layout.indices(moving[0].name).reshape(count, -1)[:, 0]]
        # Counting is much faster than sorting for a few keys under vmap.
        earlier = np.tri(count, k=-1, dtype=bool)
        rank = jnp.sum(jnp.where(earlier, keys <= keys[:, None], keys < keys[:, None]), axis=1)
        order = jnp.sum((rank == np.arange(count)[:, None]) * np.arange(count), axis=1)
        for parameter in moving:
            entries = _permute(entries, layout.indices(parameter.name), order)
        for term in terms:
            columns = _permute(columns, model.offsets[term] + np.arange(model.blocks[term].size), order)
    return Ordering(entries, columns)


def _permute(source: Any, indices: np.ndarray, order: Array) -> Array:
    width = len(indices) // len(order)
    moved = (indices[0] + order[:, None] * width + np.arange(width)).ravel()
    return jnp.concatenate([source[: indices[0]], moved, source[indices[-1] + 1 :]])


def _linked(model: BoundModel) -> list[set[int]]:
    """The sets of terms whose components share parameters, and so move together."""
    groups: list[set[int]] = []
    for parameter in model.layout.parameters:
        if (parameter.components or 0) > 1:
            terms = set(parameter.terms)
            groups = [g for g in groups if not g & terms] + [terms.union(*(g for g in groups if g & terms))]
    return groups
