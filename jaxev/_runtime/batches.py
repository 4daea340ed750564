"""Run an algorithm over a batch: a block of data sets at a time, on every core, device and process."""

import math
from collections import deque
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from threading import Event, Lock
from typing import Any

import jax
import numpy as np

from jaxev._runtime.forms import Packed
from jaxev._runtime.hardware import RESULT_WEIGHT, Plan, cores, devices, on_cpu
from jaxev._runtime.host import HostLanes, Rehearsal, StoppedError
from jaxev._runtime.precision import concretely
from jaxev._runtime.processes import across_processes
from jaxev._runtime.progress import Progress

Algorithm = Callable[[HostLanes, Any], Any]
"""Takes the lanes of a block and its rows of the batched arrays, and returns a kernel's result."""

_THREADS_OF_AN_ACCELERATOR = 2
"""One block moves to or from the device while the other is computed."""


def over_batch(
    algorithm: Algorithm,
    batched: Any,
    plan: Plan,
    *,
    progress: Progress | None = None,
    divided: Any = None,
    rehearsed: bool = False,
) -> Any:
    """The algorithm's results for each row of the batched arrays, stacked, in NumPy.

    With `divided`, the processes of `jax.distributed` share the work. It holds the caller's arrays that are common to
    the batch, which must be the same in every process. An algorithm that looks at no numbers but its flags can be
    `rehearsed`, so that its kernels compile side by side.
    """
    leaves = jax.tree.leaves(batched)
    total = leaves[0].shape[0] if leaves else 1
    forms: list[Packed] = []

    def table_of(first: int, last: int) -> np.ndarray:
        tables, lock = {}, Lock()

        def run_block(rows: slice, device: Any, stopped: Event | None) -> None:
            members, count = jax.tree.map(lambda leaf: _rows_of(leaf, rows), batched), rows.stop - rows.start
            lanes = HostLanes(plan, count, device, stopped)
            if rehearsed:
                lanes.before_waiting = [lambda: algorithm(Rehearsal(plan, count, device, stopped), members)]
            with concretely():
                result = algorithm(lanes, members)
            table = lanes.table(result)[: lanes.count]
            with lock:
                tables[rows.start], forms[:] = table, [result.form]
                if progress is not None:
                    progress.update(lanes.count * total / max(last - first, 1))

        workers = _workers(plan, total)
        _share_out(run_block, _blocks(first, last, plan, len(workers)), workers)
        return np.concatenate([tables[start] for start in sorted(tables)])

    if divided is not None and total > 1 and not plan.together and jax.process_count() > 1:
        table = across_processes(table_of, total, jax.tree.leaves(divided), leaves)
    else:
        table = table_of(0, total)
    return forms[0].unpack(table)


def map_batch(
    fn: Callable[[Any, Any, Any], Any],
    common: Any,
    batched: Any,
    static: Hashable,
    chunk: int = 1,
    *,
    divided: bool = False,
    returned: int = 0,
) -> Any:
    """The one kernel `fn(common, member, static)` for each member of a batch, `chunk` of them in a `vmap`.

    If it is `divided` among processes, all of them must make the call. `returned` is about how many numbers a
    member's result has, if they are many: a block's results are allocated whole, however few lanes are in use.
    """
    leaves = jax.tree.leaves(batched)
    total, held = leaves[0].shape[0] if leaves else 1, numbers_of_each(batched)
    plan = Plan(1, 1, 1, 1) if chunk == 1 else Plan.of(max(total, 2), chunk, max(held, RESULT_WEIGHT * returned))

    def algorithm(lanes: HostLanes, members: Any) -> Any:
        return lanes.call(_as_one_value, lanes.common(common), lanes.members(members), fn=fn, static=static)

    return over_batch(algorithm, batched, plan, divided=common if divided else None)[0]


def numbers_of_each(batched: Any) -> int:
    return sum(math.prod(leaf.shape[1:]) for leaf in jax.tree.leaves(batched))


def _as_one_value(common: Any, member: Any, *, fn: Callable, static: Hashable) -> list:
    return [fn(common, member, static)]


def _rows_of(array: Any, rows: slice) -> Any:
    """Slicing a JAX array compiles, and on a CPU NumPy can read it in place."""
    return np.asarray(array)[rows] if isinstance(array, jax.Array) and on_cpu() else array[rows]


def _workers(plan: Plan, total: int) -> list:
    """The device of each thread. XLA runs a small program on one core, so each core gets a thread."""
    local = devices()
    if total <= 1 or plan.together:
        return local[:1]
    return local * (-(-cores() // len(local)) if on_cpu() else _THREADS_OF_AN_ACCELERATOR)


def _blocks(first: int, last: int, plan: Plan, workers: int) -> list[slice]:
    """Equal blocks, as many for each core or accelerator. An empty batch has one too, to tell the results' shapes."""
    sharers = workers if on_cpu() else len(devices())
    rounds = math.ceil((last - first) / (plan.capacity * sharers))
    size = plan.capacity if plan.together else math.ceil((last - first) / max(rounds * sharers, 1))
    size = max(size, min(plan.chunk, plan.small_chunk) // 4 if on_cpu() else 1, 1)
    return [slice(start, min(start + size, last)) for start in range(first, max(last, first + 1), size)]


def _share_out(run_block: Callable[[slice, Any, Event | None], None], blocks: list[slice], workers: list) -> None:
    """Each thread takes a block, and then the next that is left. A failure or Ctrl-C in one stops all."""
    workers = workers[: len(blocks)]
    if len(workers) == 1:
        for block in blocks:
            run_block(block, workers[0], None)
        return
    waiting, stopped = deque([*blocks[len(workers) :], *[None] * len(workers)]), Event()

    def work(device: Any, block: slice | None) -> None:
        try:
            while block is not None:
                run_block(block, device, stopped)
                block = waiting.popleft()
        except StoppedError:
            pass
        except BaseException:
            stopped.set()
            raise

    with ThreadPoolExecutor(len(workers) - 1) as pool:
        helpers = [pool.submit(work, *task) for task in zip(workers[1:], blocks[1:], strict=False)]
        try:
            work(workers[0], blocks[0])
            for helper in helpers:
                helper.result()
        finally:
            stopped.set()
