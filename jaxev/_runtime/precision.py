"""Float64 whatever JAX's flag says, unless the caller asks for less."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

T = TypeVar("T")

_ADVICE = (
    "jaxev computes in float64, but it is being traced (by jit, grad or vmap) with JAX's 64-bit mode off. "
    'Add `jax.config.update("jax_enable_x64", True)` at the start of the program, or pass dtype=jnp.float32.'
)


@contextmanager
def own_settings() -> Iterator[None]:
    """What jaxev's arithmetic is traced under, whatever the caller has set. A GPU would round float32 products."""
    with (
        jax.default_matmul_precision("highest"),
        jax.numpy_dtype_promotion("standard"),
        jax.numpy_rank_promotion("allow"),
    ):
        yield


@contextmanager
def concretely() -> Iterator[None]:
    """Around work on concrete arrays: in 64-bit mode, and outside any mesh, as jaxev shares out its own batches."""
    outside_mesh = nullcontext() if jax.sharding.get_abstract_mesh().empty else jax.set_mesh(_no_mesh())
    with outside_mesh, jax.enable_x64(True), jax.disable_jit(False), own_settings():
        yield


def _no_mesh() -> jax.sharding.Mesh:
    return jax.sharding.Mesh(np.empty((), object), ())


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def as_dtype(tree: T, dtype: Any) -> T:
    """Every floating-point leaf as an array of the given type. `jit` moves NumPy's faster than `jnp.asarray` does."""

    def cast(leaf: Any) -> Any:
        # A view, since JAX remembers how it traced a NumPy object, and would recall that outside 64-bit mode too.
        array = leaf if isinstance(leaf, jax.Array) else np.asarray(leaf).view()
        return array.astype(dtype, copy=False) if jnp.issubdtype(array.dtype, jnp.floating) else leaf

    return jax.tree.map(cast, tree)


def float_type(dtype: Any) -> np.dtype:
    if dtype is not None and np.dtype(dtype) not in (np.float32, np.float64):
        raise ValueError(f"dtype must be float32 or float64, not {np.dtype(dtype)}")
    return np.dtype(np.float64 if dtype is None else dtype)


def in_precision(compute: Callable[[np.dtype], T], arguments: Any, dtype: Any) -> T:
    """Run a pure function's `compute(dtype)`. Concrete results come back in NumPy, where they keep their precision."""
    dtype = float_type(dtype)
    too_narrow = dtype == np.float64 and jax.dtypes.canonicalize_dtype(dtype) != dtype
    if too_narrow and is_traced(arguments):
        raise TypeError(_ADVICE)
    wide = too_narrow or jax.dtypes.canonicalize_dtype(float) == np.float64
    with jax.enable_x64(wide), own_settings():
        result = compute(dtype)
    if not is_traced(result):
        return jax.tree.map(lambda leaf: np.asarray(leaf)[()], result)
    if too_narrow:
        raise TypeError(_ADVICE)
    return result
