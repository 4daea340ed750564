"""Compiled functions of one point, evaluated at many points of many data sets; and the loop that serves tasks."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from threading import Event, Lock
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.stages import Lowered

from jaxev._integrate.target import Task
from jaxev._runtime.executables import executable
from jaxev._runtime.hardware import cores

T = TypeVar("T")

_MOST_POINTS, _MOST_CHUNKS = 2048, 128
"""Of one data set in one call. They bound its memory, and the wait for Ctrl-C."""
_ACCELERATOR_DATA_SETS = 64
_SMALL = 2048


class Kernel(NamedTuple):
    """`make(common, member, static)` returns a function from one point of that data set to a vector."""

    make: Callable[[Any, Any, Any], Callable[[Array], Array]]
    static: Hashable
    lanes: int
    """How many points share a `vmap`, over all the data sets of a call."""


class Request(NamedTuple):
    """What a task yields. It is sent the kernel's results, of shape (results, points)."""

    kernel: Kernel
    points: np.ndarray


def side_by_side(total: int) -> int:
    """How many data sets share a call. One fills a core, but an accelerator needs many."""
    return 1 if jax.default_backend() == "cpu" or total == 1 else _ACCELERATOR_DATA_SETS


def run_tasks(
    task: Callable[[int], Task[T]], common: Any, batched: Any, indices: range, progress: Any = None
) -> list[T]:
    """The result of `task(index)` for each of these rows of the batched arrays."""
    width = side_by_side(len(indices))
    blocks = iter([indices[start : start + width] for start in range(0, len(indices), width)])
    results: dict[int, T] = {}
    lock, stopped = Lock(), Event()

    def work(device: Any) -> None:
        try:
            with jax.enable_x64(True), np.errstate(all="ignore"):
                server = _Server(common, width, device)
                while not stopped.is_set() and (block := next(blocks, None)):
                    server.hold(jax.tree.map(lambda leaf, block=block: leaf[block.start : block.stop], batched))
                    results.update(zip(block, serve([task(i) for i in block], server.answer), strict=True))
                    if progress is not None:
                        with lock:
                            progress.update(len(block))
        except BaseException:
            stopped.set()
            raise

    devices = jax.local_devices()
    devices = devices * (-(-cores() // len(devices)) if jax.default_backend() == "cpu" else 2)
    devices = devices[: max(-(-len(indices) // width), 1)]
    with ThreadPoolExecutor(len(devices)) as pool:
        helpers = [pool.submit(work, device) for device in devices[1:]]
        work(devices[0])
    for helper in helpers:
        helper.result()
    return [results[index] for index in indices]


def serve(
    tasks: Sequence[Task[T]], answer: Callable[[Kernel, dict[int, np.ndarray]], dict[int, np.ndarray]]
) -> list[T]:
    """Run tasks to their ends. In each round, those that want the same kernel are answered together."""
    results: dict[int, T] = {}
    answers: dict[int, Any] = dict.fromkeys(range(len(tasks)))
    while answers:
        wanted: dict[Kernel, dict[int, np.ndarray]] = defaultdict(dict)
        for index, sent in answers.items():
            try:
                request = tasks[index].send(sent)
                wanted[request.kernel][index] = request.points
            except StopIteration as end:
                results[index] = end.value
        answers = {index: found for kernel, points in wanted.items() for index, found in answer(kernel, points).items()}
    return [results[index] for index in range(len(tasks))]


class _Server:
    """Answers the requests of one block of data sets after another, on one device."""

    def __init__(self, common: Any, width: int, device: Any):
        self.width, self.device = width, device
        self.programs: dict[Kernel, Callable] = {}
        leaves, self.outer = jax.tree.flatten(common)
        self.common = [self._placed(leaf) for leaf in leaves]

    def _placed(self, leaf: Any) -> Any:
        return np.asarray(leaf) if np.size(leaf) <= _SMALL else jax.device_put(leaf, self.device)

    def hold(self, members: Any) -> None:
        leaves, self.inner = jax.tree.flatten(members)
        rows = [np.asarray(leaf)[np.minimum(np.arange(self.width), len(leaf) - 1)] for leaf in leaves]
        self.members = [self._placed(leaf) for leaf in rows]

    def answer(self, kernel: Kernel, points: dict[int, np.ndarray]) -> dict[int, np.ndarray]:
        size, most = len(next(iter(points.values()))), max(own.shape[1] for own in points.values())
        lanes = min(max(kernel.lanes // self.width, 1), _MOST_POINTS)
        chunks = min(_MOST_POINTS // lanes, _MOST_CHUNKS)
        if kernel not in self.programs:
            shapes = tuple(tuple((a.shape, a.dtype) for a in group) for group in (self.common, self.members))
            key = _lower, kernel, self.outer, self.inner, shapes, (self.width, chunks, lanes, size)
            self.programs[kernel] = executable(key, self.device, lambda: _lower(*key[1:], self.device)).run
        parts = []
        for start in range(0, max(most, 1), chunks * lanes):
            used = -(-min(most - start, chunks * lanes) // lanes)
            table = np.zeros((self.width, chunks * lanes, size))
            for index, own in points.items():
                own = own[:, start : start + chunks * lanes].T
                table[index, : len(own)] = own
                # A real point fills the last chunk, as an absurd one may keep a loop running.
                table[index, len(own) : used * lanes] = own[0] if len(own) else 0
            chunked = table.reshape(self.width, chunks, lanes, size)
            found = np.asarray(self.programs[kernel](self.common, self.members, chunked, np.int32(used)))
            parts.append(found.reshape(self.width, chunks * lanes, -1))
        whole = np.concatenate(parts, axis=1)
        return {index: whole[index, : own.shape[1]].T for index, own in points.items()}


def _lower(kernel: Kernel, outer: Any, inner: Any, shapes: tuple, table: tuple, device: Any) -> tuple[Lowered, None]:
    def one(common: list, member: list, points: Array, used: Array) -> Array:
        on_chunk = jax.jit(jax.vmap(kernel.make(outer.unflatten(common), inner.unflatten(member), kernel.static)))
        blank = jnp.zeros((len(points), *on_chunk.eval_shape(points[0]).shape))
        return lax.fori_loop(0, used, lambda i, found: found.at[i].set(on_chunk(points[i])), blank)

    def run(common: list, members: list, points: Array, used: Array) -> Array:
        if len(points) > 1:
            return jax.vmap(one, (None, 0, 0, None))(common, members, points, used)
        return one(common, [leaf[0] for leaf in members], points[0], used)[None]

    arrays = [[jax.ShapeDtypeStruct(*leaf) for leaf in group] for group in shapes]
    with jax.default_device(device):
        return jax.jit(run).lower(*arrays, jax.ShapeDtypeStruct(table, float), np.int32(0)), None
