"""Take the code that a file lacks from the user's model, if that is the model that was fitted."""

from typing import Any

import jax
import numpy as np

from jaxev._model.binding import meet
from jaxev._model.functions import is_users
from jaxev._model.term import Model
from jaxev._runtime.precision import concretely
from jaxev._storage.description import Describer, Node, nodes
from jaxev._storage.document import is_plain

_ROUNDING = 1e-9
"""Fixed numbers may differ by this share of the largest, as when another machine computes them."""

_NOT_COMPARED = ("name", "pointwise")
"""These options change no number."""


def mismatch(difference: str) -> ValueError:
    return ValueError(f"model= is not the model that was fitted: {difference}")


def supplied(stored: Node, model: Model) -> Node:
    """The stored description with the model's code. All else, such as the bounds, stays as it was stored."""
    if not isinstance(model, Model):
        raise TypeError(f"model must be a Model, not {type(model).__name__}")
    if len(model.terms) != len(stored["terms"]):
        raise mismatch(f"it has {len(model.terms)} terms, not {len(stored['terms'])}")
    given = Describer(stored["integrating"]).model(*_as_fitted(model, stored["seen"]))
    merger = _Merger(list(stored["free"]), given["free"])
    places = [*(f"term {index}" for index in range(len(model.terms))), "the noise"]
    *terms, noise = map(merger.part, nodes(stored), nodes(given), places)
    return stored | {"terms": terms, "noise": noise, "free": merger.frees}


def _as_fitted(model: Model, seen: Node | None) -> tuple[list, list]:
    """The parts and their encoders. Those of the user's own classes meet the fitted x again, if they read it."""
    parts: list[Any] = [*model.terms, model.noise]
    if seen is None:
        met = [part.meet(None) if is_users(part) else (part, None) for part in parts]
        return [part for part, _ in met], [encoder for _, encoder in met]
    with concretely():
        terms, noise, reader, _ = meet(model, seen["x"], seen["batch"], seen["used"])
    pairs = zip(parts, [*terms, noise], strict=True)
    return [met if is_users(part) else part for part, met in pairs], [*reader.terms, reader.noise]


class _Merger:
    def __init__(self, frees: list[Node], given_frees: list[Node]):
        self.frees, self.given_frees = frees, given_frees

    def part(self, stored: Node, given: Node, place: str) -> Node:
        if stored["kind"] != given["kind"]:
            raise mismatch(f"{place} is {given['kind']!r}, not {stored['kind']!r}")
        if ("reader" in stored) != ("reader" in given):
            raise mismatch(f"{place} is of another class")
        for group in ("free", "fixed"):
            if stored[group].keys() != given[group].keys():
                raise mismatch(f"{place} has the {group} parameters {list(given[group])}, not {list(stored[group])}")
        merged = stored | {key: given[key] for key in ("part", "reader") if key in stored}
        for group in ("options", "fixed"):
            merged[group] = {
                name: _value(name, value, given[group][name], place) for name, value in stored[group].items()
            }
        for keyword, number in stored["free"].items():
            self._free(number, self.given_frees[given["free"][keyword]], f"{keyword} of {place}")
        if "prior" in stored and (stored["options"]["count"] != 0 or not is_plain(stored["prior"])):
            merged["prior"] = self.part(stored["prior"], given["prior"], f"the prior of {place}")
        return merged

    def _free(self, number: int, given: Node, place: str) -> None:
        stored = self.frees[number]
        if (stored["prior"] is None) != (given["prior"] is None):
            raise mismatch(f"{place} has another prior")
        init = stored["init"] if is_plain(given["init"]) else given["init"]
        self.frees[number] = stored | {"prior": given["prior"], "init": init}


def _value(name: str, stored: Any, given: Any, place: str) -> Any:
    if not is_plain(stored) and not is_plain(given):
        return given
    if name in _NOT_COMPARED or (name == "count" and {stored, given} == {None, 1}) or _same(stored, given):
        return stored
    if np.isscalar(stored) and np.isscalar(given):
        raise mismatch(f"{place} has {name}={given!s}, not {stored!s}")
    raise mismatch(f"{place} has another {name}")


def _same(first: Any, second: Any) -> bool:
    ours, theirs = (dict(jax.tree.leaves_with_path(tree)) for tree in (first, second))
    return ours.keys() == theirs.keys() and all(_same_leaf(np.asarray(ours[p]), np.asarray(theirs[p])) for p in ours)


def _same_leaf(first: np.ndarray, second: np.ndarray) -> bool:
    if first.shape != second.shape or not {first.dtype.kind, second.dtype.kind} <= set("fi"):
        return np.array_equal(first, second)
    scale = np.max(np.abs(first), where=np.isfinite(first), initial=0)
    return np.allclose(first, second, rtol=0, atol=_ROUNDING * scale, equal_nan=True)
