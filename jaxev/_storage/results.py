"""The state of each kind of result, and the result of a state."""

import contextlib
from collections import Counter
from collections.abc import Callable, Mapping
from enum import IntEnum
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxev._api.compare import Comparison
from jaxev._api.curve import Curve
from jaxev._api.density import LogDensity
from jaxev._api.evidence import MESSAGES, Evidence, Integration
from jaxev._api.pure import Tuned
from jaxev._api.sample import Samples
from jaxev._api.study import Study
from jaxev._io.export import arrays
from jaxev._model.bound import BoundModel
from jaxev._results.fit import Fit
from jaxev._results.intervals import with_satterthwaite
from jaxev._results.tally import Tally
from jaxev._runtime.precision import concretely
from jaxev._storage.data import data_state, restore_data
from jaxev._storage.description import Node
from jaxev._uncertainty.estimate import Estimate
from jaxev._uncertainty.status import Cause, Status, count_statuses

Result = Fit | Curve | Study | Evidence | Comparison | Samples | Tuned | LogDensity

_ESTIMATE = ("params", "params_cov", "theta", "root", "sensitivity", "inflation", "cost", "points")
_ESTIMATE_EXTRAS = ("culprit", "added", "units", "dof")
_EVIDENCE = ("log_value", "error", "kind", "method", "truncated", "pole_mass")
_STUDY = ("trials", "seed", "truth", "bound", "estimates", "stderr")
_TALLY = ("trials", "first", "second", "fourth", "covered")


def state_of(result: Any, *, for_file: bool) -> Node:
    """A file also gets what would need the user's code to compute, and a fit's numbers as users see them."""
    name = next(name for name, (cls, *_) in _KINDS.items() if isinstance(result, cls))
    return {"type": name, **_KINDS[name][1](result, for_file)}


def result_of(state: Node, model: Any) -> Result:
    return _KINDS[state["type"]][2](state, model)


def _coded(codes: Any, enum: type[IntEnum]) -> Node | None:
    """With the name of each number, so that the numbers are free to change."""
    return None if codes is None else {"codes": np.asarray(codes), "names": {one.name: one.value for one in enum}}


def _decoded(node: Node | None, enum: type[IntEnum]) -> Any:
    if node is None:
        return None
    names = {code: name for name, code in node["names"].items()}
    present, which = np.unique(node["codes"], return_inverse=True)
    codes = np.array([enum[names[code]] for code in present.tolist()], present.dtype)[which].reshape(
        node["codes"].shape
    )
    return codes if codes.ndim else enum(int(codes))


def _fields(result: Any, names: tuple[str, ...]) -> Node:
    return {name: getattr(result, name) for name in names}


def _picked(state: Node, names: tuple[str, ...]) -> Node:
    return {name: state[name] for name in names}


def _fit_state(fit: Fit, for_file: bool) -> Node:
    estimate = fit._estimate
    data = data_state(fit._data, lambda: estimate.params)
    if for_file and estimate.dof is None and data["model"]["check"] is not None:
        with contextlib.suppress(RuntimeError, ValueError):  # The data or the code may be out of reach already.
            estimate = with_satterthwaite(fit._data, estimate)
    outcome = {"status": _coded(estimate.status, Status), "cause": _coded(estimate.cause, Cause)}
    state = {"data": data, "estimate": _fields(estimate, _ESTIMATE + _ESTIMATE_EXTRAS) | outcome}
    if for_file:
        fresh = Fit(fit._data, estimate)  # The caller may have written into the arrays that the fit gave out.
        shown = {"params": arrays(fresh.params), "stderr": arrays(fresh.stderr)}
        shown |= _fields(fresh, ("theta", "theta_stderr", "cost"))
        state |= jax.tree.map(np.atleast_1d, shown)  # A single number would stand in the JSON, not in a member.
    return state


def _fit(state: Node, model: Any) -> Fit:
    stored = state["estimate"]
    outcome = {"status": _decoded(stored["status"], Status), "cause": _decoded(stored["cause"], Cause)}
    estimate = Estimate(**_picked(stored, _ESTIMATE + _ESTIMATE_EXTRAS), **outcome)
    return Fit(restore_data(state["data"], model), estimate)


def _curve_state(curve: Curve, for_file: bool) -> Node:
    fits = {"best": _fit_state(curve.best, for_file), "fits": _fit_state(curve.fits, for_file)}
    return {"grids": curve.grids, "cost": curve.cost, **fits}


def _curve(state: Node, model: Any) -> Curve:
    return Curve(state["grids"], state["cost"], _fit(state["best"], model), _fit(state["fits"], model))


def _study_state(study: Study, for_file: bool) -> Node:
    return _fields(study, _STUDY) | {
        "counts": {status.name: count for status, count in study.counts.items()},
        "status": _coded(study.status, Status),
        "tallies": {name: _fields(tally, _TALLY) for name, tally in study._tallies.items()},
    }


