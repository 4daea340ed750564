"""How a fit is carried out, beyond what its model says."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from jaxev._model.bound import BoundModel
from jaxev._model.problem import Problem
from jaxev._objective.pool import Pool

if TYPE_CHECKING:
    import optax


@dataclass(frozen=True)
class Method:
    optimizer: "optax.GradientTransformation | None" = None
    shared: tuple[int, ...] = ()
    """The entries that are common to the data sets."""
    held: tuple[int, ...] = ()
    """The entries that stay at their starts."""
    unpenalised: bool = False
    """Whether the flat columns' determinant is left out in tuning the basis parameters."""


def shared_entries(model: BoundModel, method: Method) -> np.ndarray:
    shared = np.zeros(model.layout.size, bool)
    shared[list(method.shared)] = True
    return shared


def pool_of(problem: Problem, method: Method) -> Pool:
    return Pool.of(problem, bool(method.shared))
