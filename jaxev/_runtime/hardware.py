"""Every threshold that follows from the hardware, and the sizes in which a batch is run.

None changes a result by more than rounding. They were set by benchmarks on an x86-64 CPU. Those for
accelerators follow from their memory, and have not been timed.
"""

import os
from functools import cache
from typing import Any, NamedTuple

import jax

from jaxev._runtime.memory import host_memory

PACKED_ELEMENTS = 2048
"""Arrays up to this size are copied into one argument."""

VECTOR_LANES = 32
"""With this many lanes in a chunk, arithmetic on a few parameters runs faster across the lanes than within each."""

UNROLLED = 6
"""The largest order at which a small product or a triangular inverse is written out."""

ELIMINATED = 24
"""The largest order at which elimination across the lanes beats a batched LAPACK call."""

FEW_VECTORS = 10
"""The most vectors for which one fused reduction a pair beats a matrix product."""

STACKED_VECTORS = 13
"""The most vectors for which one elementwise loop over all pairs beats a matrix product, on a CPU."""

SEPARATE_COMPONENTS = 4
"""Up to this many components run one by one, which is faster; more share a `vmap`, which compiles faster."""

BLOCK_ELEMENTS = 2**18
"""How many numbers of a tall problem are taken at once, so that they stay in cache."""

DRAWS_OF_A_CALL = 2048
"""The most points of one data set at which one call evaluates an integrand."""

CACHED_DESIGN = 2**20
"""A fixed design matrix with fewer entries than this is factored faster whole."""

HELD_DESIGN = 2**24
"""A batch shares one factorisation of a fixed design matrix, while that has fewer entries than this."""

RESULT_WEIGHT = 16
"""A block's results are kept this many times smaller than its data may be, so that they stay in cache."""

STRAGGLERS = 0.2
"""The share of a search's descents that may lag, and go on beside the next ones."""

_CPU_CHUNK = 16
"""In a larger one, XLA shares each sum among threads, which the other blocks keep busy."""
_CPU_SMALL_CHUNK, _CPU_SCAN_CHUNK, _CPU_OWN_SCAN_CHUNK = 32, 64, 4
_CPU_POINTS, _CPU_ELEMENTS = 2**14, 2**22
"""The most points, and the most numbers, of a chunk."""
_CPU_CAPACITIES, _CPU_BLOCK_ELEMENTS = (1024, 256, 64, 16, 4), 2**21
"""There are few capacities, so that data sets of many lengths share the kernels that do not read their points."""
_CPU_LARGE_CAPACITY = 4096
"""A block waits for its slowest data set, so a large batch takes fewer and larger ones."""
_CPU_STATE = 2**16
"""The most numbers of a chunk that does not read the points."""
_CPU_SCRATCH = 2**29

_ACCELERATOR_CAPACITY, _ACCELERATOR_ELEMENTS = 2**17, 2**28
_ACCELERATOR_CHUNK = 2**14
"""Enough lanes to fill the device, so that a pass over the last few costs little."""
_ACCELERATOR_SAMPLED = 64
"""How many data sets pool their draws."""
_SCRATCH_SHARE = 0.25


class Plan(NamedTuple):
    """A *block* of data sets goes through an algorithm side by side. A kernel computes a *chunk* of them at once."""

    capacity: int
    """The lanes of a block."""
    chunk: int
    small_chunk: int
    """For kernels that do not read the data's points."""
    scan_chunk: int
    together: bool = False
    """Whether the batch is one block, over which kernels may sum."""

    @classmethod
    def whole(cls, total: int) -> "Plan":
        size = max(total, 1)
        return cls(size, size, size, size, together=True)

    @classmethod
    def of_draws(cls, total: int) -> "Plan":
        """For data sets that each bring many draws. One of them fills a core, but an accelerator needs several."""
        size = 1 if on_cpu() else min(_ACCELERATOR_SAMPLED, _share(total))
        return cls(size, size, size, size)

    @classmethod
    def of(cls, total: int, chunk: int, held: int, state: int = 0, scan_chunk: int = 1) -> "Plan":
        """For data sets that each hold this many numbers of data, and of state between kernels."""
        if not on_cpu():
            room = min(_ACCELERATOR_CAPACITY, _ACCELERATOR_ELEMENTS // (held + state + 1), _share(total))
            capacity = max(_power_of_two(room), chunk, scan_chunk)
            return cls(capacity, chunk, min(capacity, _ACCELERATOR_CHUNK), scan_chunk)
        if total == 1:
            return cls(1, 1, 1, 1)
        sizes = (_CPU_LARGE_CAPACITY,) * (total >= 2 * cores() * _CPU_LARGE_CAPACITY) + _CPU_CAPACITIES
        fitting = (size for size in sizes if size * max(held, state) <= _CPU_BLOCK_ELEMENTS)
        capacity = max(next(fitting, 1), chunk, scan_chunk)
        small_chunk = min(capacity, _CPU_SMALL_CHUNK, _power_of_two(_CPU_STATE // (state + 1)))
        return cls(capacity, chunk, small_chunk, scan_chunk)


def chunk_size(total: int, points: int, elements: int, fewest: int = 8, *, wide: bool = False) -> int:
    """How many data sets run at once, given each one's points and the numbers that it holds meanwhile.

    On a CPU this does not depend on the size of the batch, beyond telling one from several, so that neither compiled
    code nor rounding does. Long data sets overflow the cache, but `fewest` of them still run at once, if memory allows,
    for the work that they share. A `wide` chunk is for kernels that share more, as a scan does its candidates.
    """
    if not on_cpu():
        return _power_of_two(min(_ACCELERATOR_CHUNK, _ACCELERATOR_ELEMENTS // elements, _share(total)))
    most = _CPU_SCAN_CHUNK if wide else _CPU_CHUNK
    return _power_of_two(min(most, max(_CPU_POINTS // points, fewest), _CPU_ELEMENTS // elements)) if total > 1 else 1


def own_scan_chunk(chunk: int) -> int:
    """For data sets that each have candidates of their own, which fill a CPU's cache."""
    return min(chunk, _CPU_OWN_SCAN_CHUNK) if on_cpu() else chunk


def simulated_points() -> int:
    """How many points of simulated data a study holds at once."""
    return 2**23 if on_cpu() else 2**26


def devices() -> list[Any]:
    """The one that `jax.default_device` names, or else all local ones."""
    chosen = jax.config.jax_default_device
    return jax.local_devices(backend=chosen) if chosen is None or isinstance(chosen, str) else [chosen]


def on_cpu() -> bool:
    return devices()[0].platform == "cpu"


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def scratch_budget(device: Any) -> float:
    """The bytes that one call of a kernel may take as working memory."""
    limit = (device.memory_stats() or {}).get("bytes_limit")
    return _SCRATCH_SHARE * limit if limit else min(_CPU_SCRATCH, _SCRATCH_SHARE * host_memory() / cores())


def _share(total: int) -> int:
    """Each device's share of a batch, rounded up to a power of two."""
    return 1 << (max(-(-total // len(devices())), 1) - 1).bit_length()


def _power_of_two(most: int) -> int:
    return 1 << max(most, 1).bit_length() - 1
