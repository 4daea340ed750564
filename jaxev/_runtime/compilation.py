"""`jax.jit` for the pure functions, in a bounded cache, so that the code of models that are gone is freed."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import jax

KEPT = 48


@lru_cache(maxsize=KEPT)
def _jitted(fn: Callable, structure: Any) -> Callable:
    return jax.jit(lambda leaves: fn(*structure.unflatten(leaves)))


def compiled(fn: Callable[..., Any], arguments: tuple) -> Any:
    """`jax.jit(fn)(*arguments)`."""
    leaves, structure = jax.tree.flatten(arguments)
    return _jitted(fn, structure)(leaves)
