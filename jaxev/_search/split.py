"""The way out of a doublet that is fitted as a broad component less a narrow one.

No move of one component leaves that optimum, so both are set side by side about their common centre.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxev._linalg.vectors import inner
from jaxev._model.problem import Problem
from jaxev._search.families import Family

_OPPOSED = -0.7
"""The cosine between two components' curves below which they are cancelling each other."""

_APART = 0.8
"""How far each moves in its first parameter, in radians."""


def can_split(family: Family, problem: Problem) -> bool:
    """A pair can mimic a doublet only if it has some freedom besides its positions."""
    return family.each and 1 < family.slots < problem.model.layout.basis.sum()


def split(family: Family, problem: Problem, natural: Array, theta: Array, slot: Array) -> tuple[Array, Array]:
    """The parameters with the slot and the component that it most opposes set apart, and whether they do cancel."""
    model = problem.model
    entries, columns = family.entries(model.layout), family.columns(model)
    values = model.values(natural)
    curves = jnp.sum((theta[:, None] * jnp.concatenate(problem.columns(values)))[columns], axis=1)
    curves *= jax.lax.rsqrt(jnp.sum(curves**2, axis=1, keepdims=True))
    cosines = jnp.nan_to_num(inner(curves[slot][None], curves)[0])
    partner = jnp.argmin(cosines)
    points = natural[entries]
    centre, axis = (points[slot] + points[partner]) / 2, np.eye(entries.shape[1], dtype=natural.dtype)[0]
    here, slope = jax.jvp(
        lambda point: family.candidate(model, problem.inputs.terms, problem.y, values, slot, point), (centre,), (axis,)
    )
    offset = _APART * axis * jnp.sqrt(jnp.sum(here**2) / jnp.sum(slope**2))
    points = points.at[slot].set(centre - offset).at[partner].set(centre + offset)
    moved = jnp.clip(natural.at[entries].set(points), model.low, model.high)
    return moved, (cosines[partner] < _OPPOSED) & (partner > slot)
