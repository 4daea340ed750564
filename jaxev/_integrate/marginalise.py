"""Integrate each data set's likelihood over all of a model's parameters."""

import sys
from typing import Any, NamedTuple

import numpy as np
from jax import Array
from numpy.random import Generator

from jaxev._batch.optima import find_optima
from jaxev._batch.stages import for_each, lanes
from jaxev._integrate.axes import Axes
from jaxev._integrate.causes import inspect
from jaxev._integrate.importance import Budget, learn
from jaxev._integrate.integrand import defaulted_scales, groups_of, prior_widths
from jaxev._integrate.kernel import run_tasks
from jaxev._integrate.modes import Modes, Scan, first_proposal
from jaxev._integrate.outcome import Outcome, conclude, integral_of
from jaxev._integrate.poles import log_pole_mass
from jaxev._integrate.posterior import Integrand, Posterior
from jaxev._integrate.target import Integral, Task
from jaxev._io.data import Arrays, Data
from jaxev._model.problem import Problem
from jaxev._runtime.progress import progress_bar
from jaxev._search.axes import neutral
from jaxev._search.families import families
from jaxev._uncertainty.status import Cause

_MARKED_POINTS = 257
_WIDEST_ERROR = 10.0
"""The most that a variance's standard error counts for, in the coordinate of the search."""


class Found(NamedTuple):
    integral: Integral
    cause: Any
    tempered: Any


def marginalise(data: Data, seed: int, budget: Budget) -> tuple[Outcome, np.ndarray]:
    """The outcome for each data set, and whether it was tempered. Call it in 64-bit mode."""
    model = data.binding.model
    if not model.layout.size and model.noise.gaussian:
        found, axes = _in_closed_form(data, budget.kept), Axes(model.layout, np.zeros(0), np.zeros(0), None)
    else:
        batch = Posteriors(data)
        found, axes = batch.integrate(seed, budget), batch.axes
    return conclude(found.integral, axes, found.cause), found.tempered


def _in_closed_form(data: Data, kept: int) -> Found:
    total, chunk = data.total, lanes(data.binding.model, data.binding.rows, data.total, fewest=2)
    log_value, cause = for_each(_at_no_parameters, data, None, None, chunk)
    zero, seeds = np.zeros(total), np.zeros((total, kept), np.uint32)
    integral = Integral(log_value, zero, zero == 0, zero + kept, zero - np.inf, np.zeros((total, 0, kept)), seeds)
    return Found(integral, cause, zero != 0)


def _at_no_parameters(problem: Problem, arrays: Arrays, *_: None) -> tuple[Array, Array]:
    return inspect(problem, arrays.start)


def _widths(problem: Problem, arrays: Arrays, *_: None) -> Array:
    return prior_widths(problem, neutral(problem.model, arrays.start))


def generator(seed: int, y: np.ndarray) -> Generator:
    """Different for different data, so that their errors are independent, but the same in any batch and any units."""
    head = np.asarray(y[:_MARKED_POINTS])
    rises = int.from_bytes(np.packbits(head[1:] > head[:-1]).tobytes())
    return np.random.default_rng([seed % 2**64, rises])


class Posteriors:
    """A model's data sets, with the optima of each.

    Attributes:
        widths: For each data set, those of the default priors of scales.
    """

    def __init__(self, data: Data):
        self.data = data
        self.model = model = data.binding.model
        self.axes = Axes(model.layout, np.asarray(model.low), np.asarray(model.high), None)
        self.integrand = Integrand(model, lanes(model, data.binding.rows, sys.maxsize, fewest=2, wide=True))
        self.optima: Any
        self.optima, grids = find_optima(data) if model.layout.size else (None, ())
        self.widths = np.zeros((data.total, model.layout.size))
        if defaulted_scales(model):
            chunk = lanes(model, data.binding.rows, data.total, fewest=2)
            self.widths = for_each(_widths, data, None, None, chunk)

        # The scans that only open the search belong to no group.
        first, scanned = 0, []
        for family, grid in zip(families(model), grids, strict=True):
            if not family.opening:
                scanned.append((first, np.asarray(grid.edges)[:, 0]))
            first += family.slots
        self._scanned = list(zip(groups_of(model), scanned, strict=True))

    def modes(self, index: int) -> tuple[Modes, tuple[Scan, ...]]:
        """One data set's optima and scans, on the axes, with the components sorted."""
        if self.optima is None:
            return Modes(np.zeros((1, 0)), np.zeros(1), np.zeros((1, 0, 0))), ()
        optima, axes = self.optima, self.axes
        natural, stretch, curvatures = optima.natural[index], optima.stretch[index], optima.curvatures[index]
        # A variance near zero has most of its mass, along its logarithm, at a fraction of its standard error.
        errors = np.fmin(np.abs(curvatures.diagonal(0, 1, 2)) ** -0.5, _WIDEST_ERROR) * stretch
        raised = np.minimum(np.maximum(natural, errors / 2), np.asarray(self.model.high))
        natural = np.where(axes.layout.variances, raised, natural)
        slopes = stretch * axes.slope(natural)
        precisions = curvatures / slopes[:, None] / slopes[..., None]

        source, rows = self.integrand.order(natural), np.arange(len(natural))[:, None]
        precisions = precisions[rows[..., None], source[..., None], source[:, None]]
        scans = []
        for group, (first, knots) in self._scanned:
            leading = np.array(group.entries)[:, 0]
            slots = np.argmax(source[0, leading, None] == leading, axis=1)
            scans.append(Scan(group, knots[index], optima.gains[index][first + slots]))
        return Modes(axes.position(natural)[rows, source], -optima.costs[index], precisions), tuple(scans)

    def integrate(self, seed: int, budget: Budget) -> Found:
        data = self.data
        blank = Found(Integral.failed(self.model.layout.size, budget.kept), 0, False)

        def task(index: int) -> Task[Found]:
            return self._integrate(index, generator(seed, data.batched.y[index : index + 1][0]), budget)

        common = self.model, data.common
        with progress_bar(data.total, "integrals") as progress:
            options: dict[str, Any] = {"progress": progress, "divided": (common, seed, budget), "computed": self.widths}
            return run_tasks(task, blank, common, data.batched, data.total, **options)

    def _integrate(self, index: int, rng: Generator, budget: Budget) -> Task[Found]:
        modes, scans = self.modes(index)
        posterior = Posterior(self.integrand, self.axes, rng, budget.tolerance)
        cause = yield from posterior.examine(modes.positions[0])
        if cause is Cause.REGULAR and self.integrand.has_poles and self.optima.merged[index]:
            cause = Cause.POLE
        if cause is not Cause.REGULAR or not np.isfinite(modes.positions[0]).all():
            return Found(Integral.failed(self.model.layout.size, budget.kept), cause, False)

        proposal = yield from learn(posterior.folded, first_proposal(self.axes, modes, scans), rng)
        log_cut = -np.inf
        if self.integrand.has_poles and scans:
            log_cut = yield from log_pole_mass(posterior.unfolded, proposal, self.axes, rng)
        integral, tempered = yield from integral_of(posterior.folded, proposal, rng, budget, log_cut)
        return Found(integral, cause, tempered)
