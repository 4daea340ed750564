"""Give each `Free` its name, its shape and its place in the layout."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

import jax
import numpy as np

from jaxev._model.free import Free
from jaxev._model.layout import Layout, Parameter, Role
from jaxev._model.likelihood import Likelihood
from jaxev._model.part import Part, Ref
from jaxev._model.prior import Prior
from jaxev._model.term import Term
from jaxev._model.tracing import Sealed, Source, Traced

_layout = lru_cache(maxsize=32)(Layout)


class Names:
    """The free parameters met so far."""

    def __init__(self, starts: dict[str, Any], integrating: bool = False, ignore_needless_starts: bool = False):
        self.starts, self.integrating, self.ignore_needless_starts = starts, integrating, ignore_needless_starts
        self.found: dict[str, tuple[Parameter, Free]] = {}

    def refer(self, part: Any, prefix: str, terms: tuple[int, ...]) -> Any:
        """The part with a `Ref` in place of each `Free`."""
        params = dict(part.params)
        for keyword in sorted(params, key=lambda k: _position(part, k)):
            if isinstance(params[keyword], Free):
                params[keyword] = self._add(part, keyword, prefix, terms)
            elif any(isinstance(leaf, Free) for leaf in jax.tree.leaves(params[keyword])):
                raise TypeError(f"{keyword} holds Free objects; give one Free, with arrays as its bounds or init")
        return part.replace(params=params)

    def _add(self, part: Any, keyword: str, prefix: str, terms: tuple[int, ...]) -> Ref:
        free: Free = part.params[keyword]
        same = [n for n, (_, other) in self.found.items() if other is free and n.split(".")[-1] == keyword]
        name = same[0] if same else prefix + keyword
        if name in self.starts:
            for leaf in jax.tree.leaves(self.starts[name]):
                free.check(leaf, f"init[{name!r}]")
        elif free.init is not None:
            self.starts[name] = free.init
        parameter = _describe(part, keyword, name, terms, self.starts.get(name))
        if self.ignore_needless_starts and parameter.bounded and not parameter.is_weights:
            parameter = replace(parameter, started=False)
        if name in self.found:
            earlier, other = self.found[name]
            if other is not free or replace(parameter, terms=earlier.terms) != earlier:
                cause = "is used with different shapes or roles" if other is free else "is used twice"
                raise ValueError(
                    f"the parameter name {name!r} {cause}: give the terms names with name=, "
                    "or share one Free object between terms of equal count"
                )
            parameter = replace(earlier, terms=earlier.terms + terms)
        self.found[name] = parameter, free
        return Ref(name, parameter.components is not None)

    def remove(self, name: str) -> np.ndarray:
        """Take a scalar out of the layout. Returns its bounds."""
        return np.concatenate(_bounds(*self.found.pop(name)))

    def layout(self, dtype: Any) -> tuple[Layout, np.ndarray, np.ndarray]:
        """With the lower and upper bounds of the flat vector. Prior densities are kept only for an integral."""
        bounds = [_bounds(*found) for found in self.found.values()]
        low, high = (np.concatenate([np.zeros(0), *(pair[side] for pair in bounds)]) for side in (0, 1))
        parameters = tuple(self._with_density(parameter, free, dtype) for parameter, free in self.found.values())
        return _layout(parameters), low, high

    def _with_density(self, parameter: Parameter, free: Free, dtype: Any) -> Parameter:
        if free.prior is None or not self.integrating:
            return parameter
        value = parameter.structure.unflatten([jax.ShapeDtypeStruct(shape, dtype) for shape in parameter.shapes])
        source = Source.of(free.prior, f"the prior of {parameter.name!r}", (value,), {}, dtype)
        return replace(parameter, density=Sealed(Traced.of(source)))

    def shapes(self) -> dict[str, Any]:
        """The shape of each parameter, for one component."""
        return {
            name: p.structure.unflatten(
                [jax.ShapeDtypeStruct(shape[p.components is not None :], float) for shape in p.shapes]
            )
            for name, (p, _) in self.found.items()
        }


def _position(part: Part, keyword: str) -> int:
    keywords = getattr(part, "keywords", ())
    return keywords.index(keyword) if keyword in keywords else len(keywords)


def _describe(part: Term | Prior | Likelihood, keyword: str, name: str, terms: tuple, start: Any) -> Parameter:
    free: Free = part.params[keyword]
    transform = part.transform(keyword)
    role = Role.BASIS if isinstance(part, Term) else transform.role
    count = part.count if isinstance(part, Term) and not free.tied else None
    structure: Any
    leaves, structure = jax.tree.flatten(0 if start is None else start)
    if structure.num_nodes > 1:
        if count is not None or free.low.ndim or free.high.ndim:
            raise ValueError(f"{name} starts from a pytree, so it must be tied and have scalar bounds")
        template = leaves if free.init is None else structure.flatten_up_to(free.init)
        shapes = tuple(leaf.shape for leaf in template)
    else:
        shape = None if isinstance(part, Term) else part.shape(keyword)
        shapes = (_shape(free, name, count, shape),)
    uniform = all(np.all(bound == bound[:1]) for bound in (free.low, free.high) if bound.ndim)
    low = np.maximum(free.low, 0) if role is Role.SCALE else free.low
    bounded = role is not Role.MATRIX and bool(np.all(np.isfinite(free.high - low) & ((low > 0) | (not free.log))))
    started = start is not None
    return Parameter(name, role, structure, shapes, free.log, started, bounded, None, terms, count, uniform, transform)


def _shape(free: Free, name: str, count: int | None, required: tuple[int, ...] | None) -> tuple[int, ...]:
    shape = np.broadcast_shapes(free.low.shape, free.high.shape, getattr(free.init, "shape", ()))
    if count is not None:
        required = (count, *shape[1:])
    if required is None:
        return shape
    if len(shape) > len(required) or any(n not in (1, r) for n, r in zip(shape[::-1], required[::-1], strict=False)):
        raise ValueError(f"the bounds or init of {name} have shape {shape}, but it has shape {required}")
    return required


def _bounds(parameter: Parameter, free: Free) -> tuple[np.ndarray, np.ndarray]:
    shape = parameter.shape if len(parameter.shapes) == 1 else parameter.size
    return parameter.transform.bounds(np.broadcast_to(free.low, shape), np.broadcast_to(free.high, shape))
