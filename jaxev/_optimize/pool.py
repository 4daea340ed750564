"""Parameters that are common to a batch. Each data set is a lane of a `vmap`, and sums run over its axis."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxev._linalg.small import matmul
from jaxev._objective.point import Point
from jaxev._objective.space import Box
from jaxev._optimize.descent import Descent, Evaluate, descend
from jaxev._optimize.lanes import AXIS
from jaxev._optimize.newton import solve_free


class Pool(NamedTuple):
    """Sums over the valid data sets. Without `valid`, a data set stands alone."""

    valid: Any = None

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


def descend_together(evaluate: Evaluate, z: Array, box: Box, shared: np.ndarray, pool: Pool, **options: Any) -> Descent:
    """Descend in the shared coordinates, with each data set's own at their optimum for every trial value.

    The curvature that comes back inverts to the covariance of one data set's coordinates in the joint fit.
    """
    if shared.all():
        return descend(lambda z: pool.total(evaluate(z)), z, box, **options)

    approach = options.pop("approach", None)

    def own_part(point: Point) -> tuple[Array, Array]:
        """What a data set's own coordinates take from the shared curvature and from the penalty's gradient."""
        rows = point.curvature[shared]
        follow = solve_free(point.curvature, rows, ~shared & box.free(point.z, point.gradient))
        return matmul(follow, rows.T), matmul(follow, point.log_det_gradient)

    def outer(common: Array) -> Point:
        start = z.at[shared].set(common)
        inner = descend(
            evaluate,
            start,
            box.holding(shared, start),
            tolerance=1e-7,
            max_steps=100,
            enabled=pool.valid,
            approach=approach,
        )
        point = inner.point
        taken, followed = own_part(point)
        curvature, merging = (
            point.curvature[shared][:, shared] - taken,
            point.log_det_gradient[shared] - followed,
        )
        return pool.total(
            Point(
                common,
                point.value,
                point.gradient[shared],
                curvature,
                point.log_det,
                merging,
                point.blur + 1e-7,
                point.exact,
                inner,
            )
        )

    result = descend(outer, z[shared], Box(*(side[shared] for side in box)), **options)
    inner = result.point.details
    point = inner.point._replace(
        gradient=inner.point.gradient.at[shared].set(result.point.gradient),
        curvature=inner.point.curvature.at[np.ix_(shared, shared)].set(
            result.point.curvature + own_part(inner.point)[0]
        ),
    )
    return result._replace(
        point=point,
        converged=result.converged & inner.converged,
        runaway=result.runaway | inner.runaway,
        gradients=inner.gradients.at[:, shared].set(result.gradients),
        exhausted=result.exhausted | inner.exhausted,
        blocked=result.blocked | inner.blocked,
    )
