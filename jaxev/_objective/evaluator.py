"""Which of the two routes gives a model's cost."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from jaxev._model.problem import Problem
from jaxev._objective.cost import fixed_log_det
from jaxev._objective.general import general
from jaxev._objective.point import Point
from jaxev._objective.projected import projected
from jaxev._objective.space import Space


def evaluator(problem: Problem, space: Space) -> Callable[[Array], Point]:
    """The model's own cost, by the cheaper of the two routes that applies."""
    model = problem.model
    plain = not any(model.g_blocks) and model.noise.gaussian
    # Only the general route has a determinant that is neither whole nor absent.
    partial = model.has_gaussian if model.drops_flat_log_det else any(model.orthonormal)
    if not (plain and not partial and model.layout.basis.all() and model.has_few_slopes):
        return lambda z: general(problem, space, z)
    constant = fixed_log_det(problem, model.values(space.natural(jnp.ones_like(space.unit))))
    return lambda z: projected(problem, space, z, constant)
