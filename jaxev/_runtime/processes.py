"""Divide a batch among the processes of `jax.distributed`, each of which makes the same call."""

import zlib
from collections.abc import Callable

import jax
import numpy as np

_SAMPLED = 16


def across_processes(rows: Callable[[int, int], np.ndarray], total: int, fixed: list, lanes: list) -> np.ndarray:
    """Each process computes its share of the table, and all get the whole."""
    from jax.experimental.multihost_utils import process_allgather

    samples = [leaf[i : i + 1] for leaf in lanes for i in np.linspace(0, total - 1, _SAMPLED, dtype=int).tolist()]
    mark = total
    for array in (*fixed, *samples):
        mark = zlib.crc32(np.asarray(array, np.float64).tobytes(), mark)
    if len(np.unique(process_allgather(np.uint32(mark)))) > 1:
        raise ValueError("under jax.distributed, every process must make the same call with the same data")
    size = -(-total // jax.process_count())
    first = min(jax.process_index() * size, total)
    own = rows(first, min(first + size, total))
    return np.array(process_allgather(np.pad(own, ((0, size - len(own)), (0, 0))), tiled=True)[:total])
