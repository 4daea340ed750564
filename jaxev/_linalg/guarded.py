"""Elementwise operations whose derivatives stay finite.

The chain rule multiplies an infinite slope by zero in (0/τ)^β, in a norm at zero, and in 1/(1 + exp(800)), and gives
NaN although each is locally constant. Here an infinite slope counts as zero, which is the limit in all such cases.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

Elementwise = Callable[..., Array]
Slope = Callable[..., Array]
"""`slope(index, *operands)`: the partial derivative in one operand."""

_HEADROOM = 0.9
"""A slope above this power of the largest float counts as infinite, since the next product could overflow."""


def guarded(operation: Elementwise, slope: Slope | None = None) -> Elementwise:
    """The same values, with finite derivatives of every order, in forward and reverse mode."""
    slope = slope or partial(_slope, operation)

    def finite_slope(index: int, *operands: Array) -> Array:
        value = slope(index, *operands)
        return jnp.where(jnp.abs(value) < float(jnp.finfo(value.dtype).max) ** _HEADROOM, value, 0)

    def chain_rule(operands: tuple, tangents: tuple) -> tuple[Array, Array]:
        value = result(*operands)
        moving = [index for index, tangent in enumerate(tangents) if not isinstance(tangent, SymbolicZero)]
        parts = [guarded(partial(finite_slope, index))(*operands) * tangents[index] for index in moving]
        return value, sum(parts[1:], parts[0]) if parts else jnp.zeros_like(value)

    result = jax.custom_jvp(lambda *operands: operation(*operands))
    result.defjvp(chain_rule, symbolic_zeros=True)
    return result


def quotient_slope(index: int, numerator: Array, denominator: Array) -> Array:
    """Without the denominator's square, which overflows in exp(u)/(1 + exp(u)) long before the quotient does."""
    quotient = numerator / denominator
    return -quotient / denominator if index else jnp.broadcast_to(1 / denominator, quotient.shape)


def _slope(operation: Elementwise, index: int, *operands: Array) -> Array:
    def along(operand: Array) -> Array:
        return operation(*operands[:index], operand, *operands[index + 1 :])

    return jax.jvp(along, (operands[index],), (jnp.ones_like(operands[index]),))[1]
