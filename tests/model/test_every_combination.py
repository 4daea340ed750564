"""Every term × prior × noise equals the dense formula, with points missing."""

import jax
import numpy as np
import pytest
from model.catalogue import NOISES, PRIORS, TERMS, YERR, Case, X

from jaxev import cost


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize("term", TERMS)
def test_the_cost_equals_the_dense_formula(term, prior):
    present = ~np.isin(np.arange(len(YERR)), [0, 7, 8, 30])
    kept = {key: column[present] for key, column in X.items()}
    for noise in NOISES:
        case = Case(term, prior, noise)
        criterion = "profile" if noise == "ar1" else "integrated"
        # One operation at a time, since compiling each of some 800 models would take too long.
        with jax.disable_jit():
            value = cost(
                case.model, case.params, X, np.where(present, case.y[0], np.nan), yerr=YERR, criterion=criterion
            )
        expected = case.dense_cost(case.params, kept, case.y[0][present], YERR[present], criterion == "profile")
        assert value == pytest.approx(expected, rel=1e-6, abs=1e-5), noise
