"""Descend in parameters that are common to a batch, with each data set's own at their optimum for every trial value."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxev._linalg.small import matmul
from jaxev._model.problem import Problem
from jaxev._objective.job import Job
from jaxev._objective.point import Point, Trial, blank_point
from jaxev._objective.pool import Pool
from jaxev._objective.routes import Evaluate, Objective
from jaxev._objective.space import Box
from jaxev._optimize.descent import Descent, Rules, descend
from jaxev._optimize.newton import solve_free
from jaxev._runtime.lanes import Flags, Held

_OWN_TOLERANCE, _OWN_STEPS = 1e-7, 100

Mask = tuple[bool, ...]


def descend_together(
    job: Job, own: Objective, z: Held[Array], box: Held[Box], tolerance: Any, max_steps: Any, rules: Rules, shared: Mask
) -> Held[Descent]:
    """`own` is one data set's cost. The curvature that comes back inverts to its covariance in the joint fit."""
    lanes = job.lanes
    profiled = _Profiled(job, own, z, box, shared, Rules(approach=rules.approach))
    common, common_box = lanes.call(_shared_part, z, box, shared=shared)
    outer = descend(profiled, common, common_box, tolerance, max_steps, Rules(rules.optimizer), job.any_valid)
    return lanes.call(_joined, outer, box, shared=shared)


class _Profiled(Objective):
    """The summed cost in the shared coordinates. A point's details are each data set's descent in its own."""

    def __init__(self, job: Job, own: Objective, z: Held[Array], box: Held[Box], shared: Mask, rules: Rules):
        self.lanes, self.job, self.own, self.z, self.box = job.lanes, job, own, z, box
        self.shared, self.rules = shared, rules

    @property
    def blank(self) -> Held[Evaluate]:
        return self.lanes.view(_blank, self.own.blank, self.z)

    def at(self, z: Held[Array], where: Flags, careful: Flags) -> Held[Trial]:
        start, held = self.lanes.call(_holding_shared, self.z, self.box, z, shared=self.shared)
        inner = descend(self.own, start, held, _OWN_TOLERANCE, _OWN_STEPS, self.rules, self.job.valid)
        return self.lanes.view(_summed, self.job.outline, inner, self.box, shared=self.shared)


def _blank(own_blank: Evaluate, z: Array) -> Callable[[Array], Point]:
    return lambda common: blank_point(common, Descent.at(own_blank(z), -1, False))


def _shared_part(z: Array, box: Box, *, shared: Mask) -> tuple[Array, Box]:
    return z[np.array(shared)], Box(*(side[np.array(shared)] for side in box))


def _holding_shared(z: Array, box: Box, common: Array, *, shared: Mask) -> tuple[Array, Box]:
    start = z.at[np.array(shared)].set(common)
    return start, box.holding(np.array(shared), start)


def _summed(outline: Problem, inner: Descent, box: Box, *, shared: Mask) -> Trial:
    point, common = inner.point, np.array(shared)
    taken, followed = _own_part(point, box, common)
    profiled = point._replace(
        z=point.z[common],
        gradient=point.gradient[common],
        curvature=point.curvature[common][:, common] - taken,
        log_det_gradient=point.log_det_gradient[common] - followed,
        blur=point.blur + _OWN_TOLERANCE,
        details=inner,
    )
    return Trial(Pool(outline.valid).total(profiled), True)


def _own_part(point: Point, box: Box, common: np.ndarray) -> tuple[Array, Array]:
    """What a data set's own coordinates take from the shared curvature and from the penalty's gradient."""
    rows = point.curvature[common]
    follow = solve_free(point.curvature, rows, ~common & box.free(point.z, point.gradient))
    return matmul(follow, rows.T), matmul(follow, point.log_det_gradient)


def _joined(outer: Descent, box: Box, *, shared: Mask) -> Descent:
    inner, common = outer.point.details, np.array(shared)
    curvature = outer.point.curvature + _own_part(inner.point, box, common)[0]
    point = inner.point._replace(
        gradient=inner.point.gradient.at[common].set(outer.point.gradient),
        curvature=inner.point.curvature.at[np.ix_(common, common)].set(curvature),
    )
    return outer._replace(
        point=point,
        converged=outer.converged & inner.converged,
        runaway=outer.runaway | inner.runaway,
        gradients=inner.gradients.at[:, common].set(outer.gradients),
        exhausted=outer.exhausted | inner.exhausted,
        blocked=jnp.logical_or(outer.blocked, inner.blocked),
    )
