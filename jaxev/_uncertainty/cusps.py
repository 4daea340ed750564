"""Error bars for functions with a cusp or an edge, such as |x − c|^½ or max(c − x, 0)^β.

Their slope is infinite where c meets a data point, so beside one Gauss–Newton's curvature is huge, but holds only over
a tiny distance. The slope of a chord across the error bar itself does not have that fault.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxev._linalg.small import diagonal, select
from jaxev._model.problem import Problem
from jaxev._objective.cost import integrate_out
from jaxev._objective.general import gauss_newton
from jaxev._objective.point import Point
from jaxev._objective.space import Space
from jaxev._optimize.newton import solve_free

_REACH = 2.0
"""A chord reaches this many standard errors to each side."""

_FIRST_REACH = 0.1
"""Of the chords, as a share of the optimiser's longest first step."""

_ROUNDS = 8
"""Each halves the distance, in logarithms, between the chords' reach and the errors that they give."""

_WORTHWHILE = 1.5
"""Chords are used only if they raise a variance by this factor."""


def with_chords(problem: Problem, space: Space, point: Point) -> Point:
    """The point with the curvature of its basis parameters from chords, where that widens their errors."""
    basis, z, box = problem.model.layout.basis, point.z, space.box
    values = problem.model.values(space.natural(z))
    whitening = problem.whitening(values)
    system = problem.system(values, whitening)
    marginal = integrate_out(problem, values, system)
    identity = jnp.eye(len(z), dtype=z.dtype)

    def with_reach(reach: Array) -> Point:
        def chords(curve: Callable[[Array], Array], z: Array, chosen: np.ndarray) -> Array:
            above, below = (box.clip(z + side * (identity * reach)[chosen]) for side in (1, -1))
            lengths = jnp.sum(above - below, axis=1, keepdims=True)
            return (jax.vmap(curve)(above) - jax.vmap(curve)(below)) / jnp.where(lengths > 0, lengths, 1)

        block, sensitivity = gauss_newton(problem, space, z, marginal, system, whitening, slopes=chords)
        curvature = (point.curvature * (basis == basis[:, None])).at[np.ix_(basis, basis)].set(block)
        return point._replace(curvature=curvature, details=point.details._replace(sensitivity=sensitivity))

    def variances(point: Point) -> Array:
        return diagonal(solve_free(point.curvature, identity, basis))

    def adjust(_: Array, state: tuple[Array, Point]) -> tuple[Array, Point]:
        found = with_reach(state[0])
        return jnp.sqrt(state[0] * _REACH * jnp.sqrt(variances(found))), found

    found = lax.fori_loop(0, _ROUNDS, adjust, (_FIRST_REACH * box.reach(z), point))[1]
    widened = variances(found)
    return select(jnp.any(widened > _WORTHWHILE * variances(point)) & jnp.all(jnp.isfinite(widened)), found, point)
