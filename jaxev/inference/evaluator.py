"""Which of the two routes gives a model's cost."""

from collections.abc import Callable

from jax import Array

from jaxev.inference.general import general
from jaxev.inference.point import Point
from jaxev.inference.projected import projected
from jaxev.inference.space import Space
from jaxev.model.problem import Problem
from jaxev.noise import Counts


def evaluator(problem: Problem, space: Space) -> Callable[[Array], Point]:
    """The model's own cost, by the cheaper of the two routes that applies."""
    model = problem.model
    plain = (
        not any(model.g_blocks) and not isinstance(model.noise, Counts) and not (model.profile and model.has_gaussian)
    )
    if plain and model.layout.basis.all() and model.has_few_slopes:
        return lambda z: projected(problem, space, z, penalised=not model.profile)
    return lambda z: general(problem, space, z)
