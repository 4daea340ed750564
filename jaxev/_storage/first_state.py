"""The state of a result that release a2c7506 pickled, from its stand-in, which has that release's attributes."""

import types
from typing import Any

import jax
import numpy as np

from jaxev._model.part import Part
from jaxev._storage.data import left_out
from jaxev._storage.description import CUSTOM, PARTS, Node, penalty_matrix, ready_made_base, traits
from jaxev._storage.document import Absent, Leaves
from jaxev._storage.first_release import STATUSES, Inert

_ESTIMATE = ("params", "params_cov", "theta", "root", "sensitivity", "inflation", "cost", "points", "status")
_EVIDENCE = ("log_value", "error", "kind", "method", "truncated", "pole_mass")
_OPTIONS = {
    "Gaussian": ("relative",),
    "ARD": ("relative",),
    "Penalty": ("relative",),
    "Covariance": ("relative",),
    "Poisson": ("link",),
    "AR1": ("on",),
    "Varying": ("fn", "on"),
    "Dense": ("kernel", "on"),
}
"""The arguments of priors and noise models that are not parameters."""


def state_of(old: Any) -> Node:
    name = type(old).__name__
    return {"type": name, **_STATES[name](old)}


def is_result(old: Any) -> bool:
    return isinstance(old, Inert) and _is_ours(type(old)) and type(old).__name__ in _STATES


def _is_ours(code: Any) -> bool:
    return str(getattr(code, "__module__", "")).startswith("jaxev.")


def _is_a(value: Any, name: str) -> bool:
    return type(value).__name__ == name and _is_ours(type(value))


def _statuses(status: Any) -> Node | None:
    if status is None:
        return None
    codes = STATUSES.index(status.name) if hasattr(status, "name") else status
    return {"codes": np.asarray(codes), "names": {name: code for code, name in enumerate(STATUSES)}}


def _fit(old: Any) -> Node:
    """That release gave no causes, and took an interval's degrees of freedom from the residuals alone."""
    estimate = dict(zip(_ESTIMATE, old._estimate.arguments, strict=True))
    total = len(estimate["params"])
    estimate |= {"status": _statuses(estimate["status"]), "cause": None, "culprit": None, "dof": np.zeros((total, 0))}
    estimate |= {"added": np.zeros((total, 0, 0)), "units": np.zeros_like(estimate["params"])}
    return {"data": _data(old._data), "estimate": estimate}


def _curve(old: Any) -> Node:
    return {"grids": old.grids, "cost": old.cost, "best": _fit(old.best), "fits": _fit(old.fits)}


def _study(old: Any) -> Node:
    fields = ("trials", "first", "second", "fourth", "covered")
    return {
        name: _numbers(getattr(old, name)) for name in ("trials", "seed", "truth", "bound", "estimates", "stderr")
    } | {
        "counts": {status.name: count for status, count in old.counts.items()},
        "status": _statuses(old.status),
        "tallies": {name: dict(zip(fields, tally.arguments, strict=True)) for name, tally in old._tallies.items()},
    }


def _evidence(old: Any) -> Node:
    found = {name: getattr(old, name) for name in _EVIDENCE}
    return found | {"status": _statuses(old.status), "labels": _labels(old._y_labels), "messages": None}


def _draws(integration: Any) -> Node:
    log_value, *_, tuned, seeds = integration.outcome.arguments
    return {"data": _data(integration.data), "tuned": tuned, "seeds": seeds, "log_value": log_value}


def _samples(old: Any) -> Node:
    found = {"params": _numbers(old.params), "theta": old.theta, "effective": old.effective}
    return found | {"evidence": _evidence(old.evidence), "draws": _draws(old._integration)}


def _comparison(old: Any) -> Node:
    parts = zip(old.weights.items(), old.evidences.values(), old._integrations.values(), strict=True)
    models = [
        {"name": name, "weight": weight, "evidence": _evidence(evidence), "draws": _draws(integration)}
        for (name, weight), evidence, integration in parts
    ]
    return {"models": models}


def _tuned(old: Any) -> Node:
    params, cost, status, theta = old.arguments
    return {"params": _numbers(params), "cost": cost, "status": _statuses(status), "theta": theta}


