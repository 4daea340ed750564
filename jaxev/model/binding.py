"""Bring a model and its x together: name the free parameters, find the shapes, and refuse what is wrong."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
import numpy as np

from jaxev.model.arrays import Encoder, row_count
from jaxev.model.block import Block
from jaxev.model.bound import BoundModel
from jaxev.model.free import Free, as_start
from jaxev.model.layout import Layout, Parameter, Role
from jaxev.model.part import Part, Ref
from jaxev.model.term import Model, Term
from jaxev.noise import Noise
from jaxev.priors import Covariance, GPrior, Prior


class Inputs(NamedTuple):
    """What each term, and the noise, reads of x."""

    terms: tuple
    noise: Any


@dataclass(frozen=True)
class Reader:
    """Reads any x with the knots and labels of the fitted one."""

    terms: tuple[Encoder, ...]
    noise: Encoder
    univariate: tuple[str | None, ...]
    """The label of each term that needs exactly one column."""

    def __call__(self, x: Any, batch: tuple[int, ...] = ()) -> Inputs:
        inputs = Inputs(tuple(encode(x) for encode in self.terms), self.noise(x))
        for leaf in jax.tree.leaves(inputs):
            if leaf.shape[: len(batch)] != batch or (batch and leaf.ndim == len(batch)):
                raise ValueError(
                    f"with batched_x, each array of x must start with y's batch shape {batch} "
                    f"and then have an axis of points, but one has shape {leaf.shape}"
                )
        pairs = zip(inputs.terms, self.univariate, strict=True)
        return inputs._replace(terms=tuple(_one_column(v, name, len(batch)) if name else v for v, name in pairs))


def _one_column(x: Any, label: str, axis: int) -> Any:
    if x.shape[axis + 1 :] not in [(), (1,)]:
        raise ValueError(
            f"term {label} reads one column, but x has shape {x.shape}: choose the column with on=, "
            "or pass batched_x=True if each data set has its own x"
        )
    return x.reshape(x.shape[: axis + 1])


class Binding(NamedTuple):
    model: BoundModel
    reader: Reader
    inputs: Inputs
    rows: int
    starts: dict[str, Any]
    """The starts that were given, with any batch axes."""


def bind(
    model: Model,
    x: Any,
    rows: int | None,
    *,
    batch: tuple[int, ...] = (),
    criterion: str = "integrated",
    init: dict[str, Any] | None = None,
    concentrate: bool = True,
    integrating: bool = False,
    order: int = 2,
) -> Binding:
    """`batch` is the batch shape of x. With `concentrate`, σ leaves the layout if it has a closed form.

    When `integrating`, that form is its integral, and parameters with bounds are searched whatever their starts.
    """
    if not isinstance(model, Model):
        raise TypeError(f"model must be a Model, such as Model(Term(...)), not {type(model).__name__}")
    if criterion not in ("integrated", "profile"):
        raise ValueError(f'criterion must be "integrated" or "profile", not {criterion!r}')
    met = [term.meet(x) for term in model.terms]
    noise, read_noise = model.noise.meet(x)
    univariate = tuple(term.label if term.univariate else None for term, _ in met)
    reader = Reader(tuple(encode for _, encode in met), read_noise, univariate)
    inputs = reader(x, batch)
    rows = count_rows(inputs, x, len(batch)) if rows is None else rows
    one = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[len(batch) :], float), inputs)
    options = _Options(rows, criterion == "profile", concentrate, integrating, 0 if integrating else order)
    terms = tuple(term for term, _ in met)
    if init or terms != model.terms or noise is not model.noise:
        bound, starts = _settle(terms, noise, one, options, init or {})
    else:
        shapes, structure = jax.tree.flatten(one)
        known, key = _SETTLED.setdefault(model, {}), (terms, noise, tuple(shapes), structure, options)
        bound, starts = known.get(key) or known.setdefault(key, _settle(terms, noise, one, options, {}))
    return Binding(bound, reader, inputs, rows, starts)


class _Options(NamedTuple):
    rows: int
    profile: bool
    concentrate: bool
    integrating: bool
    order: int


_SETTLED: WeakKeyDictionary = WeakKeyDictionary()
"""For a model that takes nothing from x or from the call, binding costs as much as a small fit, and is done once."""


def _settle(
    terms: tuple[Term, ...], noise: Noise, one: Inputs, options: _Options, init: dict
) -> tuple[BoundModel, dict]:
    """The bound model and the starts, from the shapes of one data set's inputs."""
    rows, profile, concentrate, integrating, order = options
    names = Names({name: as_start(value, f"init[{name!r}]") for name, value in init.items()}, integrating)
    blocks = tuple(_block(term, index, one.terms[index], rows, names) for index, term in enumerate(terms))
    noise = names.refer(noise, "", ())
    if "theta" in names.found:
        raise ValueError('"theta" names the coefficients: give the parameter another keyword')
    if unknown := names.starts.keys() - names.found.keys():
        raise ValueError(f"init names {sorted(unknown)}, but the free parameters are {list(names.found)}")
    noise = _checked(noise, one.noise, rows, names)

    filled = [block.prior for block in blocks if block.size]
    g = [prior.params["g"] for prior in filled if isinstance(prior, GPrior)]
    known = [None if value is None else float(value) for value in g if not isinstance(value, jax.core.Tracer)]
    if len(set(known)) > 1:
        raise ValueError("the g-prior is joint over all terms that have it, so they must have the same g")
    closed = noise.levelled and isinstance(noise.params["sigma"], Ref) and all(prior.relative for prior in filled)
    if closed and integrating:
        sigma = names.found["sigma"][1]
        closed = bool(sigma.prior is None and sigma.low <= 0 and sigma.high == np.inf)
    closed = closed and concentrate and (integrating or all(value is not None for value in g))
    level_bounds = np.concatenate(_bounds(*names.found.pop("sigma"))) if closed else None
    layout, *bounds = names.layout()
    bound = BoundModel(blocks, noise, layout, bounds, level_bounds)
    bound.profile, bound.integrating, bound.order = profile, integrating, order
    return bound, names.starts


