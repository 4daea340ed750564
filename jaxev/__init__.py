"""Fit and compare models y = Φ(x, α)θ + noise, with θ integrated out exactly."""

from jaxev import noise, priors, terms
from jaxev.drivers.comparable import IncomparableError
from jaxev.drivers.compare import Comparison, compare
from jaxev.drivers.curve import Curve, curve, profile
from jaxev.drivers.density import LogDensity, log_density
from jaxev.drivers.evidence import Evidence, evidence
from jaxev.drivers.fit import fit
from jaxev.drivers.integrate import integrate
from jaxev.drivers.linear import (
    cost_terms,
    neg_log_area,
    neg_log_area_over_sigma,
    neg_log_evidence,
    neg_log_profile,
    posterior,
    sampling_distribution,
)
from jaxev.drivers.messages import FitWarning
from jaxev.drivers.pure import Tuned, cost, tune
from jaxev.drivers.result import Fit
from jaxev.drivers.sample import Samples, sample
from jaxev.drivers.simulate import simulate
from jaxev.drivers.study import Study, study
from jaxev.inference.status import Status
from jaxev.kernels.criteria import CostTerms
from jaxev.kernels.posterior import Posterior, Prediction
from jaxev.model.free import Free
from jaxev.model.term import Model, Term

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
    "fit",
    "integrate",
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