def _density(old: Any) -> Node:
    """It kept no reader of x, which it does not need."""
    model, arrays, typical, log_det = old._arguments
    common = _arrays(arrays)
    batched = {"x": None, "y": common["y"][None], "yerr": None}
    description = _Model(model, {}).description([None] * len(model.blocks), None, common["x"])
    names = tuple(node["kind"] for node in description["terms"])
    data = _data_state(description, common | {"y": None}, batched, names) | {
        "shape": (),
        "labels": None,
        "abscissa": None,
    }
    return {"data": data, "initial": old.initial, "typical": typical, "log_det": log_det}


_STATES = {
    "Fit": _fit,
    "Curve": _curve,
    "Study": _study,
    "Evidence": _evidence,
    "Samples": _samples,
    "Comparison": _comparison,
    "Tuned": _tuned,
    "LogDensity": _density,
}


def _labels(labels: Any) -> Any:
    """They are inert if their library is missing."""
    return None if isinstance(labels, Inert) else labels


def _numbers(tree: Any) -> Any:
    """A pytree, with only the arrays of any node whose class is missing."""

    def revived(node: Any) -> Any:
        if not isinstance(node, Inert):
            return node
        fields = dict(enumerate(node.arguments)) or vars(node)
        found = Leaves((str(name), _numbers(value)) for name, value in fields.items() if name != "arguments")
        return jax.tree.map(lambda leaf: leaf if hasattr(leaf, "shape") else None, found)

    return jax.tree.map(revived, tree) if any(isinstance(leaf, Inert) for leaf in jax.tree.leaves(tree)) else tree


def _arrays(old: Any) -> Node:
    inputs, y, yerr, *_ = old.arguments
    x = inputs and {"terms": _numbers(inputs.arguments[0]), "noise": _numbers(inputs.arguments[1])}
    return {"x": x, "y": _values(y), "yerr": _values(yerr)}


def _values(array: Any) -> Any:
    if not _is_a(array, "StoredRows"):
        return array
    return left_out((len(array.rows), array.points)) if array.source is None else array.source


def _data(old: Any) -> Node:
    model, reader, _, rows, starts = old.binding.arguments
    common, batched = _arrays(old.common), _arrays(old.batched)
    description = _Model(model, starts).description(reader.terms, reader.noise, common["x"] or batched["x"])
    abscissa = old.abscissa and dict(zip(("on", "name", "values", "alone"), old.abscissa.arguments, strict=True))
    return _data_state(description, common, batched, old.term_names) | {
        "shape": old.shape,
        "points": rows,
        "labels": _labels(old.y_labels),
        "abscissa": abscissa and abscissa | {"batched": abscissa["values"].ndim > 1},
    }


def _data_state(description: Node, common: Node, batched: Node, term_names: tuple[str, ...]) -> Node:
    typed = [leaf for leaf in jax.tree.leaves([batched, common]) if hasattr(leaf, "dtype")]
    return {
        "model": description,
        "points": np.shape(batched["y"])[-1] if np.ndim(batched["y"]) else None,
        "dtype": typed[0].dtype.name if typed else "float64",
        "common": common,
        "batched": batched,
        "term_names": term_names,
        "origins": {"given": (0.0,) * len(term_names), "shifts": {}, "kept": []},
    }


def _code(value: Any) -> Any:
    """The user's function or object, or its name if it is missing."""
    if isinstance(value, type) and issubclass(value, Inert):
        return Absent(value.__name__)
    if isinstance(value, Inert):
        return Absent("function" if type(value).__module__.startswith("cloudpickle") else type(value).__name__)
    return value


def _encoder(old: Any) -> Any:
    """How a part of the user's class reads x. A method that it inherited is now today's."""
    if isinstance(old, types.MethodType) and _is_ours(old.__func__):
        return getattr(old.__self__, "_encode", Absent(type(old.__self__).__name__))
    return Absent("meet") if isinstance(getattr(old, "__func__", old), Inert) else _code(old)


