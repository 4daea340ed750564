"""The call of XLA's compiler."""

from contextvars import ContextVar
from functools import cache
from typing import Any, NamedTuple

import jax
from jax.stages import Compiled, Lowered

_CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_backend_optimization_level": 1,
    "xla_llvm_disable_expensive_passes": True,
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}
"""The kernels are plain loops, which LLVM's higher levels make slower to compile and no faster to run. They are also
too short to gain from running side by side."""

_LOOKED_UP, _FOUND = "/jax/compilation_cache/compile_requests_use_cache", "/jax/compilation_cache/cache_hits"
"""The events that JAX reports of its own cache on disk."""

_events: ContextVar[set[str]] = ContextVar("events")


class Built(NamedTuple):
    compiled: Compiled
    fresh: bool
    """Whether it surely did not come from JAX's own cache. Code that was loaded is saved again without its kernels."""


def build(lowered: Lowered, device: jax.Device) -> Built:
    _listen()
    events: set[str] = set()
    _events.set(events)
    compiled = _with_known_options(lowered, _CPU_OPTIONS if device.platform == "cpu" else {})
    # Without a look-up, JAX had the code in memory, from either source.
    known = _LOOKED_UP in events or not jax.config.values["jax_compilation_cache_dir"]
    return Built(compiled, known and _FOUND not in events)


@cache
def _listen() -> None:
    jax.monitoring.register_event_listener(lambda event, **_: _events.get(set()).add(event))


def _with_known_options(lowered: Lowered, options: dict[str, Any]) -> Compiled:
    """XLA's options come and go. One that it refuses is left out; and all are, if it does not say which."""
    try:
        return lowered.compile(options or None)
    except jax.errors.JaxRuntimeError as error:
        if not options:
            raise
        others = {name: value for name, value in options.items() if name not in str(error)}
    return _with_known_options(lowered, others if len(others) < len(options) else {})
