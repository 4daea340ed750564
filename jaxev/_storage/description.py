"""A model as the calls that make it: the public name of each part, its arguments, and what it took from the fitted x.

A ready-made part needs no code here if it keeps each argument in `params`, or in an attribute of the same name.
"""

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxev import noise, priors, terms
from jaxev._model.arrays import Encoder
from jaxev._model.binding import Binding
from jaxev._model.bound import BoundModel
from jaxev._model.free import Free
from jaxev._model.functions import is_users
from jaxev._model.part import Part, Ref
from jaxev._model.term import Term
from jaxev.noise.autoregressive import Clock, RowNumbers

Node = dict[str, Any]

CUSTOM = "custom"
"""The kind of a prior or a noise model of the user's own class."""

PARTS: dict[str, Any] = {
    "Term": Term,
    **{name: getattr(module, name) for module in (terms, priors, noise) for name in module.__all__},
}
"""All that a description can call."""

TRAITS = ("scales", "relative", "levelled", "correlated", "link", "requirement", "no_mode_advice")
"""What the printed numbers and messages take from the class of a prior or a noise model."""

_ATTRIBUTES = {"by": "on"}
"""The arguments that are kept under another name."""


class Describer:
    """Describes the parts of one model. Its `Free` objects are numbered, since parts may share them."""

    def __init__(self, integrating: bool):
        self.integrating = integrating
        self.frees: list[Free] = []

    def model(self, parts: Sequence[Part], encoders: Sequence[Encoder | None]) -> Node:
        """The parts are the terms and then the noise. Those of the user's own classes have met x."""
        *of_terms, of_noise = map(self._part, parts, encoders)
        return {"terms": of_terms, "noise": of_noise, "free": [self._free(free) for free in self.frees]}

    def _free(self, free: Free) -> Node:
        """A fit ignores the prior, and so does not come to depend on its code."""
        prior = free.prior if self.integrating else None
        return {
            "low": free.low,
            "high": free.high,
            "init": free.init,
            "log": free.log,
            "tied": free.tied,
            "prior": prior,
        }

    def _number(self, free: Free) -> int:
        if free not in self.frees:
            self.frees.append(free)
        return self.frees.index(free)

    def _part(self, part: Any, encoder: Encoder | None = None) -> Node:
        kind, params = _kind(part), dict(part.params)
        node: Node = {"kind": kind, "options": {} if kind == CUSTOM else _options(part, kind)}
        if kind == "Covariance" and part.fn is None:
            matrix = params.pop("covariance")
            node["options"]["matrix"] = None if isinstance(matrix, Free) else matrix
        node["fixed"] = {keyword: value for keyword, value in params.items() if not isinstance(value, Free)}
        node["free"] = {keyword: self._number(value) for keyword, value in params.items() if isinstance(value, Free)}
        if isinstance(part, Term):
            node["prior"] = self._part(part.prior)
        if kind == CUSTOM:
            node |= {"base": ready_made_base(type(part)), "traits": traits(part), "part": part.replace(params={})}
        if is_users(part) and encoder is not None:
            node["reader"] = encoder
        if is_users(part) and isinstance(part, Term):
            node |= {"group": part.group, "univariate": part.univariate}
        return node


def _kind(part: Part) -> str:
    if isinstance(part, Term):
        return part.fn.__name__.lstrip("_") if part.ready_made and not is_users(part) else "Term"
    return CUSTOM if is_users(part) else type(part).__name__


def _options(part: Any, kind: str) -> Node:
    """The arguments that are not parameters."""
    maker = PARTS[kind].__init__ if isinstance(PARTS[kind], type) else PARTS[kind]
    names = [*inspect.signature(maker).parameters, *["on", "count", "name"] * isinstance(part, Term)]
    attributes = {name: _ATTRIBUTES.get(name, name) for name in names if name not in {"prior", "params", *part.params}}
    options = {name: getattr(part, attribute) for name, attribute in attributes.items() if hasattr(part, attribute)}
    if kind == "Penalty":
        options["matrix"] = penalty_matrix(part.root, part.null)
    if kind == "Covariance":
        options["matrix"] = part.fn
    if kind == "AR1":
        del options["lag"]  # It may come from x.
    return options


