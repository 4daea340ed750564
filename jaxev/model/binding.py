"""Bring a model and its x together: settle the sizes, and refuse what is wrong."""

from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import jax
import numpy as np

from jaxev.model.arrays import row_count
from jaxev.model.block import Block
from jaxev.model.bound import BoundModel
from jaxev.model.captured import fingerprint
from jaxev.model.free import as_start
from jaxev.model.names import Names
from jaxev.model.part import Ref
from jaxev.model.reader import Inputs, Reader, count_rows
from jaxev.model.term import Model, Term
from jaxev.model.tracing import trace
from jaxev.noise import Noise
from jaxev.priors import GPrior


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
    options = _Options(
        rows, criterion == "profile", concentrate, integrating, 0 if integrating else order, fingerprint(model)
    )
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
    captured: int


_SETTLED: WeakKeyDictionary = WeakKeyDictionary()
"""For a model that takes nothing from x or from the call, binding costs as much as a small fit, and is done once."""


def _settle(
    terms: tuple[Term, ...], noise: Noise, one: Inputs, options: _Options, init: dict
) -> tuple[BoundModel, dict]:
    """The bound model and the starts, from the shapes of one data set's inputs."""
    rows, profile, concentrate, integrating, order, captured = options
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
    level_bounds = names.remove("sigma") if closed else None
    layout, *bounds = names.layout()
    bound = BoundModel(blocks, noise, layout, bounds, level_bounds)
    bound.profile, bound.integrating, bound.order, bound.captured = profile, integrating, order, captured
    return bound, names.starts


def _block(term: Term, index: int, x: Any, rows: int, names: Names) -> Block:
    prefix = f"{term.name}." if term.name else ""
    referred = names.refer(term, prefix, (index,))
    block = Block(referred)
    shape, read = trace(block.replace(prior=None), _call_basis, names.shapes(), x, f"term {term.label}")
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
    shape, read = trace(noise, _call_noise, names.shapes(), x, "the noise's function")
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
