"""Slow data sets are run again among their like, and no result shows it."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from jaxev import Free, Model, fit, terms
from jaxev._batch.stages import Stage
from jaxev.noise import Jitter, White

T = np.linspace(0, 12, 40)

pytestmark = pytest.mark.filterwarnings("ignore::jaxev.FitWarning")


@pytest.mark.parametrize(
    ("term", "noise"),
    [
        (terms.decays(count=2, lifetime=Free(0.05, 20, log=True, init=[0.6, 3])), White()),
        (terms.decays(count=2, lifetime=Free(0.05, 20, log=True)), Jitter()),
        (terms.laplace_peaks(center=Free(-1, 12), fwhm=2), White()),
    ],
    ids=["from starts", "searched twice", "kinked"],
)
def test_a_large_batch_equals_its_small_parts(term, noise, monkeypatch):
    rng = np.random.default_rng(0)
    signal = 80 * np.exp(-np.abs(T - 0.1) / 0.6) + 40 * np.exp(-T / 3)
    y = signal * (rng.uniform(size=(640, 1)) > 0.05) + rng.normal(size=(640, 40))
    model, sizes, run = Model(term, noise=noise), [], Stage.run

    def recorded(stage, data, *arguments):
        sizes.append(data.total)
        return run(stage, data, *arguments)

    monkeypatch.setattr(Stage, "run", recorded)
    whole = fit(model, T, y)
    assert 0 < min(sizes) <= 80
    sizes.clear()
    parts = [fit(model, T, part) for part in np.split(y, 40)]
    assert set(sizes) == {16}
    for name in ("cost", "theta", "status"):
        assert_array_equal(getattr(whole, name), np.concatenate([getattr(part, name) for part in parts]))
