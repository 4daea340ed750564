"""Every term × prior × noise equals the dense formula, with points missing."""

import jax
import numpy as np
import pytest
from model.catalogue import COUNTS, NOISES, PRIORS, TERMS, YERR, Case, X

from jaxev import cost

PRESENT = ~np.isin(np.arange(len(YERR)), [7, 8, 30])
KEPT = {key: column[PRESENT] for key, column in X.items()}


def check(case, yerr, criterion):
    # One operation at a time, since compiling each of some 1000 models would take too long.
    with jax.disable_jit():
        value = cost(case.model, case.params, X, np.where(PRESENT, case.y[0], np.nan), yerr=yerr, criterion=criterion)
    expected = case.dense_cost(case.params, KEPT, case.y[0][PRESENT], YERR[PRESENT], criterion)
    assert value == pytest.approx(expected, rel=1e-6, abs=1e-5), (case.noise.make, criterion)


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize("term", TERMS)
def test_the_cost_equals_the_dense_formula(term, prior):
    for noise in NOISES:
        check(Case(term, prior, noise), YERR, {"ar1": "profile", "varying": "integrated"}.get(noise, "restricted"))


@pytest.mark.slow
@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize("term", TERMS)
def test_the_cost_of_counts_equals_laplaces_approximation(term, prior):
    # Under the identity link, only some terms can keep the mean positive.
    for noise in [name for name in COUNTS if name != "photons"]:
        check(Case(term, prior, noise, signal=False), None, "restricted")
