"""`jax.jit` for the pure functions, in a bounded cache, so that the code of models that are gone is freed."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import jax
import numpy as np

from jaxev._runtime.executables import executable
from jaxev._runtime.hardware import devices
from jaxev._runtime.precision import is_traced

KEPT = 48


@lru_cache(maxsize=KEPT)
def _jitted(fn: Callable, structure: Any) -> Any:
    return jax.jit(lambda leaves: fn(*structure.unflatten(leaves)))


def compiled(fn: Callable[..., Any], arguments: tuple, static: Any = ()) -> Any:
    """`jax.jit(fn)(*arguments)`. Outside a trace, its code is kept on disk.

    `static` holds any arrays that are part of the arguments' structure, and may be traced too.
    """
    leaves, structure = jax.tree.flatten(arguments)
    jitted = _jitted(fn, structure)
    if jax.config.jax_disable_jit or any(isinstance(leaf, jax.Array) for leaf in leaves) or is_traced(static):
        return jitted(leaves)
    leaves = list(map(np.asarray, leaves))
    key = fn, structure, tuple((leaf.shape, leaf.dtype) for leaf in leaves)
    return executable(key, devices()[0], lambda: (jitted.lower(leaves), None)).run(leaves)
