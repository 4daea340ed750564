"""Run a function of one data set over a batch: in chunks of one shape, on every core, compiled once.

A chunk is one `vmap`, small enough to stay in cache. A block is one call, which loops over chunks.
"""

import math
import os
import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from jaxev._runtime.compilation import program
from jaxev._runtime.processes import across_processes

_CPU_LANES, _CPU_POINTS, _CPU_ELEMENTS = 64, 2**14, 2**22
_ACCELERATOR_LANES, _ACCELERATOR_ELEMENTS = 2**17, 2**28
_BLOCK_CHUNKS, _BLOCK_BYTES = 16, 2**22
_BLOCK_SECONDS = 0.03
"""Long enough to hide the cost of a call, and short enough to share out slow data sets and to notice Ctrl-C."""


def chunk_size(total: int, points: int, elements: int, fewest: int = 8) -> int:
    """How many data sets run together, given each one's points and the numbers it holds at once.

    On a CPU this does not depend on the size of the batch, beyond telling one from several, so
    that neither compiled code nor rounding does. Long data sets overflow the cache, but `fewest` of them
    still run together, if memory allows, for the work that they share.
    """
    if jax.default_backend() == "cpu":
        lanes = min(_CPU_LANES, max(_CPU_POINTS // points, fewest), _CPU_ELEMENTS // elements) if total > 1 else 1
    else:
        rounded = 16 ** math.ceil(math.log(total or 1, 16))
        lanes = min(_ACCELERATOR_LANES, _ACCELERATOR_ELEMENTS // elements, rounded)
    return 1 << max(lanes, 1).bit_length() - 1


class Job:
    """`fn(common, member, static)` for each member of a batch. Make and run it in 64-bit mode.

    Making it starts the compiler, and needs only the shapes and types of the arrays. `chunk` members
    share a `vmap`, whose axis is `axis_name`. Unless they are `together`, as members of one sum, the
    batch is spread over all local devices, and over the processes of `jax.distributed`.
    """

    def __init__(
        self,
        fn: Callable[[Any, Any, Any], Any],
        common: Any,
        batched: Any,
        static: Hashable,
        chunk: int = 1,
        axis_name: Hashable = None,
        together: bool = False,
    ):
        (fixed, outer), (lanes, inner) = jax.tree.flatten(common), jax.tree.flatten(batched)
        self.total = lanes[0].shape[0] if lanes else 1
        self.spread = self.total > 1 and not together
        self.devices = tuple(jax.local_devices()) if self.spread else ()
        self.chunk, self.depth = chunk * max(len(self.devices), 1), 1
        if jax.default_backend() == "cpu" and chunk > 1 and not together:
            chunk_bytes = 8 * chunk * sum(math.prod(leaf.shape[1:]) for leaf in lanes)
            self.depth = min(max(_BLOCK_BYTES // max(chunk_bytes, 1), 1), _BLOCK_CHUNKS)
        shapes = (
            tuple((np.shape(leaf), getattr(leaf, "dtype", float)) for leaf in fixed),
            tuple(((self.depth, self.chunk, *leaf.shape[1:]), leaf.dtype) for leaf in lanes),
        )
        self.program = program(fn, static, axis_name, (outer, inner), shapes, self.devices * (len(self.devices) > 1))

    def blank(self) -> Any:
        """A stand-in for the result, with its shapes and types, from which to make the next job."""
        leaves = [np.broadcast_to(np.zeros((), r.dtype), (self.total, *r.shape)) for r in self.program.results]
        return self.program.structure.unflatten(leaves)

    def run(self, common: Any, batched: Any, progress: tqdm | None = None, share: float = 1) -> Any:
        """The results, stacked, in NumPy. Each member advances the progress bar by `share`."""
        fixed = [np.asarray(leaf) if isinstance(leaf, float) else leaf for leaf in jax.tree.leaves(common)]
        lanes = jax.tree.leaves(batched)

        def rows(first: int, last: int) -> np.ndarray:
            return self._rows(fixed, lanes, first, last, progress, share * self.total / max(last - first, 1))

        divided = self.spread and jax.process_count() > 1
        return self.program.unpack(across_processes(rows, self.total, fixed, lanes) if divided else rows(0, self.total))

    def _rows(self, fixed: list, lanes: list, first: int, last: int, progress: tqdm | None, share: float) -> np.ndarray:
        code, chunk, depth = self.program, self.chunk, self.depth
        executable = code.executable
        table = np.empty((last - first, sum(leaf.size for leaf in code.results)))
        chunks = -(-len(table) // chunk)
        workers = min(chunks, -(-_cores() // max(len(self.devices), 1)) if jax.default_backend() == "cpu" else 2)
        if chunks > depth or code.placement:
            fixed = jax.device_put(fixed, code.placement and code.placement[0])
        taken, lock = 0, threading.Lock()

        def work() -> bool:
            nonlocal taken
            with lock:
                timely = max(int(_BLOCK_SECONDS / code.chunk_seconds), 1)
                used = min(timely, depth, -(-chunks // workers), chunks - taken)
                start, taken = taken * chunk, taken + used
            if not used:
                return False
            stop, began = min(start + used * chunk, len(table)), time.perf_counter()
            with jax.enable_x64(True):
                block = [_block(leaf, first + start, first + stop, depth, chunk) for leaf in lanes]
                block = jax.device_put(block, code.placement[1]) if code.placement else block
                results = np.asarray(executable(fixed, block, np.int32(used)))
            table[start:stop] = results.reshape(depth * chunk, table.shape[1])[: stop - start]
            code.chunk_seconds = (time.perf_counter() - began) / used + 1e-9
            if progress is not None:
                with lock:
                    progress.update((stop - start) * share)
            return True

        if chunks:
            _repeat_on_threads(work, workers)
        return table


def map_batch(fn: Callable[[Any, Any, Any], Any], common: Any, batched: Any, static: Hashable, chunk: int = 1) -> Any:
    return Job(fn, common, batched, static, chunk).run(common, batched)


def _block(array: Any, start: int, stop: int, depth: int, chunk: int) -> Any:
    """Rows start to stop. The last chunk is filled with copies of its last member, and unused ones with anything."""
    shape = (depth, chunk, *array.shape[1:])
    if start + depth * chunk <= array.shape[0]:
        return array[start : start + depth * chunk].reshape(shape)
    if isinstance(array, jax.Array) and jax.default_backend() != "cpu":
        return array[np.minimum(np.arange(start, start + depth * chunk), stop - 1)].reshape(shape)
    block = np.zeros((depth * chunk, *array.shape[1:]), array.dtype)
    block[: stop - start] = np.asarray(array)[start:stop] if isinstance(array, jax.Array) else array[start:stop]
    block[stop - start : -(-(stop - start) // chunk) * chunk] = block[stop - start - 1]
    return block.reshape(shape)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _repeat_on_threads(work: Callable[[], bool], workers: int) -> None:
    """Call `work` until it returns False. XLA runs a small program on one core, so each core gets a thread."""
    if workers == 1:
        while work():
            pass
        return
    stopped = threading.Event()

    def repeat() -> None:
        try:
            while not stopped.is_set() and work():
                pass
        finally:
            stopped.set()

    with ThreadPoolExecutor(workers - 1) as pool:
        helpers = [pool.submit(repeat) for _ in range(workers - 1)]
        repeat()
    for helper in helpers:
        helper.result()
