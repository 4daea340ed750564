"""Run a function of one data set over a batch: in chunks of one shape, on every core, compiled once."""

import math
import os
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from tqdm import tqdm

_CPU_OPTIONS = {"xla_cpu_prefer_vector_width": 512}
_CPU_LANES, _CPU_POINTS, _CPU_ELEMENTS = 64, 2**14, 2**22
_ACCELERATOR_LANES, _ACCELERATOR_ELEMENTS = 2**17, 2**28


def chunk_size(total: int, points: int, elements: int) -> int:
    """How many data sets run together, given each one's points and the numbers it holds at once.

    On a CPU this does not depend on the size of the batch, beyond telling one from several, so
    that neither compiled code nor rounding does.
    """
    if jax.default_backend() == "cpu":
        lanes = min(_CPU_LANES, max(_CPU_POINTS // points, 8), _CPU_ELEMENTS // elements) if total > 1 else 1
    else:
        lanes = min(_ACCELERATOR_LANES, _ACCELERATOR_ELEMENTS // elements, 16 ** math.ceil(math.log(total or 1, 16)))
    return 1 << max(lanes, 1).bit_length() - 1


@dataclass(frozen=True)
class _Program:
    """Compiled code with one packed result, because each further array costs a transfer."""

    run: Any
    structure: Any
    results: list

    def unpack(self, table: np.ndarray) -> Any:
        ends = np.cumsum([leaf.size for leaf in self.results])
        leaves = [
            table[:, end - leaf.size : end].reshape(len(table), *leaf.shape).astype(leaf.dtype, copy=False)
            for end, leaf in zip(ends, self.results, strict=True)
        ]
        return self.structure.unflatten(leaves)


@lru_cache(maxsize=48)
def _compile(
    fn: Callable, static: Hashable, axis_name: Hashable, structure: Any, common: tuple, lanes: tuple
) -> _Program:
    """The cache is bounded, so that compiled code for models that are gone is freed."""
    found: list = []

    def packed(common: list, lane: list) -> jax.Array:
        leaves, result = jax.tree.flatten(fn(*structure.unflatten(common + lane), static))
        found[:] = result, [jax.ShapeDtypeStruct(jnp.shape(leaf), jnp.result_type(leaf)) for leaf in leaves]
        return jnp.concatenate([jnp.ravel(leaf) for leaf in leaves])

    def run(common: list, lanes: list) -> jax.Array:
        if not lanes or (len(lanes[0]) == 1 and axis_name is None):
            return packed(common, [leaf[0] for leaf in lanes])[None]
        return jax.vmap(packed, (None, 0), axis_name=axis_name)(common, lanes)

    options = _CPU_OPTIONS if jax.default_backend() == "cpu" else None
    shapes = ([jax.ShapeDtypeStruct(*leaf) for leaf in group] for group in (common, lanes))
    return _Program(jax.jit(run).lower(*shapes).compile(options), *found)


@lru_cache(maxsize=48)
def _jitted(fn: Callable, structure: Any) -> Callable:
    return jax.jit(lambda leaves: fn(*structure.unflatten(leaves)))


def compiled(fn: Callable[..., Any], arguments: tuple) -> Any:
    """`jax.jit(fn)(*arguments)`, with a bounded cache."""
    leaves, structure = jax.tree.flatten(arguments)
    return _jitted(fn, structure)(leaves)


def map_batch(
    fn: Callable[[Any, Any, Any], Any],
    common: Any,
    batched: Any,
    static: Hashable,
    *,
    chunk: int = 1,
    axis_name: Hashable = None,
    progress: tqdm | None = None,
) -> Any:
    """`fn(common, member, static)` for each member of the batch, stacked, in NumPy. Call it in 64-bit mode."""
    leaves, structure = jax.tree.flatten((common, batched))
    split = len(jax.tree.leaves(common))
    fixed, lanes = (
        [np.asarray(leaf) if np.isscalar(leaf) else leaf for leaf in leaves[:split]],
        leaves[split:],
    )
    program = _compile(
        fn, static, axis_name, structure,
        tuple((leaf.shape, leaf.dtype) for leaf in fixed),
        tuple(((chunk, *leaf.shape[1:]), leaf.dtype) for leaf in lanes),
    )  # fmt: skip
    total = len(lanes[0]) if lanes else 1
    table = np.empty((total, sum(leaf.size for leaf in program.results)))
    if total > chunk:
        fixed = jax.device_put(fixed)

    def work(start: int) -> int:
        stop = min(start + chunk, total)
        # The last chunk is filled with copies of its last member.
        rows = slice(start, stop) if stop - start == chunk else np.minimum(np.arange(start, start + chunk), stop - 1)
        with jax.enable_x64(True):
            table[start:stop] = np.asarray(program.run(fixed, [leaf[rows] for leaf in lanes]))[: stop - start]
        return stop - start

    for done in _in_parallel(work, range(0, total, chunk)):
        if progress is not None:
            progress.update(done)
    return program.unpack(table)


def _in_parallel(work: Callable[[int], int], starts: range) -> Iterator[int]:
    """XLA runs a small program on one core, so each core gets a thread. Few chunks are queued, so Ctrl-C is prompt."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    workers = min(len(starts), cores if jax.default_backend() == "cpu" else 2)
    if workers < 2:
        yield from map(work, starts)
        return
    pool = ThreadPoolExecutor(workers)
    try:
        pending: deque = deque()
        for start in starts:
            pending.append(pool.submit(work, start))
            if len(pending) >= 64 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def progress_bar(total: int, unit: str) -> tqdm:
    """A bar that appears only on a terminal, and only once a run has taken a while."""
    return tqdm(total=total, unit=f" {unit}", delay=3, leave=False, disable=None if total > 1 else True)
