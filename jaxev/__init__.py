"""Fit and compare models y = Φ(x, α)θ + noise, with θ integrated out exactly."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from jaxev import extend, noise, priors, terms
from jaxev._api.fit import fit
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

__version__ = "0.1.0.dev0"

_ON_FIRST_USE = {
    "comparable": ("IncomparableError",),
    "compare": ("Comparison", "compare"),
    "curve": ("Curve", "curve", "profile"),
    "density": ("LogDensity", "log_density"),
    "evidence": ("Evidence", "evidence"),
    "integrate": ("integrate",),
    "load": ("load",),
    "pure": ("Tuned", "cost", "tune"),
    "sample": ("Samples", "sample"),
    "simulate": ("simulate",),
    "study": ("Study", "study"),
}
"""The modules of `_api` that a script pays for only if it uses one of their names."""

if TYPE_CHECKING:
    from jaxev._api.comparable import IncomparableError
    from jaxev._api.compare import Comparison, compare
    from jaxev._api.curve import Curve, curve, profile
    from jaxev._api.density import LogDensity, log_density
    from jaxev._api.evidence import Evidence, evidence
    from jaxev._api.integrate import integrate
    from jaxev._api.load import load
    from jaxev._api.pure import Tuned, cost, tune
    from jaxev._api.sample import Samples, sample
    from jaxev._api.simulate import simulate
    from jaxev._api.study import Study, study
else:

    def __getattr__(name: str) -> object:
        for module, names in _ON_FIRST_USE.items():
            if name in names:
                globals()[name] = getattr(_import_module(f"jaxev._api.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module 'jaxev' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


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
