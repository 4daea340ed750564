"""Variable projection and reverse-mode differentiation give the same point, in every field."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxev import Free, Model, noise, priors, terms
from jaxev._io.intake import prepare
from jaxev._model.binding import Purpose
from jaxev._model.criterion import Criterion
from jaxev._objective.general import general
from jaxev._objective.job import Job
from jaxev._objective.routes import is_separable, objective_of
from jaxev._optimize.method import Method
from jaxev._search.optimum import frame

X = np.linspace(0, 10, 30)
Y = 1 + 3 * np.exp(-((X - 4) ** 2)) + np.exp(-X) + 0.2 * np.random.default_rng(0).normal(size=30)


def peaks(prior):
    return terms.gaussian_peaks(count=2, center=Free(0, 10, init=[3.7, 5]), fwhm=Free(init=2, tied=True), prior=prior)


DECAY = terms.decays(lifetime=Free(init=1.5, log=True))
KNOWN = priors.Gaussian(2, relative=True)


@pytest.mark.parametrize(
    ("model", "criterion"),
    [
        *[(Model(terms.constant(), peaks(None), DECAY), name) for name in ("restricted", "integrated", "profile")],
        (Model(terms.constant(), peaks(KNOWN)), "restricted"),
        (Model(peaks(KNOWN), DECAY), "integrated"),
        (Model(peaks(priors.Fixed(1)), DECAY, noise=noise.White(0.3)), "restricted"),
        (Model(terms.constant(), DECAY, noise=noise.AR1(0.5)), "profile"),
    ],
)
@pytest.mark.parametrize("careful", [False, True])
def test_the_two_routes_agree(model, criterion, careful, x64):
    data = prepare(model, X, Y, Purpose(Criterion.named(criterion)), yerr=1 + X / 10)

    assert is_separable(data.binding.model)

    @jax.jit
    def both(arrays):
        problem = arrays.problem(data.binding.model)
        job = Job.traced(problem)
        space, z, active = frame(job, arrays.start, Method())
        return objective_of(job, space, active).at(z, np.True_, np.bool(careful)).point, general(problem, space, z)

    first, second = both(data.common._replace(y=Y))
    for (path, ours), theirs in zip(jax.tree.leaves_with_path(first), jax.tree.leaves(second), strict=True):
        assert_allclose(ours, theirs, rtol=1e-8, atol=1e-11, err_msg=jax.tree_util.keystr(path))
