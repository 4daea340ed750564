import json

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from datasets import atto550, convolved_decay, pegasi

from jaxev import Free, Model, Term, compare, evidence, fit, terms
from jaxev.noise import Bernoulli, Jitter, Poisson, White
from jaxev.priors import Gaussian, GPrior


@pytest.fixture
def known(reference):
    return json.loads((reference / "evidence/benchmarks.json").read_text())


def sigma_prior(sigma):
    return jax.scipy.stats.gamma.logpdf(sigma**-2, 3, scale=1 / 180000) + jnp.log(2 / sigma**3)


@pytest.mark.parametrize(
    ("name", "scale", "relative"), [("conjugate", [0.06**-0.5, 6**-0.5], True), ("independent", [1000, 100], False)]
)
def test_radiata_pine(reference, known, name, scale, relative):
    table = pd.read_csv(reference / "evidence/radiata_friel_wyse.csv")
    prior = Gaussian(scale, [3000, 185], relative=relative)
    model = Model(terms.polynomial(1, prior=prior), noise=White(Free(prior=sigma_prior)))
    for column, expected in zip(
        "xz", known["radiata"]["computed"]["radiata_friel_wyse.csv"][name]["log_Z"], strict=True
    ):
        found = evidence(model, table[column] - table[column].mean(), table.y)
        assert (found.kind, found.log_value) == ("evidence", pytest.approx(expected, abs=0.02))


@pytest.mark.slow
def test_pima(reference, known):
    table = pd.read_csv(reference / "evidence/pima.csv")
    for case, expected in zip(known["pima"]["cases"], known["pima"]["computed"], strict=True):
        columns = table[case["columns"]]
        design = ((columns - columns.mean()) / columns.std()).assign(one=1)
        model = Model(terms.linear(prior=Gaussian(case["tau"] ** -0.5)), noise=Bernoulli())
        assert evidence(model, design, table.type == "Yes").log_value == pytest.approx(
            expected["gauss_hermite_6"], abs=0.02
        )
        assert -fit(model, design, table.type == "Yes").cost == pytest.approx(expected["laplace"], abs=1e-5)


def test_hald(reference, known):
    table, expected = pd.read_csv(reference / "evidence/hald.csv"), known["hald"]["computed_log_bf_vs_null"]
    models = {
        name: Model(terms.constant(), *[terms.linear(on=name.split(" + "), prior=GPrior(13))] * bool(name))
        for name in expected
    }
    result = compare(models, table, table.y)
    np.testing.assert_allclose(
        [result.log_bayes_factor(name, "") for name in expected], list(expected.values()), atol=1e-6
    )


@pytest.mark.slow
def test_51_pegasi_has_its_planet(reference):
    table, offsets, noise = pegasi(reference), terms.groups(on="instrument"), Jitter(by="instrument")
    planet = terms.sinusoids(on="t", frequency=Free(0.01, 1, log=True), prior=GPrior())
    models = {"none": Model(offsets, noise=noise), "planet": Model(offsets, planet, noise=noise)}
    result = compare(models, table, table.velocity, yerr=table.error, tolerance=0.03)
    assert result.log_bayes_factor("planet", "none") > 500


@pytest.mark.slow
def test_the_poisson_lifetimes_of_atto550(reference):
    decays = Term(convolved_decay, count=2, lifetime=Free(0.1, 20, log=True), shift=Free(-20, 20, tied=True))
    result = fit(Model(decays, terms.constant(), noise=Poisson("identity")), *atto550(reference))
    assert result.ok
    np.testing.assert_allclose(result.params["lifetime"], [1.53, 4.19], atol=0.02)
