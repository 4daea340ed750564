"""The state of a model with its data."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxev._io.abscissa import Abscissa
from jaxev._io.borrowed import Borrowed, LeftOut
from jaxev._io.data import Arrays, Data
from jaxev._io.origins import Origins
from jaxev._io.stored import StoredRows
from jaxev._model.binding import Binding
from jaxev._model.reader import Inputs
from jaxev._model.term import Model
from jaxev._runtime.precision import concretely
from jaxev._storage.binding import rebind, shapes_of
from jaxev._storage.description import Node, describe, nodes
from jaxev._storage.document import Absent, is_plain
from jaxev._storage.fingerprint import fingerprint, first_changed
from jaxev._storage.supply import mismatch, supplied

_MOST_STORED_BYTES = 2**26
"""Data on disk are copied into a stored result up to this size."""

_LEFT_OUT = "left out"
_SUPPLY = "Pass the model that was fitted, as in jaxev.load(path, model=model)"


def data_state(data: Data, params: Callable[[], np.ndarray]) -> Node:
    """`params` gives the entries as users see them, with a row for each data set, at which to check the user's code."""
    common, batched = (_arrays_state(arrays) for arrays in (data.common, data.batched))
    abscissa = data.abscissa and data.abscissa._replace(values=_values(data.abscissa.values))._asdict()
    return {
        "shape": data.shape,
        "points": data.binding.rows,
        "dtype": data.batched.y.dtype.name,
        "common": common,
        "batched": batched,
        "labels": data.y_labels,
        "term_names": data.term_names,
        "abscissa": abscissa,
        "origins": {"given": data.term_origins, "shifts": data.origins.shifts, "kept": sorted(data.origins.kept)},
        "model": data.description or _checked_description(data, params),
    }


def _arrays_state(arrays: Arrays) -> Node:
    inputs, y, yerr = jax.tree.map(_values, (arrays.inputs, arrays.y, arrays.yerr))
    return {"x": inputs and inputs._asdict(), "y": y, "yerr": yerr}


def _values(array: Any) -> Any:
    """The values; or only their shape, if they have changed since the fit, or are on disk and too large or closed."""
    if not isinstance(array, Borrowed | LeftOut | StoredRows):
        return array
    try:
        if not isinstance(array, StoredRows):
            return array.read()
        if np.prod(array.shape) * array.dtype.itemsize <= _MOST_STORED_BYTES:
            return array[:]
    except (OSError, RuntimeError, ValueError):
        pass
    return left_out(array.shape)


def left_out(shape: tuple[int, ...]) -> Node:
    return {_LEFT_OUT: list(shape)}


def _is_left_out(node: Any) -> bool:
    return isinstance(node, dict) and isinstance(node.get(_LEFT_OUT), list)


def _with_left_out(tree: Any, dtype: str) -> Any:
    def marked(node: Any) -> Any:
        return LeftOut(tuple(node[_LEFT_OUT]), np.dtype(dtype)) if _is_left_out(node) else node

    return jax.tree.map(marked, tree, is_leaf=_is_left_out)


def _checked_description(data: Data, params: Callable[[], np.ndarray]) -> Node:
    description = describe(data.binding)
    has_code = not is_plain([nodes(description), description["free"]])
    return description | {"check": _check(data, params()) if has_code and data.total else None}


def _check(data: Data, params: np.ndarray) -> Node | None:
    """What the user's code gave for the first data set with finite parameters; None if its x is lost."""
    chosen = np.argmax(np.isfinite(params).all(axis=1), keepdims=True)
    inputs = jax.tree.map(_values, data.common.inputs or data[chosen].batched.inputs)
    if any(map(_is_left_out, jax.tree.leaves(inputs, is_leaf=_is_left_out))):
        return None
    inputs = inputs if data.common.inputs else jax.tree.map(lambda leaf: leaf[0], inputs)
    check = {"params": np.nan_to_num(params[chosen[0]], nan=1).astype(data.batched.y.dtype), "x": inputs._asdict()}
    try:
        with concretely():
            binding = data.runnable(with_arrays=False).binding
    except RuntimeError:
        # The methods of a user's class have changed already, so what they gave is not known, and nothing can match.
        return check | {"values": {"class of a prior or the noise": np.zeros((0, 1))}}
    return check | {"values": _fingerprint(binding, check, data.weighted)}


def _fingerprint(binding: Binding, check: Node, weighted: bool) -> dict[str, np.ndarray]:
    return fingerprint(binding.model, check["params"], Inputs(**check["x"]), binding.rows, weighted)


def restore_data(state: Node, model: Model | None) -> Data:
    common, batched = (_arrays(state[part], state["dtype"]) for part in ("common", "batched"))
    description = state["model"] if model is None else supplied(state["model"], model)
    binding, refusal = _binding(description, state, common, batched, strict=model is not None)
    abscissa, origins = state["abscissa"], state["origins"]
    return Data(
        binding,
        state["shape"],
        common,
        batched,
        term_names=state["term_names"],
        abscissa=abscissa and Abscissa(**(abscissa | {"values": _with_left_out(abscissa["values"], "float64")})),
        y_labels=state["labels"],
        origins=Origins(origins["shifts"], kept=frozenset(origins["kept"])),
        term_origins=origins["given"],
        description=description,
        refusal=refusal,
    )


def _arrays(state: Node, dtype: str) -> Arrays:
    inputs = state["x"] and Inputs(**state["x"])
    return _with_left_out(Arrays(inputs, state["y"], state["yerr"], start=None), dtype)


def _binding(
    description: Node, state: Node, common: Arrays, batched: Arrays, strict: bool
) -> tuple[Binding, str | None]:
    """With the user's code if that is at hand and unchanged. Else with stand-ins and the reason, unless `strict`."""
    dtype, weighted = np.dtype(state["dtype"]), common.merge(batched).yerr is not None
    one = shapes_of(common.inputs or batched.inputs, int(common.inputs is None), dtype)
    arguments = description, one, state["points"], dtype, weighted
    if missing := _missing_code(description):
        refusal = f"this needs the code of {missing}, which the stored result did not bring. {_SUPPLY}"
        return rebind(*arguments, with_code=False), refusal
    try:
        binding, check = rebind(*arguments, with_code=True), description["check"]
        changed = check and first_changed(check["values"], _fingerprint(binding, check, weighted), state["term_names"])
    except Exception as error:  # The user's code may now raise anything.
        if strict:
            raise mismatch(f"it fails on the fitted x ({type(error).__name__}: {error})") from error
        refusal = f"the model's code has changed since this result was made, and now fails ({error!r}). {_SUPPLY}"
        return rebind(*arguments, with_code=False), refusal
    if not changed:
        return binding, None
    if strict:
        raise mismatch(f"{changed} gives other values")
    refusal = (
        f"{changed}, or a value that it reads, has changed since this result was made. Restore it and open the result "
        "again; a value that is passed as a fixed parameter stays with the result"
    )
    return rebind(*arguments, with_code=False), refusal


def _missing_code(description: Node) -> str:
    """The names of the functions and classes that are absent, for a message."""
    parts = [*nodes(description), *(term["prior"] for term in description["terms"])]
    places = [[part["options"], part["fixed"], part.get("part") or part.get("reader")] for part in parts]
    leaves = jax.tree.leaves([places, [free["prior"] for free in description["free"]]])
    return ", ".join(dict.fromkeys(repr(str(leaf)) for leaf in leaves if isinstance(leaf, Absent)))
