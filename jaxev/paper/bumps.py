"""§6.2: two bumps, whose centres are tuned by the area under the likelihood, over many simulated data sets."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxev import Free, Model, Study, Term, study
from jaxev.noise import White

X = np.linspace(-10, 10, 200)
TRUTH = {"center": np.array([-4.0, 6.0]), "theta": np.array([2.0, -5.0])}
SIGMA = 0.5**0.5
PUBLISHED = {"theta": 0.0271, "center": 0.0317}
"""The paper's mean squared errors, which no reading of its basis gives together."""


class Reading(NamedTuple):
    formula: str
    bump: Callable[[Array, Array], Array]


READINGS = {
    "laplace": Reading("exp(-|x - a|)", lambda x, center: jnp.exp(-jnp.abs(x - center))),
    "gaussian": Reading("exp(-(x - a)^2 / 2)", lambda x, center: jnp.exp(-((x - center) ** 2) / 2)),
    "wide": Reading("exp(-|x - a| / 2)", lambda x, center: jnp.exp(-jnp.abs(x - center) / 2)),
    "printed": Reading("exp(+|x - a|)", lambda x, center: jnp.exp(jnp.abs(x - center))),
}
"""Eq. 77 prints a plus sign, but the paper's captions describe peaks."""


def model(reading: str = "laplace") -> Model:
    """As in the paper, the noise level is known."""
    return Model(Term(READINGS[reading].bump, count=2, center=Free(-10, 10)), noise=White(SIGMA))


def run(reading: str = "laplace", trials: int = 2000, seed: int = 0) -> Study:
    return study(model(reading), X, TRUTH, trials=trials, seed=seed, criterion="integrated")


def summary(result: Study) -> dict[str, dict[str, Any]]:
    """For θ and for the centres, the MSE per component, with its Monte Carlo error, beside the bound and the paper."""
    assert result.estimates is not None
    rows = {}
    for name, published in PUBLISHED.items():
        squares = np.mean((result.estimates[name] - TRUTH[name]) ** 2, axis=1)
        squares = squares[np.isfinite(squares)]
        rows[name] = {
            "mse": float(np.mean(result.mse[name])),
            "mse_error": float(np.std(squares, ddof=1) / len(squares) ** 0.5) if len(squares) > 1 else None,
            "bound": float(np.mean(result.bound[name])),
            "paper": published,
        }
    return rows
