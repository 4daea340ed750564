"""The shapes that users' functions return, found without running them."""

from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxev.model.part import Part, Ref


def trace(
    part: Part, call: Any, shapes: dict[str, Any], x: Any, label: str, *, scalar: bool = False
) -> tuple[tuple, tuple]:
    """The shape of `call(part, values, x)`, and whether it reads each array of x. `shapes` are the free values'."""
    values = {ref.name: shapes[ref.name] for ref in part.params.values() if isinstance(ref, Ref)}
    leaves, structure = jax.tree.flatten((part, values, x))
    try:
        shape, read = _traced_shape(call, structure, tuple((np.shape(v), getattr(v, "dtype", float)) for v in leaves))
    except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
        raise TypeError(
            f"{label} cannot be traced by JAX: write it with jax.numpy in place of NumPy, SciPy or math, "
            "and with jnp.where in place of `if`"
        ) from error
    if scalar and shape not in [(), (1,)]:
        raise ValueError(f"{label} must return one number, but returns shape {shape}")
    return shape, read[len(read) - len(jax.tree.leaves(x)) :]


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
