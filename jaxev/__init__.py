"""Fit and compare models y = Φ(x, α)θ + noise, with θ integrated out exactly."""

from jaxev import noise, priors, terms
from jaxev.drivers.fit import FitWarning, fit
from jaxev.drivers.linear import (
    cost_terms,
    neg_log_area,
    neg_log_area_over_sigma,
    neg_log_evidence,
    neg_log_profile,
    posterior,
    sampling_distribution,
)
from jaxev.drivers.pure import Tuned, cost, tune
from jaxev.drivers.result import Fit
from jaxev.drivers.simulate import simulate
from jaxev.drivers.study import Study, study
from jaxev.inference.status import Status
from jaxev.kernels.criteria import CostTerms
from jaxev.kernels.posterior import Posterior, Prediction
from jaxev.model.free import Free
from jaxev.model.term import Model, Term

__all__ = [
    "CostTerms",
    "Fit",
    "FitWarning",
    "Free",
    "Model",
    "Posterior",
    "Prediction",
    "Status",
    "Study",
    "Term",
    "Tuned",
    "cost",
    "cost_terms",
    "fit",
    "neg_log_area",
    "neg_log_area_over_sigma",
    "neg_log_evidence",
    "neg_log_profile",
    "noise",
    "posterior",
    "priors",
    "sampling_distribution",
    "simulate",
    "study",
    "terms",
    "tune",
]
