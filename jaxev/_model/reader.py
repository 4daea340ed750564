"""What a model reads of any x, once it has met the fitted one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxev._model.arrays import Encoder, row_count
from jaxev._model.tables import matched, units_of


class Inputs(NamedTuple):
    """What each term, and the noise, reads of x."""

    terms: tuple
    noise: Any


@dataclass(frozen=True)
class Reader:
    """Reads any x with the knots, labels and column names of the fitted one."""

    terms: tuple[Encoder, ...]
    noise: Encoder
    univariate: tuple[str | None, ...]
    """The label of each term that needs exactly one column."""
    columns: tuple | None = None
    """The names in the fitted table."""
    units: Any = None
    """Those of the fitted x, by column."""

    @classmethod
    def of(cls, met: Sequence[tuple[Any, Encoder]], noise: Encoder, columns: tuple | None, units: Any) -> "Reader":
        """From each term that has met x, with its encoder."""
        univariate = tuple(term.label if term.univariate else None for term, _ in met)
        return cls(tuple(encode for _, encode in met), noise, univariate, columns, units)

    def __call__(self, x: Any, batch: tuple[int, ...] = ()) -> Inputs:
        x = matched(x, self.columns)
        for name, unit in units_of(x).items() if self.units else ():
            if self.units.get(name, unit) != unit:
                label = "x" if name is None else f"x[{name!r}]"
                raise ValueError(f"{label} is in {unit}, but the fitted one was in {self.units[name]}: convert it")
        return self.checked(Inputs(tuple(encode(x) for encode in self.terms), self.noise(x)), batch)

    def checked(self, inputs: Inputs, batch: tuple[int, ...]) -> Inputs:
        for leaf in jax.tree.leaves(inputs):
            if leaf.shape[: len(batch)] != batch or (batch and leaf.ndim == len(batch)):
                raise ValueError(
                    f"with batched_x, each array of x must start with y's batch shape {batch} "
                    f"and then have an axis of points, but one has shape {leaf.shape}"
                )
        pairs = zip(inputs.terms, self.univariate, strict=True)
        return inputs._replace(terms=tuple(_one_column(v, name, len(batch)) if name else v for v, name in pairs))


def _one_column(x: Any, label: str, axis: int) -> Any:
    if x.shape[axis + 1 :] not in [(), (1,)]:
        raise ValueError(
            f"term {label} reads one column, but x has shape {x.shape}: choose the column with on=, "
            "or pass batched_x=True if each data set has its own x"
        )
    return x.reshape(x.shape[: axis + 1])


def count_rows(inputs: Inputs, x: Any, axis: int) -> int:
    rows = row_count(inputs, axis)
    if rows is None:
        columns = list(x.values()) if isinstance(x, dict) else [x]
        shape = np.shape(columns[0]) if columns else ()
        rows = shape[axis] if len(shape) > axis else None
    if rows is None:
        raise ValueError("x must have an axis of points")
    return rows
