"""How a fit ended."""

from enum import IntEnum
from typing import Any

import numpy as np


class Status(IntEnum):
    """The outcome for one data set. `message` gives the likely cause and the next step."""

    OK = 0
    EXACT_FIT = 1
    AT_BOUND = 2
    DEGENERATE = 3
    NOT_CONVERGED = 4
    INVALID_DATA = 5

    def __str__(self) -> str:
        return self.name

    def __format__(self, specification: str) -> str:
        return format(self.name, specification)

    @property
    def ok(self) -> bool:
        return self <= Status.EXACT_FIT

    @property
    def message(self) -> str:
        return _MESSAGES[self]


def count_statuses(statuses: Any) -> dict[Status, int]:
    return dict(zip(Status, np.bincount(np.ravel(statuses).astype(int), minlength=len(Status)).tolist(), strict=True))


_MESSAGES = {
    Status.OK: "The fit reached a regular optimum.",
    Status.EXACT_FIT: "The model matches the data to rounding, so a tuned noise level is rounding too.",
    Status.AT_BOUND: (
        "A parameter ended on a bound, so the optimum probably lies beyond it and its error bar is one-sided. "
        "Widen the bounds, or fix the parameter."
    ),
    Status.DEGENERATE: (
        "The data do not determine the model: columns merged or vanished (a pole of S), or a parameter has no "
        "effect of its own. Use fewer components, bounds that separate them, or a proper prior; and measure x "
        "from an origin near the data."
    ),
    Status.NOT_CONVERGED: (
        "The optimiser ran out of steps, the model is not finite at the start, or the bounds hold more optima "
        "than the search can visit. Raise max_steps, give a start, or narrow the bounds."
    ),
    Status.INVALID_DATA: (
        "Too few points are present, or at a present point y or x is not finite, yerr is not positive, "
        "or y is not a possible count. "
        "Set y to NaN where a point should be left out."
    ),
}
