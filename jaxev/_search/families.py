"""Which parameters the global search scans together, and the columns that they move."""

from dataclasses import dataclass
from functools import lru_cache

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxev._model.bound import BoundModel
from jaxev._model.layout import Layout, Parameter, Role
from jaxev._model.part import Values

_WIDEST = 12
"""The most columns that a scan solves for at each candidate."""


@dataclass(frozen=True)
class Family:
    """Parameters without starts that move the same columns, with one slot for each component."""

    parameters: tuple[Parameter, ...]
    terms: tuple[int, ...]
    slots: int
    each: bool
    """Whether a slot is one component of the terms, not all of them."""
    opening: bool = False
    """Whether it is scanned only at the start, to place a first component together with what it shares."""

    def entries(self, layout: Layout) -> np.ndarray:
        """The entries of the flat parameter vector in each slot: (slots, dimensions)."""
        parts = [layout.indices(p.name).reshape(p.components or 1, -1)[: self.slots] for p in self.parameters]
        return np.concatenate(parts, axis=1)

    def columns(self, model: BoundModel) -> np.ndarray:
        """The columns of Φ in each slot."""
        parts = []
        for term in self.terms:
            block = model.blocks[term]
            columns = model.offsets[term] + np.arange(block.size)
            parts.append(columns.reshape(block.count if self.each else 1, -1)[: self.slots])
        return np.concatenate(parts, axis=1)

    def known(self, model: BoundModel) -> np.ndarray:
        """Which of a slot's columns have fixed coefficients."""
        return model.known[self.columns(model)[0]]

    def can_split(self, model: BoundModel) -> bool:
        """A pair can mimic a doublet only if it has some freedom besides its positions."""
        return bool(self.each and 1 < self.slots < model.layout.basis.sum())

    def candidate(
        self, model: BoundModel, inputs: tuple, like: Array, values: Values, slot: Array | int, point: Array
    ) -> Array:
        """A slot's columns with its parameters at `point`, and any others at `values`."""
        chosen, start = {}, 0
        for parameter in self.parameters:
            size = parameter.size // (parameter.components or 1)
            entries = point[start : start + size]
            chosen[parameter.name] = (
                entries.reshape(parameter.shape[1:]) if parameter.components else parameter.unflatten(entries)
            )
            start += size
        rows = []
        for term in self.terms:
            block = model.blocks[term]
            for component in [slot] if self.each else range(block.count):
                rows.append(block.component(block.own(values, component) | chosen, inputs[term], like))
        return jnp.concatenate(rows)


def families(model: BoundModel) -> tuple[Family, ...]:
    """In the order of their first scan."""
    shapes = tuple((block.count, block.width) for block in model.blocks)
    return _families(model.layout, shapes) if model.has_few_slopes else ()


def unplaced(model: BoundModel) -> np.ndarray:
    """The columns that the search has to place."""
    columns = np.zeros(model.size, bool)
    for family in families(model):
        columns[family.columns(model)] = True
    return columns


@lru_cache(maxsize=64)
def _families(layout: Layout, shapes: tuple[tuple[int, int], ...]) -> tuple[Family, ...]:
    searched = [p for p in layout.parameters if p.role is Role.BASIS and not p.started and p.size]
    grouped: dict[tuple, list[Parameter]] = {}
    for parameter in searched:
        each = parameter.components is not None or all(shapes[term][0] == 1 for term in parameter.terms)
        grouped.setdefault((parameter.terms, each), []).append(parameter)

    found, opened = [], set()
    for (terms, each), parameters in sorted(grouped.items(), key=lambda item: not item[0][1]):
        if sum(shapes[term][1] * (1 if each else shapes[term][0]) for term in terms) > _WIDEST:
            continue
        shared = [p for p in searched if p not in parameters and p not in opened and set(p.terms) & set(terms)]
        shared = [p for p in shared if set(p.terms) >= set(terms)]
        if each and shared:
            found.append(Family((*parameters, *shared), terms, 1, each, opening=True))
        opened.update(parameters + shared * each)
        found.append(Family(tuple(parameters), terms, shapes[terms[0]][0] if each else 1, each))
    return tuple(found)
