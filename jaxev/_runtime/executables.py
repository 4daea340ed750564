"""Compiled code, kept under a key that says what it computes."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from threading import RLock
from typing import Any, NamedTuple

import jax
from jax.stages import Lowered

_CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_backend_optimization_level": 1,
    "xla_llvm_disable_expensive_passes": True,
}
"""The kernels are plain loops, which LLVM's higher levels make slower to compile and no faster to run."""

KEPT = 256
"""How many executables stay in memory, so that the code of models that are gone is freed."""


class Executable(NamedTuple):
    run: Callable
    description: Any
    """Of its results: pytree structures, shapes and types."""
    scratch_bytes: int
    """The memory that one call takes beyond its arguments and results."""


_kept: OrderedDict[Hashable, Executable] = OrderedDict()
_lock = RLock()


def executable(key: Hashable, device: jax.Device, lower: Callable[[], tuple[Lowered, Any]]) -> Executable:
    """The code for this key. `lower` traces it and describes its results, and is called only if there is none yet."""
    with _lock:
        if (key, device) not in _kept:
            _kept[key, device] = _compile(device, *lower())
            while len(_kept) > KEPT:
                _kept.popitem(last=False)
        _kept.move_to_end((key, device))
        return _kept[key, device]


def _compile(device: jax.Device, lowered: Lowered, description: Any) -> Executable:
    compiled = lowered.compile(_CPU_OPTIONS if device.platform == "cpu" else None)
    memory = compiled.memory_analysis()
    return Executable(compiled, description, memory.temp_size_in_bytes if memory else 0)
