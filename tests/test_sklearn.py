import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import BayesianRidge
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from jaxev import Model, terms
from jaxev.sklearn import EvidenceRegressor

X = np.random.default_rng(0).normal(size=(50, 3))
Y = 4 + X @ [1, -2, 0] + np.random.default_rng(1).normal(size=50)


@parametrize_with_checks([EvidenceRegressor()])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_the_default_is_bayesian_ridge_regression():
    """With the intercept projected out exactly, which BayesianRidge's centring does not do."""
    contrasts = np.linalg.svd(np.ones((50, 1)))[0][:, 1:]
    vague = dict.fromkeys(["alpha_1", "alpha_2", "lambda_1", "lambda_2"], 0)
    known = BayesianRidge(fit_intercept=False, tol=1e-12, **vague).fit(contrasts.T @ X, contrasts.T @ Y)
    found = EvidenceRegressor().fit(X, Y)
    assert_allclose(found.coef_, known.coef_, rtol=1e-6)
    assert_allclose(found.intercept_, Y.mean() - X.mean(0) @ known.coef_, rtol=1e-6)
    std = known.predict(X[:5] - X.mean(0), return_std=True)[1]
    assert_allclose(found.predict(X[:5], return_std=True)[1], np.sqrt(std**2 + 1 / known.alpha_ / 50), rtol=1e-5)


def test_a_grid_search_over_models_in_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), EvidenceRegressor()).set_output(transform="pandas")
    grid = {"evidenceregressor__model": [Model(terms.polynomial(1, on="c")), None]}
    search = GridSearchCV(pipeline, grid, cv=KFold(3), error_score="raise").fit(pd.DataFrame(X, columns=list("abc")), Y)
    assert search.best_params_ == {"evidenceregressor__model": None}
    assert search.cv_results_["mean_test_score"][0] < 0.1 < 0.7 < search.best_score_


def test_too_few_samples_are_refused_in_spite_of_the_padding():
    with pytest.raises(ValueError, match="these 2 samples"):
        EvidenceRegressor(Model(terms.polynomial(1, on=2))).fit(X[:2], Y[:2])
