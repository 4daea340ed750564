"""The user's functions and classes in a pickle. Bytecode of another Python would crash this one: it is refused."""

import abc
import importlib.util
import io
import pickle
import sys
import types
from collections.abc import Callable
from typing import Any

import cloudpickle

import jaxev
from jaxev import extend, noise, priors, terms

PYTHON = f"{sys.implementation.cache_tag} {importlib.util.MAGIC_NUMBER.hex()}"
"""Equal for interpreters that run the same bytecode."""

_PUBLIC = (jaxev, extend, noise, priors, terms)
_METACLASS = "type"


def public_object(name: str) -> Any:
    """What has this name in one of the public modules; None if nothing has."""
    return next((getattr(module, name) for module in _PUBLIC if name in module.__all__), None)


class _Pickler(cloudpickle.Pickler):
    """Calls jaxev's classes and functions by their public names, not by the modules that hold them today."""

    def persistent_id(self, obj: Any) -> str | None:
        if obj is type(jaxev.Term):
            return _METACLASS  # A class that is made again takes its metaclass from its bases.
        is_ours = isinstance(obj, type | types.FunctionType) and str(obj.__module__).startswith("jaxev.")
        return obj.__name__ if is_ours and public_object(obj.__name__) is obj else None

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, types.MethodType) and str(obj.__module__).startswith("jaxev."):
            return getattr, (obj.__self__, obj.__name__)  # A method that the user's class inherits.
        return super().reducer_override(obj)


class GuardedUnpickler(pickle.Unpickler):
    """Fails at the first code object whose bytecode `is_native` refuses."""

    def __init__(self, stream: bytes, is_native: Callable[[bytes], bool]):
        super().__init__(io.BytesIO(stream))
        self.is_native = is_native

    def persistent_load(self, name: str) -> Any:
        if found := type if name == _METACLASS else public_object(name):
            return found
        raise pickle.UnpicklingError(f"jaxev has no {name}")

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if name == "_class_setstate":
            # A class gets its methods after it is made, and may have been pickled before its base was abstract.
            return lambda cls, state: abc.update_abstractmethods(found(cls, state))
        return self._builtin_type if name == "_builtin_type" else found

    def _builtin_type(self, name: str) -> Any:
        """cloudpickle reaches the type of code objects through a function of this name."""
        return self._code if name == "CodeType" else getattr(types, name)

    def _code(self, *fields: Any) -> types.CodeType:
        if not self.is_native(next(field for field in fields if isinstance(field, bytes))):
            raise pickle.UnpicklingError("this code was compiled by another version of Python")
        return types.CodeType(*fields)


def dump_code(objects: list) -> bytes:
    stream = io.BytesIO()
    _Pickler(stream).dump(objects)
    return stream.getvalue()


def load_code(stream: bytes, python: str) -> list:
    """The objects; or none, if any of them cannot be had here."""
    try:
        return GuardedUnpickler(stream, lambda _: python == PYTHON).load()
    except Exception:  # Importing the user's module may raise anything, and must not cost the numbers.
        return []
