"""One kernel over a batch of problems."""

from collections.abc import Callable
from typing import Any

from jaxev._io.data import Arrays, Data
from jaxev._model.bound import BoundModel
from jaxev._model.problem import Problem
from jaxev._runtime.batches import map_batch
from jaxev._runtime.hardware import chunk_size


def for_each(
    fn: Callable[[Problem, Arrays, Any, Any], Any], data: Data, extra: Any, static: Any, chunk: int = 1
) -> Any:
    """`fn(problem, arrays, extra, static)` for each data set, `chunk` of them at once, in this process alone."""
    return map_batch(_on_problem, (data.binding.model, data.common, extra), data.batched, (fn, static), chunk)


def _on_problem(common: tuple, member: Arrays, static: tuple) -> Any:
    (model, arrays, extra), (fn, own_static) = common, static
    arrays = arrays.merge(member)
    return fn(arrays.problem(model), arrays, extra, own_static)


def lanes(model: BoundModel, rows: int, total: int, fewest: int = 8, *, wide: bool = False) -> int:
    """How many data sets of this model run at once."""
    width = model.size + min(model.slope_count, 4 * model.size + 64) + 1
    elements = (rows + width) * width + model.noise.dense_matrices * rows**2
    return chunk_size(total, rows, elements, fewest, wide=wide)