def count_rows(inputs: Inputs, x: Any, axis: int) -> int:
    rows = row_count(inputs, axis)
    if rows is None:
        columns = list(x.values()) if isinstance(x, dict) else [x]
        shape = np.shape(columns[0]) if columns else ()
        rows = shape[axis] if len(shape) > axis else None
    if rows is None:
        raise ValueError("x must have an axis of points")
    return rows


_layout = lru_cache(maxsize=32)(Layout)


class Names:
    """The free parameters met so far."""

    def __init__(self, starts: dict[str, Any], ignore_needless_starts: bool = False):
        self.starts, self.ignore_needless_starts = starts, ignore_needless_starts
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

    def layout(self) -> tuple[Layout, np.ndarray, np.ndarray]:
        """With the lower and upper bounds of the flat vector."""
        bounds = [_bounds(*found) for found in self.found.values()]
        low, high = (np.concatenate([np.zeros(0), *(pair[side] for pair in bounds)]) for side in (0, 1))
        return _layout(tuple(parameter for parameter, _ in self.found.values())), low, high

    def trace(self, part: Part, call: Any, x: Any, label: str, *, scalar: bool = False) -> tuple[tuple, tuple]:
        """The shape of `call(part, values, x)`, and whether it reads each array of x."""
        shapes = self.shapes()
        values = {ref.name: shapes[ref.name] for ref in part.params.values() if isinstance(ref, Ref)}
        leaves, structure = jax.tree.flatten((part, values, x))
        try:
            shape, read = _traced_shape(
                call, structure, tuple((np.shape(v), getattr(v, "dtype", float)) for v in leaves)
            )
        except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
            raise TypeError(
                f"{label} cannot be traced by JAX: write it with jax.numpy in place of NumPy, SciPy or math, "
                "and with jnp.where in place of `if`"
            ) from error
        if scalar and shape not in [(), (1,)]:
            raise ValueError(f"{label} must return one number, but returns shape {shape}")
        return shape, read[len(read) - len(jax.tree.leaves(x)) :]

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


def _describe(part: Term | Prior | Noise, keyword: str, name: str, terms: tuple, start: Any) -> Parameter:
    free: Free = part.params[keyword]
    role = Role.BASIS if isinstance(part, Term) else Role.SCALE if keyword in part.scales else Role.SHAPE
    if isinstance(part, Covariance) and part.fn is None:
        role = Role.MATRIX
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
    return Parameter(
        name, role, structure, shapes, free.log, start is not None, bounded, free.prior, terms, count, uniform
    )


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
    if parameter.role is Role.MATRIX:
        return np.where(parameter.variances, 0, -np.inf), np.full(parameter.size, np.inf)
    shape = parameter.shape if len(parameter.shapes) == 1 else parameter.size
    low, high = (np.broadcast_to(bound, shape).ravel() for bound in (free.low, free.high))
    return (np.maximum(low, 0) ** 2, high**2) if parameter.role is Role.SCALE else (low, high)


def _block(term: Term, index: int, x: Any, rows: int, names: Names) -> Block:
    prefix = f"{term.name}." if term.name else ""
    referred = names.refer(term, prefix, (index,))
    block = Block(referred)
    shape, read = names.trace(block.replace(prior=None), _call_basis, x, f"term {term.label}")
    if len(shape) > 2 or shape[:1] not in [(), (rows,)]:
        raise ValueError(
            f"term {term.label} returns shape {shape}, but the last axis of y has {rows} points, so it must "
            f"return ({rows},) or ({rows}, m). Check the lengths of x and y, and that data sets are rows of y"
        )
    block = block.replace(width=shape[1] if len(shape) == 2 else 1, read=read)
    prior = term.prior.meet(block.size, term.group, term.label)
    return block.replace(prior=names.refer(prior, prefix, (index,)) if block.size else prior.replace(params={}))


def _checked(noise: Noise, x: Any, rows: int, names: Names) -> Noise:
    if x is None:
        return noise
    if row_count(x) != rows:
        raise ValueError(f"the noise's x has {row_count(x)} points, but y has {rows}")
    shape, read = names.trace(noise, _call_noise, x, "the noise's function")
    if shape not in [(), (rows,)]:
        raise ValueError(f"the noise's function returns shape {shape}, but must return ({rows},)")
    return noise.replace(read=read)


def _call_basis(block: Block, values: dict, x: Any) -> Any:
    return block.fn(x, **block.resolve(values))


def _call_noise(noise: Noise, values: dict, x: Any) -> Any:
    if not noise.correlated:
        return noise.deviation(values, x, None)
    point = jax.tree.map(lambda leaf: leaf[0], x), None
    return noise.covariance(values, point, point)


@lru_cache(maxsize=32)
def _traced_shape(call: Any, structure: Any, leaves: tuple) -> tuple[tuple, tuple]:
    def traced(leaves: list) -> jax.Array:
        result = jnp.asarray(call(*structure.unflatten(leaves)))
        if jnp.iscomplexobj(result):
            raise TypeError("a model's functions must be real: return the real and imaginary parts as columns")
        return result

    closed, result = jax.make_jaxpr(traced, return_shape=True)([jax.ShapeDtypeStruct(*leaf) for leaf in leaves])
    used = {id(v) for v in (*closed.jaxpr.outvars, *(v for equation in closed.jaxpr.eqns for v in equation.invars))}
    return result.shape, tuple(id(variable) in used for variable in closed.jaxpr.invars)
