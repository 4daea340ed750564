"""The optima that the search meets, from which an integration starts."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxev._model.problem import Problem
from jaxev._objective.job import Job
from jaxev._objective.space import Space
from jaxev._optimize.method import Method
from jaxev._runtime.lanes import Held
from jaxev._search.course import Notes
from jaxev._search.grid import Survey
from jaxev._search.optimum import Optimum, frame, locate, neutral_start, refine, restart
from jaxev._search.search import Found, search

_STEPS = 200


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


def optima_of(job: Job, given: Held[Array], survey: Survey, bins: int) -> Held[Optima]:
    """The job's model must be a simplified one."""
    lanes, model = job.lanes, job.model
    natural = lanes.view(neutral_start, job.outline, given)
    if survey.grids and model.layout.basis.all() and model.noise.gaussian:
        start = frame(job, natural, Method(), placed=False)
        found = search(job, start, survey.grids, pooled=False, fresh=True, bins=bins)
        return lanes.call(_noted, job.outline, start.space, found, None)
    located = locate(job, natural, survey, Method())
    optimum = refine(job, located, Survey((), None), _STEPS, Method())
    if not survey.grids:
        return lanes.call(_only, optimum, bins=bins)
    start, tuned = restart(job, optimum)
    found = search(job.gaussian(tuned), start, survey.grids, pooled=False, fresh=False, bins=bins)
    return lanes.call(_noted, job.outline, start.space, found, optimum)


def _noted(outline: Problem, space: Space, found: Found, tuned: Optimum | None) -> Optima:
    """The search holds the parameters of the noise and the priors, so their curvature is that of the `tuned` fit."""
    notes, basis = found.notes, outline.model.layout.basis
    assert notes is not None
    if tuned is not None:
        curvatures = jnp.where(basis | basis[:, None], notes.curvatures, tuned.descent.point.curvature)
        notes = notes._replace(curvatures=curvatures)
    return _in_natural_values(space, notes, found.placement.merged)


def _only(optimum: Optimum, *, bins: int) -> Optima:
    point = optimum.descent.point
    notes = Notes(point.z[None], point.value[None], point.curvature[None], jnp.zeros((0, bins)))
    return _in_natural_values(optimum.space, notes, optimum.descent.runaway)


def _in_natural_values(space: Space, notes: Notes, merged: Array) -> Optima:
    natural, stretch = jax.vmap(space.natural)(notes.z), jax.vmap(space.stretch)(notes.z)
    return Optima(natural, stretch, notes.values, notes.curvatures, notes.gains, merged)
