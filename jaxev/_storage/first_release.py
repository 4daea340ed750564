"""Version 0 of the format: the pickles of release a2c7506, which hold the attributes of its private classes.

They are read into inert stand-ins, which `first_state` then converts. Nothing of that release runs.
"""

import dis
import opcode
import pickle
from collections.abc import Callable
from functools import partial
from typing import Any

from jaxev._runtime.precision import concretely
from jaxev._storage.code import GuardedUnpickler, public_object
from jaxev._storage.results import RESULTS
from jaxev._uncertainty.status import Status

STATUSES = ("OK", "EXACT_FIT", "AT_BOUND", "DEGENERATE", "NOT_CONVERGED", "INVALID_DATA")
"""In the order of their numbers."""

_UNMOVED = ("jaxev.kernels", "jaxev.sklearn")
"""Modules whose contents the user's code may hold, and which have kept their names."""


class Inert:
    """Stands for any class or function. It keeps the attributes, or the fields of a named tuple, and does nothing."""

    arguments: tuple = ()

    def __new__(cls, *arguments: Any, **keywords: Any) -> "Inert":
        made = super().__new__(cls)
        made.arguments = arguments
        return made

    def __call__(self, *arguments: Any, **keywords: Any) -> "Inert":
        return Inert()

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state if isinstance(state, dict) else {"state": state})

    def __setitem__(self, key: Any, value: Any) -> None:
        vars(self)[str(key)] = value


def _inert_class(module: str, name: str) -> type:
    return type(name, (Inert,), {"__module__": module})


def looks_native(bytecode: bytes) -> bool:
    """Whether this Python could have compiled it. These pickles do not say which one did.

    Each version numbers its instructions, and pads them with room for caches, in its own way.
    """
    room: Any = getattr(opcode, "_inline_cache_entries", None)
    if room is None:
        return False
    operations, position, met = bytecode[::2], 0, set()
    while position < len(operations):
        name = dis.opname[operations[position]]
        caches = room.get(name, 0) if isinstance(room, dict) else room[operations[position]]
        if name == "CACHE" or name.startswith("<") or operations[position + 1 : position + 1 + caches] != bytes(caches):
            return False
        met.add(name)
        position += 1 + caches
    return "RESUME" in met and not any(name.startswith("INSTRUMENTED") for name in met)


class _Unpickler(GuardedUnpickler):
    """Without code, whatever cannot be imported, or was pickled by value, is inert too."""

    def __init__(self, stream: bytes, with_code: bool, restore: Callable[..., Any]):
        super().__init__(stream, looks_native)
        self.with_code, self.restore = with_code, restore

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "jaxev":
            return self._ours(module, name)
        if self.with_code or name == "_builtin_type":
            return super().find_class(module, name)
        if name == "_make_skeleton_class":
            return lambda _, name, *rest: _inert_class("__main__", name)
        # The structure of a pytree may name classes of the user's.
        if module.startswith("cloudpickle") or name == "PyTreeDef":
            return _inert_class(module, name)
        try:
            return super().find_class(module, name)
        except Exception:  # Importing the user's module may raise anything.
            return _inert_class(module, name)

    def _builtin_type(self, name: str) -> Any:
        return Inert if name == "CodeType" and not self.with_code else super()._builtin_type(name)

    def _ours(self, module: str, name: str) -> Any:
        """The parts of a model are today's classes, since the user's code may call them or derive from them."""
        if module == "jaxev._unpickle":
            return self.restore
        if name == "Status":
            return lambda number: Status[STATUSES[number]]
        if name == "Data":
            return type(name, (Inert,), {"__module__": module, "__setstate__": self._data_setter()})
        if name not in RESULTS and (found := public_object(name)):
            return found
        if module.startswith(_UNMOVED):
            try:
                return super().find_class(module, name)
            except (AttributeError, ImportError):
                pass
        return _inert_class(module, name)

    def _data_setter(self) -> Callable[[Any, dict], None]:
        """The model is a pickle within the pickle."""
        nested = partial(_Unpickler, with_code=self.with_code, restore=self.restore)
        return lambda data, state: vars(data).update(state, binding=nested(state["binding"]).load())


def unpickle(stream: bytes, restore: Callable[..., Any]) -> Any:
    """Any pickle, with the results of release a2c7506 as stand-ins. Later ones are passed to `restore`."""
    with concretely():  # JAX's arrays would otherwise come back in float32.
        try:
            return _Unpickler(stream, True, restore).load()
        except Exception:  # The user's code is missing, fails, or was compiled by another Python.
            pass
        try:
            return _Unpickler(stream, False, restore).load()
        except Exception as error:
            raise pickle.UnpicklingError(f"{type(error).__name__}: {error}") from error
