"""Open the results that earlier releases pickled. Format 0 is that of commit a2c7506, and carries no number."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxev._model import arrays, levels
from jaxev._model.bound import BoundModel
from jaxev._model.criterion import Integrated, Profile
from jaxev._model.layout import Layout, Role
from jaxev._model.noise import Noise, White
from jaxev._model.transforms import LDL, Transform, Variance
from jaxev._uncertainty.estimate import Estimate
from jaxev.noise import autoregressive, counts, gaussian

FORMAT = 1

# A pickle finds a class by the module that held it.
vars(arrays).update(Levels=levels.Levels)
vars(gaussian).update(AR1=autoregressive.AR1, RowNumbers=autoregressive.RowNumbers, Noise=Noise, White=White)
vars(counts).update(_Photons=counts.Poisson)


def current_model(model: BoundModel) -> BoundModel:
    transforms = {Role.SCALE: Variance(), Role.MATRIX: LDL()}
    parameters = tuple(replace(p, transform=transforms.get(p.role, Transform())) for p in model.layout.parameters)
    criterion = Profile() if vars(model).get("profile") else Integrated(vars(model).get("integrating", False))
    return model.replace(criterion=criterion, layout=Layout(parameters))


def current_data(state: dict[str, Any]) -> dict[str, Any]:
    version = state.pop("format", 0)
    if version > FORMAT:
        raise ValueError(f"this result was stored in format {version}, by a later jaxev than this one")
    if version == FORMAT:
        return state
    binding, abscissa = state["binding"], state["abscissa"]
    return state | {
        "binding": binding._replace(model=current_model(binding.model)),
        "abscissa": abscissa and abscissa._replace(batched=abscissa.values.ndim > 1),
        "term_origins": (0.0,) * len(state["term_names"]),
    }


def current_estimate(estimate: Estimate) -> Estimate:
    """Format 0 has no causes, so its messages are those of the statuses."""
    if estimate.units is not None:
        return estimate
    total = len(estimate.params)
    return estimate._replace(
        added=np.zeros((total, 0, 0)), units=np.zeros_like(estimate.params), dof=np.zeros((total, 0))
    )
