"""The optima that the search meets, from which an integration starts."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxev._model.problem import Problem
from jaxev._optimize.method import Method
from jaxev._optimize.pool import Pool
from jaxev._search.grid import Grid
from jaxev._search.optimum import frame, locate, refine
from jaxev._search.search import Notes, search, unplaced
from jaxev._search.starts import neutral


class Optima(NamedTuple):
    """K optima of P parameters, the best first. They may repeat, and their components need not be sorted.

    They are those of the simplified model, which has no poles, and is close enough to guide a proposal.
    """

    natural: Any
    """(K, P): the flat parameter vectors."""
    stretch: Any
    """(K, P): the derivative of each natural value in its coordinate z."""
    costs: Any
    """(K,). One that is not finite, or is far above the best, marks a row that is not in use."""
    curvatures: Any
    """(K, P, P): of the cost, in z."""
    gains: Any
    """(slots, bins): for each slot of each family in turn, how far its scan lowers the cost in each bin of the first
    dimension of the grid's unit cube, up to a constant. The slots are numbered as in the best optimum."""
    merged: Any
    """Whether columns merged or ran away on the way to the best."""


def optima_of(problem: Problem, given: Array, grids: tuple[Grid, ...], bins: int) -> Optima:
    model, start = problem.model, neutral(problem.model, given)
    simple, basis = problem._replace(model=model.simplified()), model.layout.basis
    if grids and basis.all() and model.noise.gaussian:
        space, z = frame(simple, start, ~unplaced(simple), Method())
        (*_, merged), notes, _ = search(simple, space, z, grids, Pool(), fresh=True, bins=bins)
    else:
        located = locate(simple, start, grids, Method())[0]
        descent, space = refine(simple.compress(simple.model.values(located)), located, (), 200, Method())
        point, merged = descent.point, descent.runaway
        notes = Notes(point.z[None], point.value[None], point.curvature[None], jnp.zeros((0, bins)))
        if grids:
            gaussian = simple.gaussian(simple.model.values(space.natural(point.z)))
            (*_, merged), notes, _ = search(gaussian, space, point.z, grids, Pool(), fresh=False, bins=bins)
            notes = notes._replace(curvatures=jnp.where(basis | basis[:, None], notes.curvatures, point.curvature))
    natural, stretch = jax.vmap(space.natural)(notes.z), jax.vmap(space.stretch)(notes.z)
    return Optima(natural, stretch, notes.values, notes.curvatures, notes.gains, merged)
