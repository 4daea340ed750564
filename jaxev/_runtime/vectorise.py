"""A `vmap` that keeps the lanes on the last axis of every value.

`jax.vmap` moves them to the front. XLA's innermost loop then runs over a data set's few parameters, one number at a
time. With the lanes last it runs in vector registers.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal

_ALIGNED = {"concatenate", "select_n", "add", "sub", "mul", "div", "max", "min", "and", "or"}
_ALIGNED |= {"lt", "le", "gt", "ge", "eq", "ne"}
"""Operations that can take the lanes as one more axis of every operand, with no transposition."""


def with_lanes_last(fn: Callable[..., list[Array]], per_lane: Sequence[bool], size: int) -> Callable[..., list[Array]]:
    """`jax.vmap(fn)` over the leading axis of the arguments that are `per_lane`."""

    def mapped(*arrays: Array) -> list[Array]:
        pairs = list(zip(arrays, per_lane, strict=True))
        program = jax.make_jaxpr(fn)(*(jax.ShapeDtypeStruct(a.shape[own:], a.dtype) for a, own in pairs))
        arguments = [(lax.optimization_barrier(jnp.moveaxis(a, 0, -1)) if own else a, own) for a, own in pairs]
        return [
            jnp.moveaxis(result, -1, 0) if own else jnp.broadcast_to(result, (size, *jnp.shape(result)))
            for result, own in _run(program, arguments)
        ]

    return mapped


def _run(program: ClosedJaxpr, arguments: list[tuple[Any, bool]]) -> list[tuple[Any, bool]]:
    """Each value comes with whether it has the lanes' axis."""
    jaxpr = program.jaxpr
    values = {variable: (constant, False) for variable, constant in zip(jaxpr.constvars, program.consts, strict=True)}
    values |= zip(jaxpr.invars, arguments, strict=True)

    def read(variables: Sequence) -> list[tuple[Any, bool]]:
        return [(v.val, False) if isinstance(v, Literal) else values[v] for v in variables]

    for equation in jaxpr.eqns:
        values |= zip(equation.outvars, _apply(equation, read(equation.invars)), strict=True)
    return read(jaxpr.outvars)


def _apply(equation: JaxprEqn, operands: list[tuple[Any, bool]]) -> list[tuple[Any, bool]]:
    primitive = equation.primitive
    if primitive.name == "jit":
        return _run(equation.params["jaxpr"], operands)

    def bind(*arrays: Array) -> list[Array]:
        results = primitive.bind(*arrays, **primitive.get_bind_params(equation.params))
        return results if primitive.multiple_results else [results]

    arrays, axes = [array for array, _ in operands], [-1 if own else None for _, own in operands]
    if -1 not in axes:
        return [(result, False) for result in bind(*arrays)]
    if primitive.name not in _ALIGNED:
        return [(result, True) for result in jax.vmap(bind, axes, -1)(*arrays)]
    size = arrays[axes.index(-1)].shape[-1]
    shape = equation.outvars[0].aval.shape  # type: ignore[attr-defined]

    def with_lanes(array: Array, own: bool) -> Array:
        array = array if own else jnp.expand_dims(array, -1)
        return jnp.broadcast_to(array, (*(array.shape[:-1] if primitive.name == "concatenate" else shape), size))

    return [(result, True) for result in bind(*(with_lanes(*operand) for operand in operands))]
