"""Sums over trials that are exact, so that they do not depend on how the trials were split."""

from fractions import Fraction
from typing import NamedTuple

import numpy as np

_LOWEST_EXPONENT = -1075
_HALF = 27


def exact_sums(values: np.ndarray) -> np.ndarray:
    """The sum of each column, as a `Fraction`. It is exact for up to 2**26 rows."""
    sums = np.empty(values.shape[1], object)
    for j, column in enumerate(values.T):
        mantissas, exponents = np.frexp(column)
        high, low = np.divmod(np.ldexp(mantissas, _HALF), 1)
        total = 0
        for part, shift in ((high, _HALF), (np.ldexp(low, _HALF), 0)):
            bins = np.bincount(exponents - _LOWEST_EXPONENT, part)
            total += sum(int(bins[i]) << (int(i) + shift) for i in np.flatnonzero(bins))
        sums[j] = Fraction(total, 1 << (2 * _HALF - _LOWEST_EXPONENT))
    return sums


class Tally(NamedTuple):
    """For each entry of a parameter: the number of finite estimates, the sums of powers of their errors, and hits."""

    trials: np.ndarray
    first: np.ndarray
    second: np.ndarray
    fourth: np.ndarray
    covered: np.ndarray

    @classmethod
    def of(cls, errors: np.ndarray, covered: np.ndarray) -> "Tally":
        finite = np.isfinite(errors)
        errors = np.clip(np.where(finite, errors, 0), -1e70, 1e70)
        squares = errors * errors
        first, second, fourth = (exact_sums(power) for power in (errors, squares, squares * squares))
        return cls(finite.sum(axis=0), first, second, fourth, (covered & finite).sum(axis=0))

    def merge(self, other: "Tally") -> "Tally":
        return Tally(*(a + b for a, b in zip(self, other, strict=True)))

    def mean(self, sums: np.ndarray, sums_of_squares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean of a quantity over the trials, and its Monte Carlo error."""
        mean, error = np.full(len(sums), np.nan), np.full(len(sums), np.nan)
        for j, (total, squares, n) in enumerate(
            zip(sums.tolist(), sums_of_squares.tolist(), self.trials.tolist(), strict=True)
        ):
            if n:
                mean[j] = Fraction(total) / n
            if n > 1:
                error[j] = max(float((squares - Fraction(total) ** 2 / n) / (n * (n - 1))), 0) ** 0.5
        return mean, error
