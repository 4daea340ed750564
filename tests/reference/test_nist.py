"""NIST's certified regressions."""

import json

import jax.numpy as jnp
import numpy as np
import pytest

from jaxev import Free, Model, Term, fit, neg_log_area, terms
from jaxev.priors import Fixed

NONLINEAR = "BoxBOD DanWood ENSO Gauss1 Lanczos1 Lanczos3 MGH09 MGH17 Misra1a Misra1c Nelson Rat43 Roszman1"
LINEAR = "Norris Pontius NoInt1 NoInt2 Filip Longley Wampler1 Wampler2 Wampler3 Wampler4 Wampler5"
FUNCTIONS = {"exp": jnp.exp, "cos": jnp.cos, "sin": jnp.sin, "arctan": jnp.arctan, "log": np.log, "pi": np.pi}


def load(reference, index, name):
    problem = json.loads((reference / index).read_text())["problems"][name]
    table = np.loadtxt(reference / problem["file"], skiprows=60)
    return problem, dict(zip(problem["columns"], table.T, strict=True))


def columns(formulas):
    def basis(x, **params):
        return jnp.stack([eval(f, FUNCTIONS | x | params) + 0 * x["y"] for f in formulas], axis=1)

    return basis


@pytest.mark.parametrize("name", NONLINEAR.split())
def test_nonlinear_problems_from_both_starts(reference, name):
    problem, x = load(reference, "nist_separable.json", name)
    free = {problem["names"][i]: Free() for i in problem["nonlinear"]}
    model = Model(Term(columns(problem["basis"]), **free))
    if problem["offset"]:
        model = Model(Term(columns(problem["basis"])), Term(columns([problem["offset"]]), prior=Fixed(1), **free))
    order, size = problem["linear"] + problem["nonlinear"], len(problem["linear"])
    for start in ("start1", "start2"):
        init = {problem["names"][i]: problem[start][i] for i in problem["nonlinear"]}
        result = fit(model, x, eval(problem["response"], FUNCTIONS | x), init=init, criterion="profile")
        assert result.ok
        values = [*result.theta[:size], *(result.params[key] for key in free)]
        errors = [*result.theta_stderr[:size], *(result.stderr[key] for key in free)]
        np.testing.assert_allclose(values, np.take(problem["certified"], order), rtol=1e-6)
        tolerance = 10**-2.5 if name == "Lanczos1" else 1e-4
        np.testing.assert_allclose(errors, np.take(problem["certified_sd"], order), rtol=tolerance)


@pytest.mark.parametrize("name", LINEAR.split())
def test_linear_problems(reference, name):
    problem, x = load(reference, "nist_linear.json", name)
    design = np.column_stack([eval(f, dict(x)) + 0 * x["y"] for f in problem["basis"]])
    results = [fit(Model(terms.linear()), design, x["y"])]
    if problem["basis"][0] == "x**0":
        results.append(fit(Model(terms.polynomial(design.shape[1] - 1)), x["x"], x["y"]))
    for result in results:
        assert result.ok
        np.testing.assert_allclose(result.theta, problem["certified"], rtol=1e-5 if name == "Wampler5" else 1e-7)
        np.testing.assert_allclose(
            result.theta_stderr, problem["certified_sd"], rtol=1e-6, atol=1e-7 * (not problem["log_S"])
        )
    if problem["log_S"]:
        assert -neg_log_area(design, x["y"]) == pytest.approx(problem["log_S"], abs=1e-5)
