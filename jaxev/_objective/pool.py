"""Sums over the data sets that share parameters."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxev._model.problem import Problem
from jaxev._objective.point import Point, Trial
from jaxev._runtime.lanes import AXIS


class Pool(NamedTuple):
    """Sums over the valid data sets. Without `valid`, a data set stands alone."""

    valid: Any = None

    @classmethod
    def of(cls, problem: Problem, pooled: bool) -> "Pool":
        return cls(problem.valid if pooled else None)

    def sum(self, value: Any) -> Any:
        return value if self.valid is None else lax.psum(jnp.where(self.valid, value, 0), AXIS)

    def median(self, value: Array) -> Array:
        return jnp.nanmedian(lax.all_gather(jnp.where(self.valid, value, jnp.nan), AXIS), axis=0)

    def enabled(self, valid: Array) -> Array:
        return valid if self.valid is None else self.sum(1) > 0

    def total(self, point: Point) -> Point:
        if self.valid is None:
            return point
        # A data set that is matched exactly, such as one of zeros, has no gradient, so its penalty must not count.
        silent = jnp.where(point.exact, point.log_det, 0)
        own = point._replace(value=point.value - silent, log_det=point.log_det - silent, blur=point.blur**2)
        summed = jax.tree.map(self.sum, own._replace(z=0 * own.value, exact=0 * own.value, details=None))
        return summed._replace(z=point.z, blur=jnp.sqrt(summed.blur), exact=point.exact, details=point.details)

    def total_trial(self, trial: Trial) -> Trial:
        if self.valid is None:
            return trial
        return Trial(self.total(trial.point), self.sum(1 - trial.accurate) == 0, self.sum(trial.rounding))
