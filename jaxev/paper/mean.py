"""§6.1 and §3.1: the mean of two points, which shows what a widening prior does to the evidence."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxev import Free, Model, cost_terms, fit, integrate, neg_log_area, terms
from jaxev._runtime.precision import concretely

Y = np.array([-2.0, 2.0])
ONES = np.ones((2, 1))
PRIOR_MEAN = 2.0


def table_2() -> dict[str, list[float]]:
    """For y = (−a, a), σ² by maximum likelihood (Eq. 73) and by the area (Eq. 75)."""
    halves = np.arange(4.0)
    y, level = np.outer(halves, [-1, 1]), Model(terms.constant())
    profile, area = (fit(level, None, y, criterion=c).params["sigma"] ** 2 for c in ("profile", "integrated"))
    return {"a": halves.tolist(), "maximum_likelihood": profile.round(12).tolist(), "area": area.round(12).tolist()}


class Widening(NamedTuple):
    """Figure 1, for each standard deviation of a Gaussian prior."""

    scales: np.ndarray
    log_evidence: np.ndarray
    fitting: np.ndarray
    penalty: np.ndarray
    log_bayes_factor: np.ndarray
    """Of σ = 1 against σ = 4."""
    log_area: float
    log_area_ratio: float
    """The limit of the Bayes factor."""


def widening_gaussian(scales: Any) -> Widening:
    """§5.4.4: Z falls to zero and not to S, while the fitting term and the Bayes factor converge."""
    scales = np.asarray(scales, float)
    with concretely():
        each = jax.vmap(lambda scale, sigma: cost_terms(ONES, Y, sigma, scale**2, PRIOR_MEAN), (0, None))
        narrow, wide = (np.array(each(scales, sigma)) for sigma in (1.0, 4.0))
    areas = -neg_log_area(ONES, Y, 1), -neg_log_area(ONES, Y, 4)
    return Widening(
        scales, -narrow.sum(0), narrow[0], narrow[1], wide.sum(0) - narrow.sum(0), areas[0], areas[0] - areas[1]
    )


def _log_likelihood(theta: jax.Array) -> jax.Array:
    return jnp.sum(jax.scipy.stats.norm.logpdf(Y, theta))


def widening_uniform(widths: Any) -> np.ndarray:
    """§3.1: log Z under uniform priors about zero. It tends to log S less the logarithm of the width (Eq. 8)."""
    return np.array([integrate(_log_likelihood, theta=Free(-width / 2, width / 2)).log_value for width in widths])
