"""How a fit is carried out, beyond what its model says."""

from dataclasses import dataclass

import numpy as np
import optax

from jaxev._model.bound import BoundModel
from jaxev._model.problem import Problem
from jaxev._optimize.pool import Pool


@dataclass(frozen=True)
class Method:
    optimizer: optax.GradientTransformation | None = None
    shared: tuple[str, ...] = ()
    """The parameters common to the lanes of a `vmap` over `lanes.AXIS`."""
    held: tuple[int, ...] = ()
    """The entries that stay at their starts."""
    unpenalised: bool = False
    """Whether the flat columns' determinant is left out in tuning the basis parameters."""


def shared_entries(model: BoundModel, method: Method) -> np.ndarray:
    return model.layout.mask(lambda parameter: parameter.name in method.shared)


def pool_of(problem: Problem, method: Method) -> Pool:
    return Pool(problem.valid if method.shared else None)
