"""A digest of a key of compiled code, which is the same in every process and differs for keys that differ.

It covers only values whose meaning is fixed by their contents and by the installed packages. Anything else, such as a
user's function or class, could mean something different in the next process under the same name, and has no digest.
"""

import dataclasses
import hashlib
import struct
import sys
from enum import Enum
from functools import lru_cache, partial, reduce
from typing import Any

import jax
import numpy as np
from jax.sharding import Sharding
from jax.tree_util import DictKey, FlattenedIndexKey, GetAttrKey, PyTreeDef, SequenceKey

_FIXED_PACKAGES = ("jaxev", "jax", "jaxlib", "numpy", "builtins")
"""Their code is part of the name of every entry on disk, so their functions and classes are known by name."""

_PATH_KEYS = (DictKey, FlattenedIndexKey, GetAttrKey, SequenceKey)
_OTHER_TYPES = (type(None), partial, PyTreeDef, jax.Device, *_PATH_KEYS)


class OpaqueError(Exception):
    """The value holds something that cannot be recognised in another process."""


def has_cache_key(value: Any) -> bool:
    """Whether the value's attribute `cache_key` stands for it."""
    return not isinstance(value, type) and type(value).__module__.startswith("jaxev.") and hasattr(value, "cache_key")


def fingerprint(value: Any, stand_ins: dict[str, Any] | None = None) -> str:
    """Raises `OpaqueError`. Each object within that has a `cache_key` is put in `stand_ins`, by fingerprint."""
    return hashlib.sha256(ascii(_spelled(value, {} if stand_ins is None else stand_ins)).encode()).hexdigest()


def _spelled(value: Any, stand_ins: dict[str, Any]) -> Any:
    """Nested tuples of None, integers, text and bytes, whose printed form is exact. Each begins with a type's name."""
    kind: Any = type(value)
    if value is None or kind in (bool, int, str, bytes):
        return value
    if kind is tuple:
        return "tuple", *[_spelled(part, stand_ins) for part in value]
    if kind is float:
        return "float", struct.pack("<d", value)
    if isinstance(value, np.dtype):
        return "dtype", repr(value)
    if kind is np.ndarray or isinstance(value, np.generic):
        if value.dtype.hasobject:
            raise OpaqueError(value)
        return _type_name(kind), repr(value.dtype), value.shape, hashlib.sha256(value.tobytes()).digest()
    if has_cache_key(value):
        digest = fingerprint((kind, value.cache_key), stand_ins)
        stand_ins[digest] = value
        return "cache_key", digest
    if isinstance(value, Sharding) and kind.__name__ == "SingleDeviceSharding":
        return "one device", _spelled((*value.device_set, value.memory_kind), stand_ins)
    if kind is frozenset:
        return "frozenset", *sorted(fingerprint(item, stand_ins) for item in value)
    if (parts := _parts(value)) is None:
        return "named", _type_name(value) if isinstance(value, type) else _name(value)
    return _type_name(kind), *[_spelled(part, stand_ins) for part in parts]


def _parts(value: Any) -> Any:
    """All that tells a compound value from others of its type; None for any other value."""
    kind = type(value)
    if kind is list or (isinstance(value, tuple) and hasattr(kind, "_fields")):
        return value
    if kind is PyTreeDef:
        return value.node_data(), *value.children()
    if kind is dict:
        return value.items()
    if kind in (slice, range):
        return value.start, value.stop, value.step
    if kind is complex:
        return value.real, value.imag
    if kind is partial:
        return value.func, value.args, value.keywords
    if kind is jax.ShapeDtypeStruct:
        return value.shape, value.dtype, value.weak_type, value.sharding
    if kind is jax.Device:
        return value.platform, value.id
    if kind in _PATH_KEYS:
        return [getattr(value, name) for name in kind.__match_args__]
    if isinstance(value, Enum):
        return (value.name,)
    if dataclasses.is_dataclass(kind):
        return [getattr(value, field.name) for field in dataclasses.fields(kind)]
    return None


@lru_cache(maxsize=None, typed=True)
def _type_name(kind: Any) -> str:
    """The cache is typed because `jnp.float64` equals `np.float64`."""
    return kind.__name__ if kind in _OTHER_TYPES else _name(kind)


def _name(value: Any) -> str:
    """Of a function or a class of a fixed package. A closure or a wrapper is not what its name leads to."""
    module, name = getattr(value, "__module__", None), getattr(value, "__qualname__", None)
    if isinstance(module, str) and isinstance(name, str) and module.partition(".")[0] in _FIXED_PACKAGES:
        found = reduce(lambda owner, part: getattr(owner, part, None), name.split("."), sys.modules.get(module))
        if found is value:
            return f"{module}:{name}"
    raise OpaqueError(value)