def penalty_matrix(root: np.ndarray, null: Sequence[bool]) -> np.ndarray:
    """V Λ Vᵀ, from the root V Λ^−½ of its pseudo-inverse."""
    columns = root[:, ~np.array(null, bool)]
    columns = columns / np.sum(columns**2, axis=0)
    return columns @ columns.T


def ready_made_base(cls: type) -> str:
    return next(base.__name__ for base in cls.__mro__ if PARTS.get(base.__name__) is base)


def traits(part: Part) -> Node:
    """With its single numbers, words and functions, which a ready-made base may read."""
    simple = bool | int | float | str | np.generic | None
    own = {name: value for name, value in vars(part).items() if isinstance(value, simple) or name == "fn"}
    return own | {name: getattr(part, name) for name in TRAITS if hasattr(part, name)}


def describe(binding: Binding) -> Node:
    recipe, model, reader = binding.recipe, binding.model, binding.reader
    assert recipe is not None
    encoders = [*reader.terms, reader.noise]
    description = Describer(model.integrating).model(recipe.parts, encoders)
    for node, encoder, bound in zip(nodes(description), encoders, [*model.blocks, model.noise], strict=True):
        if "reader" not in node:
            node["learned"] = _learned(encoder, bound)
    for node, block in zip(description["terms"], model.blocks, strict=True):
        node["width"] = block.width
        if node["prior"]["kind"] == CUSTOM:
            node["prior"]["traits"] |= {"flat": block.prior.flat, "shapes": _shapes(block.prior, model)}
    if description["noise"]["kind"] == CUSTOM:
        description["noise"]["traits"]["shapes"] = _shapes(model.noise, model)
    return description | {
        "criterion": model.criterion.name,
        "integrating": model.integrating,
        "concentrated": model.concentrated,
        "entries": entries(model),
        "starts": _needed_starts(recipe.starts, description, model),
        "columns": reader.columns,
        "units": reader.units,
        "seen": recipe.seen,
    }


def nodes(description: Node) -> list[Node]:
    """The terms and then the noise."""
    return [*description["terms"], description["noise"]]


def entries(model: BoundModel) -> list[list]:
    """The name and the number of entries of each tuned parameter, in the order in which arrays hold them."""
    return [[parameter.name, parameter.size] for parameter in model.layout.parameters]


def _needed_starts(starts: Node, description: Node, model: BoundModel) -> Node:
    """Those of the parameters whose own `init` does not give their structure."""
    described = [*nodes(description), *(term["prior"] for term in description["terms"])]
    bound = [*model.blocks, model.noise, *(block.prior for block in model.blocks)]
    with_init = {
        part.params[keyword].name
        for node, part in zip(described, bound, strict=True)
        for keyword, number in node["free"].items()
        if keyword in part.params and description["free"][number]["init"] is not None
    }
    return {name: start for name, start in starts.items() if name not in with_init}


def _shapes(part: Part, model: BoundModel) -> dict[str, tuple[int, ...]]:
    shapes = {parameter.name: parameter.shape for parameter in model.layout.parameters}
    return {keyword: shapes.get(ref.name, ()) for keyword, ref in part.params.items() if isinstance(ref, Ref)}


def _learned(encoder: Encoder, bound: Any) -> Node:
    """What a ready-made part took from the fitted x, as its `recall` takes it."""
    if isinstance(encoder, RowNumbers):
        return {"times": encoder.kept().fitted}
    if isinstance(encoder, Clock):
        return {"clock": {"first": encoder.first, "step": encoder.step, "regular": encoder.regular}, "lag": bound.lag}
    held = vars(getattr(encoder, "__self__", encoder))
    if "levels" in held:
        return {"labels": held["levels"].labels}
    return {"knots": held["knots"]} if "knots" in held else {}
