"""Compiled code as bytes, and the names under which those are kept."""

import io
import os
import pickle
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from threading import Lock
from typing import Any

import jax
import numpy as np
from jax.experimental.serialize_executable import deserialize_and_load, serialize
from jax.stages import Compiled, Lowered

from jaxev._runtime.fingerprint import OpaqueError, fingerprint, has_cache_key

_CALLS_PYTHON = re.compile(r"custom_call @\S*callback|stablehlo\.(send|recv)\b")
_CALLS_LAPACK = re.compile(r"custom_call @(lapack|blas)_")
_HOISTED_CONSTANT = "jax.const"
"""Marks a captured array that JAX passes as a hidden argument, so that its values are not in the program's text."""

_FALSE_ALARM = re.compile(rb".*(Assume version compatibility|Target machine feature .prefer-no-(gather|scatter) ).*\n")
"""What XLA prints at every load before JAX 0.12. These two are hints to the optimiser, which no CPU has as features."""

_diverting = Lock()


def text_fingerprint(lowered: Lowered, text: str) -> str:
    """For a program whose key is opaque. Raises `OpaqueError` if the text does not tell all that it computes."""
    if _HOISTED_CONSTANT in text:
        raise OpaqueError("a captured array")
    given = [(jax.tree_util.keystr(path), repr(leaf)) for path, leaf in jax.tree.leaves_with_path(lowered.args_info)]
    # The text lacks the arguments that are not used, and only their names tell which those are.
    functions: Any = lowered.compiler_ir().body.operations  # type: ignore[union-attr]
    main = next(function for function in functions if str(getattr(function, "sym_name", "")) == '"main"')
    used = [str(argument.location) for argument in main.arguments]
    if len(used) < len(given) and (len(set(used)) < len(used) or "loc(unknown)" in used):
        raise OpaqueError("arguments without names")
    return fingerprint((text, given, used))


def pack_code(compiled: Compiled, text: str) -> tuple:
    """Raises `OpaqueError` for code that calls back into this process."""
    if _CALLS_PYTHON.search(text):
        raise OpaqueError("a host callback")
    devices = [device.id for device in compiled.runtime_executable().local_devices()]  # type: ignore[union-attr]
    return serialize(compiled)[0], devices, bool(_CALLS_LAPACK.search(text))


def unpack_code(code: tuple, in_tree: Any, out_tree: Any, device: jax.Device) -> Compiled:
    serialized, identifiers, calls_lapack = code
    if calls_lapack:
        _load_lapack()
    devices = {other.id: other for other in device.client.local_devices()}
    with _without_false_alarms() if jax.__version_info__ < (0, 12) else nullcontext():
        return deserialize_and_load(serialized, in_tree, out_tree, device.client, [devices[i] for i in identifiers])


@contextmanager
def _without_false_alarms() -> Iterator[None]:
    """XLA writes straight to the process's standard error. All else that is written there is passed on."""
    with _diverting, tempfile.TemporaryFile() as diverted, open(os.dup(2), "wb") as errors:
        try:
            os.dup2(diverted.fileno(), 2)
            yield
        finally:
            os.dup2(errors.fileno(), 2)
            diverted.seek(0)
            errors.write(_FALSE_ALARM.sub(b"", diverted.read()))


@cache
def _load_lapack() -> None:
    """JAX finds LAPACK's routines only when it lowers a call to one. Until then, code that calls them crashes."""
    matrix = jax.ShapeDtypeStruct((2, 2), np.float32)
    jax.jit(jax.lax.linalg.cholesky).trace(matrix).lower(lowering_platforms=("cpu",))


def dumps(entry: Any) -> bytes:
    """A pickle in which each object with a `cache_key` is only a reference to its equal in the reader's key."""

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: Any) -> str | None:
            return fingerprint((type(value), value.cache_key)) if has_cache_key(value) else None

    file = io.BytesIO()
    Pickler(file, pickle.HIGHEST_PROTOCOL).dump(entry)
    return file.getvalue()


def loads(contents: bytes, stand_ins: dict[str, Any]) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, digest: str) -> Any:
            return stand_ins[digest]

    return Unpickler(io.BytesIO(contents)).load()
