"""A tree of Python values as JSON and named arrays, and back.

JSON holds what it can as it is. Anything else is an object with the key "$", which names its type. Code, and objects
of unknown classes, are set aside: the document holds only a substitute for each.
"""

import datetime
import math
import re
from collections import OrderedDict, namedtuple
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxev._io.borrowed import compact
from jaxev._storage import labelled

_TAG = "$"
_CALENDAR = {"datetime": datetime.datetime, "date": datetime.date, "time": datetime.time}
_INLINE_KINDS = "biufU"
"""Single values of these NumPy kinds stand in the JSON, not in an array of their own."""


class Absent(str):
    """The name of a function or an object that a file does not hold."""


@jax.tree_util.register_pytree_with_keys_class
class Leaves(dict):
    """The leaves of a pytree whose class a file does not hold: by path, in their order."""

    def tree_flatten_with_keys(self) -> tuple[list, tuple]:
        return [(jax.tree_util.DictKey(path), leaf) for path, leaf in self.items()], tuple(self)

    @classmethod
    def tree_unflatten(cls, paths: tuple, leaves: list) -> "Leaves":
        return cls(zip(paths, leaves, strict=True))


_DICTS: dict[str, type] = {"dict": dict, "ordered dict": OrderedDict, "leaves": Leaves}
_TAGS_OF_DICTS = {cls: tag for tag, cls in _DICTS.items()}


class Document(NamedTuple):
    tree: Any
    """What `json` can write."""
    arrays: Mapping[str, np.ndarray]
    objects: Sequence[Any] = ()
    """Those that were set aside. Without them, their substitutes are read."""

    @classmethod
    def of(cls, value: Any) -> "Document":
        writer = _Writer()
        return cls(writer.node(value, ""), writer.arrays, writer.objects)

    def value(self) -> Any:
        return _read(self.tree, self)


def is_plain(value: Any) -> bool:
    """Whether a file holds all of it."""
    writer = _Writer()
    writer.node(value, "")
    return writer.plain


class _Writer:
    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self.objects: list[Any] = []
        self.plain = True
        self._written: dict[int, tuple[Any, dict]] = {}

    def node(self, value: Any, path: str) -> Any:
        """An array is named after its `path` in the tree."""
        if value is None or type(value) in (bool, int, str):
            return value
        if type(value) is float:
            return value if math.isfinite(value) else {_TAG: "float", "value": str(value)}
        if type(value) is list:
            return self._items(value, path)
        if type(value) is dict and all(type(key) is str and key != _TAG for key in value):
            return {key: self.node(item, f"{path}/{key}") for key, item in value.items()}
        if isinstance(value, np.ndarray | np.generic | jax.Array):
            return self._array(value, path)
        if found := _fields(value) or labelled.fields(value):
            tag, fields = found
            self.plain &= tag not in ("absent", "leaves")
            return {_TAG: tag, **self.node(fields, path)}
        self.plain = False
        self.objects.append(value)
        return {_TAG: "object", "index": len(self.objects) - 1, "substitute": self.node(_substitute(value), path)}

    def _items(self, items: Sequence, path: str) -> list:
        return [self.node(item, f"{path}/{index}") for index, item in enumerate(items)]

    def _array(self, value: Any, path: str) -> dict:
        """An array that the tree holds twice is written once."""
        if id(value) not in self._written:
            self._written[id(value)] = value, self._new_array(value, path)
        return self._written[id(value)][1]

    def _new_array(self, value: Any, path: str) -> dict:
        if isinstance(value, np.ma.MaskedArray):
            return {_TAG: "masked", **self.node({"data": value.data, "mask": np.ma.getmaskarray(value)}, path)}
        if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            fields = {"data": jax.random.key_data(value), "impl": str(jax.random.key_impl(value))}
            return {_TAG: "random key", **self.node(fields, path)}
        array = np.asarray(value)
        if array.dtype.kind in "OT":
            return {_TAG: "object array", "shape": list(array.shape), "items": self._items(list(array.flat), path)}
        tag = "scalar" if isinstance(value, np.generic) else "array"
        if not array.ndim and array.dtype.kind in _INLINE_KINDS:
            return {_TAG: tag, "dtype": array.dtype.str, "value": self.node(array.item(), path)}
        name = re.sub(r"[^\w/-]", "_", path.strip("/"), flags=re.ASCII)
        while name in self.arrays:
            name += "_"
        self.arrays[name] = compact(array)
        return {_TAG: tag, "name": name, "shape": list(array.shape)}


