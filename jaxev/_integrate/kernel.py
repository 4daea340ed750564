"""Compiled functions of one point, evaluated at many points of many data sets; and the loop that serves tasks."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxev._integrate.target import Task
from jaxev._runtime.batches import over_batch
from jaxev._runtime.forms import Packed, Value
from jaxev._runtime.hardware import DRAWS_OF_A_CALL, Plan
from jaxev._runtime.host import HostLanes
from jaxev._runtime.progress import Progress

T = TypeVar("T")

Tables = dict[int, np.ndarray]
"""Points, or a kernel's results at them, for some of the tasks. The points are on the last axis."""

_MOST_CHUNKS = 128
"""Of one call, so that Ctrl-C is noticed when each point takes long."""


class Kernel(NamedTuple):
    make: Callable[[Any, Any], Callable[[Array], Array]]
    """Takes the common arrays and one data set's own, and returns a function from one point to a vector."""
    chunk: int
    """How many points share a `vmap`, over all the data sets of a call."""


class Request(NamedTuple):
    """What a task yields. It is sent the kernel's results, of shape (results, points)."""

    kernel: Kernel
    points: np.ndarray


def run_tasks(
    task: Callable[[int], Task[T]],
    blank: T,
    common: Any,
    batched: Any,
    total: int,
    *,
    progress: Progress | None = None,
    divided: Any = None,
    computed: Any = None,
) -> T:
    """The results of `task(index)` for each data set, stacked. Each has the shapes and types of `blank`.

    `divided` is as for `over_batch`. The kernels' `member` is a data set's row of `batched` and of `computed`. The
    second may differ between hosts in its last digits, so it is not compared.
    """
    leaves, structure = jax.tree.flatten(blank)
    form = Packed.of(structure, tuple((np.shape(leaf), np.asarray(leaf).dtype) for leaf in leaves), True)
    on_device: dict[Any, Any] = {}

    def algorithm(lanes: HostLanes, block: tuple[np.ndarray, Any]) -> Value:
        indices, members = block
        table = np.zeros((lanes.plan.capacity, form.ends[-1]))
        if len(indices):
            if lanes.device not in on_device:
                on_device[lanes.device] = lanes.common(common)
            own = lanes.members((members, None if computed is None else computed[indices]))
            answer = partial(_answer, lanes, (on_device[lanes.device], own))
            # Weights underflow and densities vanish as a matter of course. Statuses report what matters of that.
            with np.errstate(all="ignore"):
                results = serve([task(index) for index in indices.tolist()], answer)
            for row, result in zip(table, results, strict=False):
                np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(result)], out=row)
        return Value(form, (table if len(table) > 1 else table[0],))

    return over_batch(algorithm, (np.arange(total), batched), Plan.of_draws(total), progress=progress, divided=divided)


def serve(tasks: Sequence[Task[T]], answer: Callable[[Kernel, Tables], Tables]) -> list[T]:
    """Run tasks to their ends. In each round, those that want the same kernel are answered together."""
    results: dict[int, T] = {}
    answers: dict[int, Any] = dict.fromkeys(range(len(tasks)))
    while answers:
        wanted: dict[Kernel, Tables] = defaultdict(dict)
        for index, sent in answers.items():
            try:
                request = tasks[index].send(sent)
                wanted[request.kernel][index] = request.points
            except StopIteration as end:
                results[index] = end.value
        answers = {index: found for kernel, points in wanted.items() for index, found in answer(kernel, points).items()}
    return [results[index] for index in range(len(tasks))]


def _answer(lanes: HostLanes, data: tuple, kernel: Kernel, points: Tables) -> Tables:
    """Each call takes a table of one shape, and computes only the data sets and the chunks of it that are in use."""
    size, most = len(next(iter(points.values()))), max(own.shape[1] for own in points.values())
    chunk = min(max(kernel.chunk // lanes.plan.chunk, 1), DRAWS_OF_A_CALL)
    room = min(DRAWS_OF_A_CALL, _MOST_CHUNKS * chunk)
    asking = np.array([index in points for index in range(lanes.plan.capacity)])
    parts = []
    for start in range(0, max(most, 1), room):
        used = -(-min(most - start, room) // chunk)
        table = np.zeros((lanes.count, room, size))
        for index, own in points.items():
            some = own[:, start : start + room].T
            table[index, : len(some)] = some
            # A real point fills the last chunk, as an absurd one may keep a loop running.
            table[index, len(some) : used * chunk] = own[:, 0] if own.size else 0
        held = lanes.for_one_call(table.reshape(lanes.count, -1, chunk, size))
        parts.append(lanes.read(lanes.call(_integrand, *data, held, np.int32(used), where=asking, make=kernel.make)))
    whole = np.concatenate(parts, axis=1)
    return {index: whole[index, : own.shape[1]].T for index, own in points.items()}


def _integrand(common: Any, member: Any, chunks: Array, used: Array, *, make: Callable) -> Array:
    on_chunk = jax.jit(jax.vmap(make(common, member)))
    blank = jnp.zeros((len(chunks), *on_chunk.eval_shape(chunks[0]).shape))
    found = lax.fori_loop(0, used, lambda i, found: found.at[i].set(on_chunk(chunks[i])), blank)
    return found.reshape(-1, found.shape[-1])
