"""Notice when a value that a user's function closes over has changed, since compiled code holds the old one."""

import contextlib
import dis
import zlib
from collections.abc import Iterator
from functools import lru_cache, partial
from types import CodeType, FunctionType, MethodType, SimpleNamespace
from typing import Any

import jax
import numpy as np

from jaxev.model.free import Free
from jaxev.model.part import Part

_SAMPLED = 2**20
"""Of a larger array, this many entries are read."""


def fingerprint(part: Part) -> int:
    """Of the numbers and arrays that the part's functions read from globals and closures."""
    mark, seen = 0, dict[int, Any]()
    for fn in _functions(part):
        for data in _contents(fn, _home(fn), seen):
            mark = zlib.crc32(data, mark)
    return mark


def _functions(value: Any) -> Iterator[Any]:
    if isinstance(value, Part | Free):
        value = vars(value)
    if isinstance(value, dict | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _functions(item)
    elif callable(value) and not _home(value).startswith("jaxev."):
        yield value


def _home(fn: Any) -> str:
    return _home(fn.func) if isinstance(fn, partial) else getattr(fn, "__module__", None) or ""


def _contents(value: Any, home: str, seen: dict[int, Any]) -> Iterator[Any]:
    """Functions and objects are followed within the module `home`. Integers inside objects may be counters."""
    if isinstance(value, float | complex):
        yield repr(value).encode()
    elif isinstance(value, np.ndarray | np.generic | jax.Array) or hasattr(type(value), "to_frame"):
        if not isinstance(value, jax.core.Tracer) and getattr(value.dtype, "kind", "O") in "biufc":
            array = np.asarray(value)
            yield array.flat[:: array.size // _SAMPLED + 1].tobytes()
    elif id(value) not in seen:
        seen[id(value)] = value
        for item in _reachable(value, home):
            if isinstance(value, FunctionType) and isinstance(item, int | str):
                yield repr(item).encode()
            yield from _contents(item, home, seen)


def _reachable(value: Any, home: str) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        yield from value
    elif isinstance(value, dict) or hasattr(type(value), "iloc"):
        yield from (item for _, item in value.items())
    elif isinstance(value, partial):
        yield from (value.func, *value.args, *value.keywords.values())
    elif isinstance(value, MethodType):
        yield from (value.__func__, value.__self__)
    elif isinstance(value, FunctionType) and value.__module__ == home:
        read, written = _names(value.__code__)
        yield from (value.__globals__.get(name) for name in read if name not in written)
        yield from value.__defaults__ or ()
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):
                yield None if name in written else cell.cell_contents
    elif isinstance(value, SimpleNamespace) or type(value).__module__ == home:
        yield from getattr(value, "__dict__", {}).values()


@lru_cache(maxsize=256)
def _names(code: CodeType) -> tuple[list[str], set[str]]:
    """The globals that it reads; and the outer variables that it writes, which are its own state."""
    instructions = list(dis.get_instructions(code))
    read = [i.argval for i in instructions if i.opname == "LOAD_GLOBAL"]
    written = {i.argval for i in instructions if i.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            read, written = read + _names(inner)[0], written | _names(inner)[1]
    return read, written
