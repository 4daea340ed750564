"""The column of x against which a fit is drawn."""

from typing import Any, NamedTuple

import numpy as np

from jaxev._model.arrays import numeric, only_column
from jaxev._model.binding import Binding
from jaxev._model.tables import Selector, pick
from jaxev._model.term import Model


class Abscissa(NamedTuple):
    on: Selector
    name: str
    values: Any
    """Of shape (N,), or (data sets, N) with `batched_x`."""
    alone: bool
    """Whether the curve depends on nothing else in x."""
    batched: bool = False

    def of(self, chosen: np.ndarray) -> "Abscissa":
        """For the data sets with these flat indices."""
        return self if not self.batched else self._replace(values=self.values[chosen.ravel()])

    def as_x(self, values: np.ndarray) -> Any:
        return values if self.on is None else {self.on: values}


def find_abscissa(model: Model, binding: Binding, x: Any, batch: tuple[int, ...]) -> Abscissa | None:
    """The first single column of numbers that the curve depends on. `batch` is the batch shape of x."""
    readers = [term for term, read in zip(model.terms, binding.inputs.terms, strict=True) if read is not None]
    selectors = [term.on for term in readers if term.group is None]
    grouped = len(selectors) < len(readers)
    if model.noise.has_process:
        selectors.append(model.noise.on)
    for on in selectors or [None] * (not grouped):
        column = None if isinstance(on, list) else only_column(pick(x, on))
        if not (isinstance(column, list | range) or hasattr(column, "dtype")):
            continue
        try:
            values = numeric(column, "x")
        except (TypeError, ValueError):
            continue
        if values.shape in [(*batch, binding.rows), (*batch, binding.rows, 1)]:
            name = on if isinstance(on, str) else getattr(column, "name", None) or ("x" if on is None else f"x[{on}]")
            alone = not grouped and all(other == on for other in selectors)
            if values.shape != (binding.rows,):
                values = values.reshape((-1, binding.rows) if batch else -1)
            return Abscissa(on, str(name), values, alone, bool(batch))
    return None
