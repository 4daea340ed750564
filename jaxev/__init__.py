"""Fit and compare models y = Φ(x, α)θ + noise, with θ integrated out exactly."""

from jaxev import extend, noise, priors, terms
from jaxev._api.comparable import IncomparableError
from jaxev._api.compare import Comparison, compare
from jaxev._api.curve import Curve, curve, profile
from jaxev._api.density import LogDensity, log_density
from jaxev._api.evidence import Evidence, evidence
from jaxev._api.fit import fit
from jaxev._api.integrate import integrate
from jaxev._api.load import load
from jaxev._api.pure import Tuned, cost, tune
from jaxev._api.sample import Samples, sample
from jaxev._api.simulate import simulate
from jaxev._api.study import Study, study
from jaxev._model.free import Free
from jaxev._model.term import Model, Term
from jaxev._results.fit import Fit
from jaxev._results.messages import FitWarning
from jaxev._uncertainty.status import Status
from jaxev.formulas import (
    cost_terms,
    neg_log_area,
    neg_log_area_over_sigma,
    neg_log_evidence,
    neg_log_profile,
    posterior,
    sampling_distribution,
)
from jaxev.kernels.criteria import CostTerms
from jaxev.kernels.posterior import Posterior, Prediction

__all__ = [
    "Comparison",
    "CostTerms",
    "Curve",
    "Evidence",
    "Fit",
    "FitWarning",
    "Free",
    "IncomparableError",
    "LogDensity",
    "Model",
    "Posterior",
    "Prediction",
    "Samples",
    "Status",
    "Study",
    "Term",
    "Tuned",
    "compare",
    "cost",
    "cost_terms",
    "curve",
    "evidence",
    "extend",
    "fit",
    "integrate",
    "load",
    "log_density",
    "neg_log_area",
    "neg_log_area_over_sigma",
    "neg_log_evidence",
    "neg_log_profile",
    "noise",
    "posterior",
    "priors",
    "profile",
    "sample",
    "sampling_distribution",
    "simulate",
    "study",
    "terms",
    "tune",
]