def _fields(value: Any) -> tuple[str, dict[str, Any]] | None:
    """The tag and the fields of a value of the standard library that JSON lacks."""
    if isinstance(value, Absent):
        return "absent", {"name": str(value)}
    if type(value) is tuple:
        return "tuple", {"items": list(value)}
    if tag := _TAGS_OF_DICTS.get(type(value)):
        return tag, {"keys": list(value), "values": list(value.values())}
    if isinstance(value, dict) and type(value).__module__.startswith("jaxev."):
        return _fields(OrderedDict(value))
    if isinstance(value, range):
        return "range", {"start": value.start, "stop": value.stop, "step": value.step}
    if isinstance(value, Fraction):
        return "fraction", {"value": str(value)}
    if type(value) is bytes:
        return "bytes", {"value": value.hex()}
    if type(value) in _CALENDAR.values():
        return type(value).__name__, {"value": value.isoformat()}
    if type(value) is datetime.timedelta:
        return "timedelta", {"microseconds": value // datetime.timedelta(microseconds=1)}
    if isinstance(value, _Record):
        return "named tuple", {"name": value.name, "fields": value.fields}
    return None


class _Record(NamedTuple):
    """A named tuple without its class."""

    name: str
    fields: dict[str, Any]


def _substitute(value: Any) -> Any:
    """What a file holds in place of an object: its numbers if it has any, and else its name."""
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return _Record(type(value).__name__, dict(zip(value._fields, value, strict=True)))
    if isinstance(value, Mapping):
        return OrderedDict(value.items())
    leaves = jax.tree.leaves_with_path(value)
    if leaves and all(path and isinstance(leaf, np.ndarray | np.generic | jax.Array) for path, leaf in leaves):
        return Leaves((jax.tree_util.keystr(path, simple=True, separator="."), leaf) for path, leaf in leaves)
    if callable(value):
        return Absent(getattr(value, "__name__", type(value).__name__))
    return Absent(type(value).__name__ if type(value).__repr__ is object.__repr__ else value)


def _read(node: Any, document: Document) -> Any:
    if isinstance(node, list):
        return [_read(item, document) for item in node]
    if not isinstance(node, dict):
        return node
    if node.get(_TAG) == "object":
        return document.objects[node["index"]] if document.objects else _read(node["substitute"], document)
    fields = {key: _read(item, document) for key, item in node.items() if key != _TAG}
    return _made(node[_TAG], fields, document.arrays) if _TAG in node else fields


def _made(tag: str, fields: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> Any:
    match tag:
        case "array" | "scalar":
            array = _array(fields, arrays)
            return array if tag == "array" else array[()]
        case "object array":
            return np.fromiter(fields["items"], object).reshape(fields["shape"])
        case "masked":
            return np.ma.masked_array(fields["data"], fields["mask"])
        case "random key":
            return jax.random.wrap_key_data(fields["data"], impl=fields["impl"])
        case "float":
            return float(fields["value"])
        case "tuple":
            return tuple(fields["items"])
        case "named tuple":
            return namedtuple(fields["name"], fields["fields"], rename=True)(*fields["fields"].values())
        case "dict" | "ordered dict" | "leaves":
            return _DICTS[tag](zip(fields["keys"], fields["values"], strict=True))
        case "range":
            return range(fields["start"], fields["stop"], fields["step"])
        case "fraction":
            return Fraction(fields["value"])
        case "bytes":
            return bytes.fromhex(fields["value"])
        case "datetime" | "date" | "time":
            return _CALENDAR[tag].fromisoformat(fields["value"])  # type: ignore[attr-defined]
        case "timedelta":
            return datetime.timedelta(**fields)
        case "absent":
            return Absent(fields["name"])
    return labelled.made(tag, fields)


def _array(fields: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    if "value" in fields:
        return np.array(fields["value"], fields["dtype"])
    array = arrays[fields["name"]]
    return array if list(array.shape) == fields["shape"] else np.broadcast_to(array, fields["shape"])
