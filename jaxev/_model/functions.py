"""Trace the functions of a model when it meets its data, and make the traces fit the points of a prediction."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxev._model.block import Block
from jaxev._model.bound import BoundModel
from jaxev._model.likelihood import Likelihood, Observations
from jaxev._model.noise import Noise
from jaxev._model.part import Part, Values
from jaxev._model.prior import Prior
from jaxev._model.reader import Inputs
from jaxev._model.term import Term
from jaxev._model.tracing import Sealed, Source, Traced

_LONG, _PIECE = 8192, 1024
"""A pointwise function of more rows than the first is traced on the second, and so serves any block of rows."""

_trace_once = lru_cache(maxsize=64)(Traced.of)
"""For jaxev's own functions, which cannot change."""


def is_users(part: Part) -> bool:
    """Whether its class, and so perhaps its methods, is not jaxev's."""
    return not type(part).__module__.startswith("jaxev.")


def trace_term(term: Term, shapes: Values, x: Any, rows: int, dtype: Any) -> Block:
    """The term with one component traced. `shapes` are the free values'."""

    def traced_on(length: int) -> Traced:
        def cut(leaf: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct((length, *leaf.shape[1:]), leaf.dtype) if leaf.shape[:1] == (rows,) else leaf

        source = Source.of(term.fn, f"term {term.label}", (jax.tree.map(cut, x),), term.resolve(shapes), dtype)
        traced = _trace_once(source) if term.ready_made else Traced.of(source)
        if len(traced.shape) > 2 or traced.shape[:1] not in [(), (length,)]:
            raise ValueError(
                f"term {term.label} returns shape {traced.shape}, but the last axis of y has {rows} points, so it must "
                f"return ({rows},) or ({rows}, m). Check the lengths of x and y, and that data sets are rows of y"
            )
        return traced

    pointwise = term.pointwise
    try:
        traced = traced_on(_PIECE if pointwise and rows > _LONG else rows)
    except (TypeError, ValueError):
        # A function that holds an array with a value for each row cannot take the rows in pieces after all.
        traced, pointwise = traced_on(rows), False
    width = traced.shape[1] if len(traced.shape) == 2 else 1
    fn = term.fn if term.ready_made else traced
    return Block(term).replace(fn=fn, width=width, read=traced.reads_x, pointwise=pointwise)


def trace_noise(noise: Likelihood, shapes: Values, x: Any, rows: int, dtype: Any) -> Likelihood:
    """The noise model with its function traced, and with a note of what it reads of x."""
    noise = noise.traced(shapes, x, dtype)
    if x is None:
        return noise
    source = Source.of(_noise_at_points, "the noise's function", (x, noise, shapes), {}, dtype)
    traced = Traced.of(source) if is_users(noise) else _trace_once(source)
    if traced.shape not in [(), (rows,)]:
        raise ValueError(f"the noise's function returns shape {traced.shape}, but must return ({rows},)")
    return noise.replace(read=traced.reads_x)


def _noise_at_points(x: Any, noise: Noise, values: Values) -> Any:
    if noise.correlated:
        point = jax.tree.map(lambda leaf: leaf[0], x), None
        return noise.covariance(values, point, point)
    deviation = noise.deviation(values, x, None)
    return 1.0 if deviation is None else deviation


def trace_methods(
    priors: Sequence[Prior], noise: Likelihood, shapes: Values, x: Any, rows: int, weighted: bool, dtype: Any
) -> tuple[Sealed, ...]:
    """What the methods of the user's own priors and noise model compute. They are run as Python, not as traces."""
    y = jax.ShapeDtypeStruct((rows,), dtype)
    calls: list[tuple] = [(_prior_numbers, prior, shapes, y) for prior in priors if is_users(prior)]
    if is_users(noise):
        calls.append((_noise_numbers, noise, shapes, x, y, y if weighted else None))
    sources = (Source.of(fn, f"the class {type(args[0]).__name__}", tuple(args), {}, dtype) for fn, *args in calls)
    return tuple(Sealed(Traced.of(source)) for source in sources)


def _prior_numbers(prior: Prior, values: Values, like: Array) -> Array:
    return _total(prior.block(values, like.dtype))


def _noise_numbers(noise: Likelihood, values: Values, x: Any, y: Array, yerr: Array | None) -> Array:
    return _total(noise.outputs(values, Observations(x, y, yerr, y > 0)))


def _total(numbers: Any) -> Array:
    return sum(map(jnp.sum, jax.tree.leaves(numbers)), jnp.zeros(()))


def require_same_methods(model: BoundModel) -> None:
    """A result cannot keep the methods of a user's class, so it refuses to run once they have changed."""
    for method in model.methods:
        if not method.traced.is_current():
            raise method.traced.changed()


def for_points(model: BoundModel, values: Values, inputs: Inputs, noise: bool) -> BoundModel:
    """The model with functions that take these inputs of one data set; that of the noise only on request."""

    def suited(part: Any, x: Any, values: Values) -> Any:
        if not isinstance(getattr(part, "fn", None), Traced):
            return part
        return part.replace(fn=_suited(part.fn, x, part.resolve(values)))

    pairs = zip(model.blocks, inputs.terms, strict=True)
    blocks = tuple(suited(block, x, block.own(values, 0)) if block.size else block for block, x in pairs)
    return model.replace(blocks=blocks, noise=suited(model.noise, inputs.noise, values) if noise else model.noise)


def _suited(traced: Traced, x: Any, params: dict[str, Any]) -> Traced:
    """A trace has fixed shapes. For others the function is traced again, if it has not changed in the meantime.

    If it has, the old trace still serves for a function that takes each row on its own.
    """
    counts = traced.row_counts((x,), params)
    if counts is not None and counts[0] == counts[1]:
        return traced
    if traced.is_current():
        return Traced.of(Source.of(traced.source.fn, traced.source.label, (x,), params, traced.source.dtype))
    if counts is None or not _takes_rows_alone(traced, x, params, counts[1]):
        raise traced.changed()
    return traced


def _takes_rows_alone(traced: Traced, x: Any, params: dict[str, Any], rows: int) -> bool:
    """Whether the values at these rows stay the same among other neighbours."""
    order = np.random.default_rng(0).permutation(np.arange(2 * rows + 1) % max(rows, 1))
    shuffled = jax.tree.map(lambda leaf: leaf[order] if np.shape(leaf)[:1] == (rows,) else leaf, x)
    first, second = np.asarray(traced(x, **params)), np.asarray(traced(shuffled, **params))
    return bool(np.allclose(first[order] if first.ndim else first, second, rtol=1e-6, atol=0, equal_nan=True))
