"""A batch's estimates as users see them: θ at their origin of x, ρ over their lag, and the joint covariance."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxev._io.data import Data
from jaxev._uncertainty.estimate import Estimate
from jaxev._uncertainty.status import Cause, Status


@dataclass(frozen=True, eq=False)
class Report:
    """Each array has an axis over the data sets first.

    θ's covariance is that given the parameters, plus Jᵀ C J, where C is the parameters' and J says how θ follows them.
    """

    data: Data
    estimate: Estimate

    def _translated(self, vectors: np.ndarray) -> np.ndarray:
        return self.data.origins.translated(self.data.binding.model, self.estimate.params, vectors)

    @cached_property
    def params(self) -> np.ndarray:
        return self.data.binding.model.stated(self.estimate.params)

    @cached_property
    def _stretch(self) -> np.ndarray:
        """The derivative of each reported parameter in the tuned one."""
        model, tuned = self.data.binding.model, self.estimate.params
        return model.stated_slope(tuned)[:, : self.estimate.params_cov.shape[1]]

    @property
    def errors(self) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return np.sqrt(np.abs(np.diagonal(self.estimate.params_cov, axis1=1, axis2=2))) * self._stretch

    @cached_property
    def theta(self) -> np.ndarray:
        return self._translated(self.estimate.theta[:, None])[:, 0]

    @cached_property
    def root(self) -> np.ndarray:
        return self._translated(self.estimate.root.mT).mT

    @cached_property
    def _basis(self) -> np.ndarray:
        return np.flatnonzero(self.data.binding.model.layout.basis)[: self.estimate.sensitivity.shape[1]]

    @cached_property
    @np.errstate(all="ignore")
    def _sensitivity(self) -> np.ndarray:
        estimate, origins = self.estimate, self.data.origins
        if not origins.shifts:
            return estimate.sensitivity
        turning = origins.slopes(self.data.binding.model, estimate.params, estimate.theta)
        return self._translated(estimate.sensitivity) + turning[:, self._basis]

    @cached_property
    @np.errstate(all="ignore")
    def _following(self) -> np.ndarray:
        """The covariance of the parameters with θ."""
        covariance = self.estimate.params_cov[:, :, self._basis]
        return np.where(np.isinf(covariance), 0, covariance) @ self._sensitivity

    @cached_property
    def _added(self) -> np.ndarray | None:
        added = self.estimate.added
        return self._translated(self._translated(added).mT) if added.shape[1] else None

    @cached_property
    @np.errstate(all="ignore")
    def theta_errors(self) -> np.ndarray:
        variances = np.einsum("bij,bij,b->bi", self.root, self.root, self.estimate.inflation)
        variances += np.einsum("bki,bki->bi", self._following[:, self._basis], self._sensitivity)
        if self._added is not None:
            variances += np.diagonal(self._added, axis1=1, axis2=2)
        return np.sqrt(np.abs(variances))

    @property
    @np.errstate(all="ignore")
    def cov(self) -> np.ndarray:
        theta = self.estimate.inflation[:, None, None] * (self.root @ self.root.mT)
        theta += self._following[:, self._basis].mT @ self._sensitivity
        if self._added is not None:
            theta += self._added
        following = self._following * self._stretch[:, :, None]
        params = self.estimate.params_cov * self._stretch[:, :, None] * self._stretch[:, None]
        return np.block([[theta, following.mT], [following, params]])


def flag_overflows(data: Data, estimate: Estimate) -> Estimate:
    """A fit whose amplitude cannot be reported is not `ok`."""
    model = data.binding.model
    for term, overflows in data.origins.overflows(model, estimate.params).items():
        lost = overflows.any(axis=-1) & (estimate.status <= Status.EXACT_FIT)
        if lost.any():
            estimate = estimate._replace(
                status=np.where(lost, Cause.AMPLITUDE_OVERFLOW.status, estimate.status),
                cause=np.where(lost, Cause.AMPLITUDE_OVERFLOW, estimate.cause),
                culprit=np.where(lost, model.offsets[term] + np.argmax(overflows, axis=-1), estimate.culprit),
            )
    return estimate


def origin_notes(data: Data) -> list[str]:
    return [
        f"θ of {data.term_names[term]!r} is the amplitude at the least x, since it overflows at x = "
        f"{data.term_origins[term]:g}. Pass origin= to choose the point."
        for term in sorted(data.origins.kept)
    ]


def lag_notes(data: Data, estimate: Estimate) -> list[str]:
    model = data.binding.model
    return model.noise.notes(model.named(estimate.params)) if np.isfinite(estimate.cost).any() else []
