"""How a fit ended, and why."""

from enum import IntEnum
from typing import Any

import numpy as np


class Status(IntEnum):
    """The outcome for one data set. `message` says what it means; a result's own `message` gives the cause."""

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
    Status.AT_BOUND: "A parameter ended on a bound, so its error bar is one-sided.",
    Status.DEGENERATE: "The data do not determine the model's coefficients or parameters.",
    Status.NOT_CONVERGED: "The fit did not reach a point at which the cost is stationary.",
    Status.INVALID_DATA: "Too few points are present, or a value at one of them cannot be used.",
}


class Cause(IntEnum):
    """Why a data set has its status, which is the tens digit. Results store these numbers."""

    REGULAR = 0
    EXACT = 10

    LOWER_BOUND = 20
    UPPER_BOUND = 21

    DEPENDENT_COLUMN = 30
    VANISHED_COLUMN = 31
    HUGE_COLUMN = 32
    NO_MODE = 33
    MERGED = 34
    POLE = 35
    NO_EFFECT = 36
    CONFOUNDED = 37
    AMPLITUDE_OVERFLOW = 38
    ERROR_OVERFLOW = 39

    OUT_OF_STEPS = 40
    COLUMN_NOT_FINITE = 41
    COST_NOT_FINITE = 42
    SLOPE_NOT_FINITE = 43
    AT_AN_EDGE = 44
    STALLED = 45
    TOO_MANY_OPTIMA = 46

    TOO_FEW_POINTS = 50
    Y_INFINITE = 51
    X_NOT_FINITE = 52
    YERR_NOT_POSITIVE = 53
    Y_IMPOSSIBLE = 54

    @property
    def status(self) -> Status:
        return Status(self // 10)
