"""Parameter values as users give them, by name: starts, truths, and points at which to evaluate a cost."""

import math
from typing import Any

import numpy as np

from jaxev._model.arrays import array_library
from jaxev._model.free import as_start
from jaxev._model.layout import Layout, Parameter, Role


def named_values(layout: Layout, given: dict[str, Any], argument: str) -> dict[str, Any]:
    """A value of the right shape for each of the layout's parameters."""
    names = [parameter.name for parameter in layout.parameters]
    if unknown := given.keys() - set(names):
        raise ValueError(f"{argument} names {sorted(unknown)}, but the free parameters are {names}")
    values = {}
    for parameter in layout.parameters:
        if parameter.name not in given and parameter.size:
            raise ValueError(f"{argument} lacks the free parameter {parameter.name!r}")
        label = f"{argument}[{parameter.name!r}]"
        leaves = parameter.structure.flatten_up_to(as_start(given.get(parameter.name, []), label))
        for leaf, shape in zip(leaves, parameter.shapes, strict=True):
            if leaf.shape != shape and not leaf.size == math.prod(shape) <= 1:
                raise ValueError(f"{label} must have shape {shape}, but has shape {leaf.shape}")
        shaped = [leaf.reshape(shape) for leaf, shape in zip(leaves, parameter.shapes, strict=True)]
        values[parameter.name] = parameter.structure.unflatten(shaped)
    return values


def flat_start(layout: Layout, starts: dict[str, Any], batch: tuple[int, ...]) -> Any:
    """The flat vector of starts, with the batch's axes if any start has them, and zero where there is none."""
    parts = [_entries(p, starts[p.name], batch) if p.started else np.zeros(p.size) for p in layout.parameters]
    library = array_library(*parts)
    lead = batch if any(part.ndim > 1 for part in parts) else ()
    parts = [library.broadcast_to(part, (*lead, part.shape[-1])) for part in parts]
    return library.concatenate([np.zeros((*lead, 0)), *parts], axis=-1)


def _entries(parameter: Parameter, start: Any, batch: tuple[int, ...]) -> Any:
    leaves = parameter.structure.flatten_up_to(start)
    library, parts = array_library(*leaves), []
    for leaf, shape in zip(leaves, parameter.shapes, strict=True):
        lead = batch if leaf.ndim > len(shape) else ()
        spread = parameter.role is not Role.BASIS or (parameter.components or 1) == 1 or not parameter.uniform
        if leaf.shape != lead + shape and not (leaf.size == 1 and spread):
            if leaf.shape != batch or math.prod(shape) != 1:
                each = " with one value for each component," * bool(parameter.components)
                also = f" or {batch + shape} for a start in each data set," * bool(batch)
                raise ValueError(
                    f"the start of {parameter.name!r} must have shape {shape},{each}{also} but has shape {leaf.shape}"
                )
            leaf, lead = leaf.reshape(batch + shape), batch
        parts.append(library.broadcast_to(leaf, lead + shape).reshape(*lead, math.prod(shape)))
    return parameter.transform.entries(library.concatenate(parts, axis=-1), parameter.shape)