class _Model:
    """Works back from a bound model, whose `Free` objects had become entries of a flat vector."""

    def __init__(self, bound: Any, starts: dict[str, Any]):
        self.bound, self.starts = bound, starts
        self.parameters = {parameter.name: parameter for parameter in bound.layout.parameters}
        self.concentrated = bound.level_bounds is not None
        self.names = [*self.parameters, *["sigma"] * self.concentrated]

    def description(self, encoders: Any, noise_encoder: Any, x: Node) -> Node:
        bound, level = self.bound, self.bound.level_bounds
        sizes = [self._size(parameter) for parameter in self.parameters.values()]
        pieces = [np.split(np.asarray(ends), np.cumsum(sizes, dtype=int))[:-1] for ends in (bound.low, bound.high)]
        frees = list(map(self._free, self.parameters.values(), *pieces))
        if self.concentrated:
            low, high = np.sqrt(level)
            frees.append({"low": low, "high": high, "init": None, "log": False, "tied": False, "prior": None})
        return {
            "terms": list(map(self._term, range(len(bound.blocks)), encoders, x["terms"])),
            "noise": self._noise(noise_encoder, x["noise"]),
            "free": frees,
            "criterion": "profile" if vars(bound).get("profile") else "integrated",
            "integrating": bool(vars(bound).get("integrating")),
            "concentrated": self.concentrated,
            "entries": [[name, size] for name, size in zip(self.parameters, sizes, strict=True)],
            "starts": {},
            "columns": None,
            "units": None,
            "seen": None,
            "check": None,
        }

    @staticmethod
    def _role(parameter: Any) -> str:
        """The first word of the role's description: "changes", "any", or that after an article."""
        words = parameter.role.arguments[0].split()
        return words[1] if words[0] == "a" else words[0]

    def _size(self, parameter: Any) -> int:
        if self._role(parameter) == "covariance":
            return parameter.shapes[0][0] * (parameter.shapes[0][0] + 1) // 2
        return sum(int(np.prod(shape)) for shape in parameter.shapes)

    def _free(self, parameter: Any, low: np.ndarray, high: np.ndarray) -> Node:
        prior = _code(parameter.density) if vars(self.bound).get("integrating") else None
        free = {"init": None, "log": parameter.log, "tied": parameter.components is None, "prior": prior}
        if self._role(parameter) == "standard":
            low, high = np.sqrt(low), np.sqrt(high)
        if self._role(parameter) == "covariance" or not low.size:
            return free | {"low": -np.inf, "high": np.inf}
        if (template := self._pytree(parameter, np.clip(1.0, low[0], high[0]))) is not None:
            return free | {"low": low[0], "high": high[0], "init": template}
        return free | {"low": low.reshape(parameter.shapes[0]), "high": high.reshape(parameter.shapes[0])}

    def _pytree(self, parameter: Any, value: float) -> Any:
        """A start of the parameter's structure, if that is more than an array."""
        leaves = [np.full(shape, value) for shape in parameter.shapes]
        if not isinstance(parameter.structure, Inert):
            return parameter.structure.unflatten(leaves) if parameter.structure.num_nodes > 1 else None
        start = _numbers(self.starts.get(parameter.name))
        if start is None or hasattr(start, "shape"):
            return leaves if len(leaves) > 1 else None
        structure: Any = jax.tree.structure(start)
        return structure.unflatten(leaves) if structure.num_leaves == len(leaves) else leaves

    def _params(self, part: Any) -> Node:
        params = vars(part)["params"]
        numbers = {keyword: self.names.index(ref.name) for keyword, ref in params.items() if _is_a(ref, "Ref")}
        fixed = {keyword: value for keyword, value in params.items() if keyword not in numbers}
        return {
            "fixed": {keyword: _code(value) for keyword, value in fixed.items()},
            "free": dict(sorted(numbers.items(), key=lambda item: item[1])),
        }

    def _term(self, index: int, encoder: Any, x: Any) -> Node:
        block = self.bound.blocks[index]
        given = vars(getattr(encoder, "__self__", Inert()))
        # A term without components kept none of its prior's parameters.
        prior = self._prior(block.prior) if block.count else {"kind": "Flat", "options": {}, "fixed": {}, "free": {}}
        node: Node = self._params(block) | {"prior": prior, "width": block.width, "learned": {}}
        own = [name for name, p in self.parameters.items() if p.terms[:1] == (index,)]
        each = any(ref.each for ref in block.params.values() if _is_a(ref, "Ref"))
        name = own[0].rpartition(".")[0] or None if own else given.get("name")
        options = {"count": block.count if each or block.count != 1 else None, "name": name}
        options |= {"on": given["on"]} if "on" in given else {}
        if not _is_ours(block.fn):
            options |= {"fn": _code(block.fn), "pointwise": block.pointwise}
            if encoder is not None and not _is_ours(type(getattr(encoder, "__self__", None))):
                node |= {"reader": _encoder(encoder), "group": given.get("group"), "univariate": False}
            return node | {"kind": "Term", "options": options}
        kind = block.fn.__name__.lstrip("_")
        if kind == "splines":
            options |= {"size": block.width, "degree": given.get("degree", 0)}
            node["learned"] = {"knots": given.get("knots")}
        if kind == "groups":
            labels = np.arange(node["fixed"].pop("levels"))
            options["slopes"] = given.get("slopes", list(range(len(x) - 1)))
            node["learned"] = {"labels": given["levels"].labels if given else labels}
        return node | {"kind": kind, "options": options}

    def _part(self, part: Any) -> Node:
        """A prior or a noise model."""
        if not _is_ours(type(part)):
            return self._custom(part)
        kind = "Poisson" if _is_a(part, "_Photons") else type(part).__name__
        options = {name: _code(vars(part)[name]) for name in _OPTIONS.get(kind, ())}
        return self._params(part) | {"kind": kind, "options": options}

    def _custom(self, part: Any) -> Node:
        node: Node = self._params(part) | {"kind": CUSTOM, "options": {}}
        free = {keyword: self.parameters.get(self.names[number]) for keyword, number in node["free"].items()}
        shapes = {keyword: parameter.shapes[0] if parameter else () for keyword, parameter in free.items()}
        is_noise = part is self.bound.noise
        if isinstance(part, Part):
            declared = any("relative" in vars(one) for one in (part, *type(part).__mro__) if one is not PARTS["Prior"])
            # A prior was relative unless it said otherwise.
            part = part.replace(params={}, **({} if declared or is_noise else {"relative": True}))
            known = traits(part) | ({} if is_noise else {"flat": part.flat})
            return node | {"part": part, "base": ready_made_base(type(part)), "traits": known | {"shapes": shapes}}
        # The class is missing, so its traits are inferred from what was made of them.
        scales = tuple(keyword for keyword, p in free.items() if p is None or self._role(p) == "standard")
        inferred = {"scales": scales, "relative": self.concentrated, "levelled": self.concentrated, "shapes": shapes}
        return node | {"part": _code(part), "base": "Noise" if is_noise else "Prior", "traits": inferred}

    def _prior(self, prior: Any) -> Node:
        node = self._part(prior)
        if node["kind"] == "Penalty":
            node["options"]["matrix"] = penalty_matrix(prior.root, prior.null)
        if node["kind"] == "Covariance":
            node["options"]["matrix"] = node["fixed"].pop("covariance", None) if prior.fn is None else _code(prior.fn)
            node["free"] = {} if prior.fn is None else node["free"]
        return node

    def _noise(self, encoder: Any, x: Any) -> Node:
        noise = self.bound.noise
        node: Node = self._part(noise) | {"learned": {}}
        if node["kind"] == CUSTOM:
            node["reader"] = _encoder(encoder)
        if node["kind"] == "Poisson":
            node["options"]["fractional"] = True  # That release took any count that is not negative.
        if node["kind"] == "Jitter" and noise.on is not None:
            node["options"]["by"] = noise.on
            node["learned"] = {"labels": encoder.levels.labels if encoder else np.arange(noise.labels)}
        if node["kind"] == "AR1" and noise.on is None:
            node["learned"] = {"times": encoder and _labels(encoder.fitted)}
        elif node["kind"] == "AR1":
            gaps = np.diff(np.sort(x, axis=-1), axis=-1)
            regular = not np.any(gaps % 1 > 0)
            node["learned"] = {"clock": {"first": 0.0, "step": 1.0, "regular": regular}, "lag": 1.0}
        return node
