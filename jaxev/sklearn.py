"""A scikit-learn estimator."""

from typing import Any, Self

import jax
import numpy as np

from jaxev import priors, terms
from jaxev._api.fit import estimate_all
from jaxev._model.likelihood import Likelihood
from jaxev._model.term import Model, Term
from jaxev._results.fit import Fit
from jaxev._results.messages import warn_of_failures
from jaxev._runtime.extras import optional
from jaxev._runtime.progress import waiting
from jaxev._uncertainty.status import Status

optional("sklearn", "sklearn")

from sklearn.base import BaseEstimator, RegressorMixin  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402

_FEWEST_ROWS, _MOST_PADDED_ROWS = 256, 2**16


class EvidenceRegressor(RegressorMixin, BaseEstimator):
    """`jaxev.fit` as a regressor, whose regularisation and noise level are tuned without cross-validation.

    There is no `sample_weight`: scikit-learn takes a weight as a number of repeats, which an error bar is not.

    Args:
        model: Any `Model` of a numeric X. Its terms choose columns by position or, if X is a DataFrame, by
            name. By default it is Bayesian ridge regression: a flat intercept, and one Gaussian prior, of
            free scale, on the coefficients of the features.
        criterion: As for `jaxev.fit`.

    Attributes:
        result_: The `Fit`, with `params`, `theta`, `cost` and `status`. Its x may have further rows, which
            are missing points: folds of different sizes then share compiled code.
        intercept_, coef_: The coefficients of the default model.

    Examples:
        >>> from jaxev.sklearn import EvidenceRegressor
        >>> regressor = EvidenceRegressor().fit([[0], [1], [2], [3], [4]], [1, 3, 5.2, 7, 8.9])
        >>> mean, std = regressor.predict([[5]], return_std=True)
        >>> mean.round(1)
        array([11.])
    """

    def __init__(self, model: Model | None = None, *, criterion: str = "restricted"):
        self.model = model
        self.criterion = criterion

    @waiting("fitting")
    def fit(self, X: Any, y: Any) -> Self:
        """Tune the model on X, of shape (samples, features), and y, of shape (samples,)."""
        if not isinstance(self.model, Model | None):
            raise TypeError(f"model must be a jaxev.Model or None, not {type(self.model).__name__}")
        X, y = validate_data(self, X, y, dtype=np.float64, y_numeric=True, ensure_min_samples=2)
        x, rows = self._as_x(X)
        y = np.pad(np.asarray(y, float), (0, rows - len(y)), constant_values=np.nan)
        result = Fit.of(*estimate_all(self._model(), x, y, criterion=self.criterion))
        if result.status is Status.INVALID_DATA:
            raise ValueError(f"the model cannot be fitted to these {len(X)} samples. {result.message}")
        warn_of_failures(result._failures, 1)
        self.result_ = result
        return self

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The posterior mean; with `return_std`, also the standard deviation of a new observation, noise included."""
        check_is_fitted(self)
        X = validate_data(self, X, dtype=np.float64, reset=False)
        prediction = self.result_.predict(self._as_x(X)[0], noise=return_std)
        mean, std = prediction.mean[: len(X)], prediction.std[: len(X)]
        return (mean, std) if return_std else mean

    @property
    def intercept_(self) -> float:
        return float(self._default_theta()[0])

    @property
    def coef_(self) -> np.ndarray:
        return self._default_theta()[1:]

    def _default_theta(self) -> np.ndarray:
        check_is_fitted(self)
        if self.model is not None:
            raise AttributeError("only the default model has intercept_ and coef_: see result_.theta")
        return self.result_.theta

    def _model(self) -> Model:
        return self.model or Model(terms.constant(), terms.linear(prior=priors.Gaussian()))

    def _as_x(self, X: np.ndarray) -> tuple[Any, int]:
        """x as the model reads it, and its number of rows: a power of two, if further rows change nothing."""
        model = self._model()
        parts: list[Term | Likelihood] = [*model.terms, model.noise]
        if all(part.pointwise for part in parts) and len(X) < _MOST_PADDED_ROWS:
            rows = max(1 << (len(X) - 1).bit_length(), _FEWEST_ROWS)
            X = np.pad(X, [(0, rows - len(X)), (0, 0)], mode="edge")
        selectors = [[part.on, getattr(part, "slopes", None)] for part in parts]
        by_name = any(isinstance(key, str) for key in jax.tree.leaves(selectors))
        if by_name and hasattr(self, "feature_names_in_"):
            return dict(zip(self.feature_names_in_, X.T, strict=True)), len(X)
        return X, len(X)
