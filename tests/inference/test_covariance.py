"""A freely tuned covariance, whose optimum is often singular, against a direct search over its Cholesky factor."""

import numpy as np
import scipy.optimize

from jaxev import Model, fit, terms
from jaxev.priors import Covariance

GROUP, DAY = np.repeat(np.arange(10), 6), np.tile(np.arange(6.0), 10)
MODEL = Model(terms.polynomial(1, on="day"), terms.groups("day", on="group", prior=Covariance()))


def lowest_cost(y):
    within, rows = np.vander(DAY[:6], 2, increasing=True), y.reshape(10, 6)

    def cost(entries):
        root = within @ np.array([[entries[0], 0], entries[1:]])
        inverse = np.linalg.inv(np.eye(6) + root @ root.T)
        gram = within.T @ inverse @ within
        residuals = rows - within @ np.linalg.solve(gram, within.T @ inverse @ rows.mean(axis=0))
        fitting = 29 * (1 + np.log(2 * np.pi * np.sum(residuals @ inverse * residuals) / 58))
        return fitting - 5 * np.linalg.slogdet(inverse)[1] + np.linalg.slogdet(10 * gram)[1] / 2

    return min(scipy.optimize.minimize(cost, [0.5, side, 0.3]).fun for side in (-0.2, 0.2))


def test_weak_random_intercepts_and_slopes():
    rng = np.random.default_rng(0)
    effects = rng.normal(size=(2, 60, 10))[..., GROUP] * np.repeat([1, 0], 30)[:, None]
    y = 1 + DAY + 0.4 * effects[0] + 0.3 * effects[1] * DAY + rng.normal(size=(60, 60))
    result = fit(MODEL, {"group": GROUP, "day": DAY}, y)
    np.testing.assert_array_less(result.cost, [lowest_cost(row) + 1e-5 for row in y])
    assert np.any(np.all(result.params["covariance"] == 0, axis=(1, 2)))
