"""The permanent of many small matrices: the sum over all ways to give the rows distinct columns.

The density of sorted components is one. The recursion runs over sets of columns, and subtracts nothing, so it keeps
its digits however the entries differ in size. Matrices have the shape (rows, columns, draws).
"""

from itertools import combinations

import numpy as np

Columns = tuple[int, ...]


def _leading(matrix: np.ndarray) -> dict[Columns, np.ndarray]:
    """For each set of k columns, the permanent of the first k rows."""
    size = len(matrix)
    found: dict[Columns, np.ndarray] = {(): np.ones(matrix.shape[2:])}
    found.update({(column,): matrix[0, column] for column in range(size)})
    for row in range(1, size):
        for used in combinations(range(size), row + 1):
            found[used] = total = found[used[1:]] * matrix[row, used[0]]
            for i in range(1, row + 1):
                total += found[used[:i] + used[i + 1 :]] * matrix[row, used[i]]
    return found


def permanent(matrix: np.ndarray) -> np.ndarray:
    return _leading(matrix)[tuple(range(len(matrix)))]


def minors(matrix: np.ndarray) -> np.ndarray:
    """For each entry, the permanent without its row and its column."""
    size = len(matrix)
    above, below = _leading(matrix), _leading(matrix[::-1])
    found = np.zeros_like(matrix)
    for used, upper in above.items():
        others = tuple(column for column in range(size) if column not in used)
        for i, column in enumerate(others):
            found[len(used), column] += upper * below[others[:i] + others[i + 1 :]]
    return found