def _study(state: Node, model: Any) -> Study:
    return Study(
        **_picked(state, _STUDY),
        counts={status: state["counts"].get(status.name, 0) for status in Status},
        status=_decoded(state["status"], Status),
        _tallies={name: Tally(**tally) for name, tally in state["tallies"].items()},
    )


def _evidence_state(evidence: Evidence, for_file: bool) -> Node:
    return _fields(evidence, _EVIDENCE) | {
        "status": _coded(evidence.status, Status),
        "labels": evidence._y_labels,
        "messages": dict(evidence._failures),
    }


def _evidence(state: Node, model: Any) -> Evidence:
    """Without stored messages, it has those of its statuses."""
    status = _decoded(state["status"], Status)
    counts = count_statuses(status).items()
    general = {f"{one.name}: {MESSAGES.get(one, one.message)}": count for one, count in counts if count and not one.ok}
    return Evidence(
        **_picked(state, _EVIDENCE),
        status=status,
        _y_labels=state["labels"],
        _failures=Counter(general if state["messages"] is None else state["messages"]),
    )


def _reported(model: BoundModel, tuned: np.ndarray) -> np.ndarray:
    """The entries as users see them, with any σ in closed form at 1, for each row of tuned ones."""
    with concretely():
        entries = np.asarray(jax.vmap(model.layout.reported)(jnp.asarray(tuned)))
    return np.pad(entries, [(0, 0), (0, model.concentrated)], constant_values=1)


def _draws_state(integration: Integration) -> Node:
    outcome = integration.outcome
    data = data_state(integration.data, lambda: _reported(integration.model, outcome.natural[:, 0]))
    return {"data": data, "tuned": outcome.natural, "seeds": outcome.seeds, "log_value": outcome.log_value}


def _draws(state: Node, model: Any) -> Integration:
    return Integration.of_draws(restore_data(state["data"], model), state["tuned"], state["seeds"], state["log_value"])


def _samples_state(samples: Samples, for_file: bool) -> Node:
    return _fields(samples, ("params", "theta", "effective")) | {
        "evidence": _evidence_state(samples.evidence, for_file),
        "draws": _draws_state(samples._integration),
    }


def _samples(state: Node, model: Any) -> Samples:
    evidence, draws = _evidence(state["evidence"], None), _draws(state["draws"], model)
    return Samples(state["params"], state["theta"], state["effective"], evidence, draws)


def _comparison_state(comparison: Comparison, for_file: bool) -> Node:
    models = [
        {
            "name": name,
            "weight": weight,
            "evidence": _evidence_state(comparison.evidences[name], for_file),
            "draws": _draws_state(comparison._integrations[name]),
        }
        for name, weight in comparison.weights.items()
    ]
    return {"models": models}


def _comparison(state: Node, model: Any) -> Comparison:
    stored = {one["name"]: one for one in state["models"]}
    if not isinstance(model, Mapping | None):
        raise TypeError(f"for a comparison, model must be a dict of the models by name: {list(stored)}")
    # A name of the user's own class is stored as its text.
    given = {name if name in stored else str(name): one for name, one in (model or {}).items()}
    if unknown := [name for name in given if name not in stored]:
        raise ValueError(f"model= names {unknown}, but the models that were compared are {list(stored)}")
    return Comparison(
        {name: _evidence(one["evidence"], None) for name, one in stored.items()},
        {name: one["weight"] for name, one in stored.items()},
        {name: _draws(one["draws"], given.get(name)) for name, one in stored.items()},
    )


def _tuned_state(tuned: Tuned, for_file: bool) -> Node:
    return _fields(tuned, ("params", "cost", "theta")) | {"status": _coded(tuned.status, Status)}


def _tuned(state: Node, model: Any) -> Tuned:
    return Tuned(state["params"], state["cost"], _decoded(state["status"], Status), state["theta"])


def _density_state(density: LogDensity, for_file: bool) -> Node:
    data = data_state(density._data, lambda: _reported(density._data.binding.model, density._tuned_mode()[None]))
    return {"data": data, "initial": density.initial, "typical": density._typical, "log_det": density._volume}


def _density(state: Node, model: Any) -> LogDensity:
    return LogDensity(restore_data(state["data"], model), state["initial"], state["typical"], state["log_det"])


_KINDS: dict[str, tuple[type, Callable[[Any, bool], Node], Callable[[Node, Any], Result]]] = {
    "Fit": (Fit, _fit_state, _fit),
    "Curve": (Curve, _curve_state, _curve),
    "Study": (Study, _study_state, _study),
    "Evidence": (Evidence, _evidence_state, _evidence),
    "Samples": (Samples, _samples_state, _samples),
    "Comparison": (Comparison, _comparison_state, _comparison),
    "Tuned": (Tuned, _tuned_state, _tuned),
    "LogDensity": (LogDensity, _density_state, _density),
}
RESULTS = frozenset(_KINDS)
