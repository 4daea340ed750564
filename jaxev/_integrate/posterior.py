"""One data set's posterior as a target for the samplers: which draws go to which kernel, and what comes of them."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.random import Generator

from jaxev._integrate.axes import Axes
from jaxev._integrate.causes import fits_exactly, inspect, may_be_irregular
from jaxev._integrate.gram import gram_cost, has_gram_cost
from jaxev._integrate.integrand import evaluate
from jaxev._integrate.kernel import Kernel, Request
from jaxev._integrate.poles import COLLAPSE
from jaxev._integrate.target import Task, Values
from jaxev._io.data import Arrays
from jaxev._model.bound import BoundModel
from jaxev._model.problem import Problem
from jaxev._search.ordering import exchangeable
from jaxev._uncertainty.status import Cause

_LOST_SHARE = 0.1
"""Draws whose quick value is spoilt count as zero, while their share is below this times the tolerance."""


class Integrand:
    """What all the data sets of a model share. Each kernel is compiled when a data set first needs it."""

    def __init__(self, model: BoundModel, chunk: int):
        self.exact, self.inspection = Kernel(_exact, chunk), Kernel(_inspection, 1)
        self.quick = Kernel(_quick, chunk) if has_gram_cost(model) else self.exact
        self.has_poles, self.is_random = model.has_poles, not model.noise.gaussian
        self.sorted: list[list[np.ndarray]] = []
        """For each set of exchangeable components, each parameter's entries: (components, entries of one)."""
        for terms, parameters in exchangeable(model):
            count = model.blocks[min(terms)].count
            self.sorted.append([model.layout.indices(p.name).reshape(count, -1) for p in parameters])
        self.log_orders = sum(math.lgamma(len(entries[0]) + 1) for entries in self.sorted)

    def order(self, positions: np.ndarray) -> np.ndarray:
        """For each of the positions (positions, entries), where its entries come from once components are sorted."""
        source = np.tile(np.arange(positions.shape[1]), (len(positions), 1))
        for entries in self.sorted:
            order = np.argsort(positions[:, entries[0][:, 0]], axis=1, kind="stable")
            for own in entries:
                source[:, own] = own[order]
        return source

    def is_sorted(self, points: np.ndarray) -> np.ndarray:
        found = np.ones(points.shape[1], bool)
        for entries in self.sorted:
            keys = points[entries[0][:, 0]]
            found &= (keys[1:] >= keys[:-1]).all(axis=0)
        return found


class Posterior:
    """Call `examine` first."""

    def __init__(self, integrand: Integrand, axes: Axes, rng: Generator, tolerance: float):
        self._integrand, self._axes, self._rng, self._tolerance = integrand, axes, rng, tolerance
        self._kernel, self._least_log_det = integrand.quick, -np.inf

    def examine(self, mode: np.ndarray) -> Task[Cause]:
        """Why there is no integral, as far as the mode shows."""
        point = np.append(mode, 0)[:, None]
        _, log_det, lossy, irregular = (yield Request(self._kernel, point))[:, 0]
        if lossy:
            self._kernel = self._integrand.exact
        if self._integrand.has_poles:
            self._least_log_det = log_det - COLLAPSE
        return Cause(int((yield Request(self._integrand.inspection, point))[0, 0])) if irregular else Cause.REGULAR

    def folded(self, points: np.ndarray) -> Task[Values]:
        """Zero unless the components are sorted. They then count for all their orders."""
        return self._at(points, self._axes.holds(points.T) & self._integrand.is_sorted(points))

    def unfolded(self, points: np.ndarray) -> Task[Values]:
        """The same, in whichever order the components are."""
        return self._at(points, self._axes.holds(points.T))

    def _at(self, points: np.ndarray, inside: np.ndarray) -> Task[Values]:
        integrand, count = self._integrand, len(inside)
        seeds = self._rng.integers(2**32, size=count, dtype=np.uint32) if integrand.is_random else np.zeros(count, "u4")
        asked = np.concatenate([points, seeds[None]]).compress(inside, axis=1)
        found, log_det, lossy, _ = yield Request(self._kernel, asked)
        spoilt = np.flatnonzero(lossy)
        found[spoilt] = -np.inf
        if len(spoilt) > _LOST_SHARE * self._tolerance * count:
            found[spoilt] = (yield Request(integrand.exact, asked[:, spoilt]))[0]

        log_value, cut = np.full(count, -np.inf), np.zeros(count, bool)
        log_value[inside] = np.where(np.isfinite(found), found + integrand.log_orders, -np.inf)
        if integrand.has_poles:
            cut[inside] = log_det < self._least_log_det
        return Values(log_value, cut, seeds)


# A kernel's point is a position and a seed. It gives the log of the integrand, the log determinant that has the poles,
# whether rounding may have spoilt the value, and whether an inspection might find the point irregular.


def _opened(common: tuple[BoundModel, Arrays], member: tuple[Arrays, Array]) -> tuple[Problem, Axes]:
    (model, arrays), (own, widths) = common, member
    problem = arrays.merge(own).problem(model).compress(model.values(jnp.ones(model.layout.size)))
    return problem, Axes(model.layout, model.low, model.high, widths)


def _quick(common: tuple, member: tuple) -> Callable[[Array], Array]:
    problem, axes = _opened(common, member)

    def at(point: Array) -> Array:
        found = gram_cost(problem, problem.model.values(axes.natural(point[:-1])))
        irregular = found.singular | may_be_irregular(problem, found.norms)
        return jnp.array([axes.log_prior(point[:-1]) - found.cost, 0, found.lossy, irregular], float)

    return at


def _exact(common: tuple, member: tuple) -> Callable[[Array], Array]:
    problem, axes = _opened(common, member)

    def at(point: Array) -> Array:
        key = None if problem.model.noise.gaussian else jax.random.key(point[-1].astype(jnp.uint32))
        found = evaluate(problem, axes.natural(point[:-1]), key)
        solution = found.marginal.solution
        value = jnp.where(solution.singular == 0, found.log_value + axes.log_prior(point[:-1]), -jnp.inf)
        irregular = (solution.singular != 0) | fits_exactly(problem, solution)
        return jnp.array([value, solution.log_det, 0, irregular | may_be_irregular(problem, solution.norms)], float)

    return at


def _inspection(common: tuple, member: tuple) -> Callable[[Array], Array]:
    problem, axes = _opened(common, member)
    return lambda point: inspect(problem, axes.natural(point[:-1]))[1][None].astype(float)
