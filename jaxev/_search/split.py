"""The way out of a doublet that is fitted as a broad component less a narrow one.

No move of one component leaves that optimum, so both are set side by side about their common centre.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxev._linalg.small import diagonal, matmul
from jaxev._model.bound import BoundModel
from jaxev._model.problem import Problem
from jaxev._objective.projected import Basin
from jaxev._search.families import Family

_OPPOSED = -0.7
"""The cosine between two components' curves below which they are cancelling each other."""

_APART = 0.8
"""How far each moves in its first parameter, in radians."""


def opponent(family: Family, model: BoundModel, basin: Basin, slot: Array) -> tuple[Array, Array]:
    """The component whose curve the slot's most opposes, and whether the two do cancel. A pair counts once."""
    members = np.eye(model.size, dtype=basin.theta.dtype)[family.columns(model)].sum(axis=1)
    weights = members * basin.theta
    products = matmul(matmul(weights, basin.overlaps), weights.T)
    cosines = jnp.nan_to_num(products[slot] * jax.lax.rsqrt(products[slot, slot] * diagonal(products)))
    partner = jnp.argmin(cosines)
    return partner, (jnp.min(cosines) < _OPPOSED) & (partner > slot)


def split(family: Family, problem: Problem, natural: Array, basin: Basin, slot: Array) -> Array:
    """The parameters with the slot and its opponent set apart."""
    model = problem.model
    entries, values = family.entries(model.layout), model.values(natural)
    partner = opponent(family, model, basin, slot)[0]
    points = natural[entries]
    centre, axis = (points[slot] + points[partner]) / 2, np.eye(entries.shape[1], dtype=natural.dtype)[0]
    here, slope = jax.jvp(
        lambda point: family.candidate(model, problem.inputs.terms, problem.y, values, slot, point), (centre,), (axis,)
    )
    offset = _APART * axis * jnp.sqrt(jnp.sum(here**2) / jnp.sum(slope**2))
    points = points.at[slot].set(centre - offset).at[partner].set(centre + offset)
    return jnp.clip(natural.at[entries].set(points), model.low, model.high)
