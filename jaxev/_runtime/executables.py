"""Compiled code, kept under a key that says what it computes: in memory, and on disk for the next process.

Code on disk is found by the key's fingerprint, without tracing. If the key has none, because it holds a function or a
class of the user's, the program is traced and found by its text.
"""

import logging
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

import jax
from jax.stages import Compiled, Lowered

from jaxev._runtime import entries, folder
from jaxev._runtime.compiler import build
from jaxev._runtime.environment import environment, source_is_as_imported, tracing_settings
from jaxev._runtime.fingerprint import OpaqueError, fingerprint
from jaxev._runtime.forking import require_working_jax
from jaxev._runtime.hardware import cores
from jaxev._runtime.progress import compiling

KEPT = 256
"""How many executables stay in memory, so that the code of models that are gone is freed."""

Lower = Callable[[], tuple[Lowered, Any]]

_log = logging.getLogger("jaxev.cache")


class Executable(NamedTuple):
    run: Compiled
    description: Any
    """Of its results: pytree structures, shapes and types."""
    scratch_bytes: int
    """The memory that one call takes beyond its arguments and results."""


class Order(NamedTuple):
    """Code that may still be compiling."""

    description: Any
    code: Future[Executable]

    @classmethod
    def filled(cls, code: Executable) -> "Order":
        done: Future[Executable] = Future()
        done.set_result(code)
        return cls(code.description, done)

    def wait(self) -> Executable:
        if self.code.done():
            return self.code.result()
        with compiling():
            return self.code.result()


@dataclass
class _Slot:
    order: Order | None = None
    making: Any = field(default_factory=Lock)


_finding = Lock()
_compilers = ThreadPoolExecutor(cores(), "jaxev compiler")


@lru_cache(maxsize=KEPT)
def _slot(key: Hashable, device: jax.Device, settings: tuple) -> _Slot:
    return _Slot()


def executable(key: Hashable, device: jax.Device, lower: Lower) -> Executable:
    return order(key, device, lower).wait()


def order(key: Hashable, device: jax.Device, lower: Lower) -> Order:
    """The code for this key. `lower` traces it and describes its results, and is called only if there is none yet.

    The key must tell all that `lower` reads, but for jaxev's source and JAX's settings. Threads wait for one another
    only if they want the same code.
    """
    require_working_jax()
    with _finding:
        slot = _slot(key, device, tracing_settings())
    with slot.making:
        if slot.order is None:
            slot.order = _load_or_compile(key, device, lower)
        return slot.order


def _load_or_compile(key: Hashable, device: jax.Device, lower: Lower) -> Order:
    place = folder.cache_folder()
    surroundings = place and environment(device)
    if not place or not surroundings:
        with compiling():
            return _compile(device, *lower(), lambda _: None)
    disk = _Disk(place, surroundings, device)
    try:
        name = fingerprint(key, disk.stand_ins)
    except OpaqueError as error:
        _log.debug("tracing, since the key holds %r", error.args[0])
        name = None
    if name and (code := disk.load(name)):
        return Order.filled(code)
    with compiling():
        return _from_trace(disk, name, *lower())


def _from_trace(disk: "_Disk", name: str | None, lowered: Lowered, description: Any) -> Order:
    """`name` is the key's fingerprint, if it has one."""
    text = lowered.as_text()
    forms = _Forms(lowered.in_tree, lowered.out_tree, description)
    stored_forms = forms if name and disk.can_store(forms) else None
    if stored_forms is None:
        try:
            name = entries.text_fingerprint(lowered, text)
        except OpaqueError as error:
            _log.debug("compiling, since the program has %s", error)
            name = None
        if name and (code := disk.load(name, forms)):
            return Order.filled(code)

    def keep(code: Executable) -> None:
        if name:
            disk.store(name, code, text, stored_forms)

    return _compile(disk.device, lowered, description, keep)


def _compile(device: jax.Device, lowered: Lowered, description: Any, keep: Callable[[Executable], None]) -> Order:
    """On another thread, so that the caller can trace the next program meanwhile."""

    @jax.enable_x64(jax.config.jax_enable_x64)
    def work() -> Executable:
        compiled, fresh = build(lowered, device)
        code = _described(compiled, description)
        if fresh:
            keep(code)
        return code

    return Order(description, _compilers.submit(work))


class _Forms(NamedTuple):
    """What tracing tells besides the program."""

    in_tree: Any
    out_tree: Any
    description: Any


@dataclass
class _Disk:
    """The entries for one device. Whatever goes wrong with one, the code can still be compiled, so nothing raises."""

    place: Path
    surroundings: str
    device: jax.Device
    stand_ins: dict[str, Any] = field(default_factory=dict)

    def load(self, name: str, forms: _Forms | None = None) -> Executable | None:
        contents = folder.read(self.place, self._full(name))
        if contents is None:
            return None
        try:
            code, scratch_bytes, stored_forms = entries.loads(contents, self.stand_ins)
            in_tree, out_tree, description = forms or stored_forms
            return Executable(entries.unpack_code(code, in_tree, out_tree, self.device), description, scratch_bytes)
        except Exception:
            _log.debug("could not load compiled code", exc_info=True)
            return None

    def can_store(self, forms: _Forms) -> bool:
        """Whether they come back from a pickle as they are."""
        try:
            return fingerprint(entries.loads(entries.dumps(forms), self.stand_ins)) == fingerprint(forms)
        except Exception:
            _log.debug("could not store the forms of arguments and results", exc_info=True)
            return False

    def store(self, name: str, code: Executable, text: str, forms: _Forms | None) -> None:
        try:
            contents = entries.dumps((entries.pack_code(code.run, text), code.scratch_bytes, forms))
        except Exception:
            _log.debug("could not store compiled code", exc_info=True)
            return
        if source_is_as_imported():
            folder.write(self.place, self._full(name), contents)

    def _full(self, name: str) -> str:
        return fingerprint((name, self.surroundings))


def _described(compiled: Compiled, description: Any) -> Executable:
    memory = compiled.memory_analysis()
    return Executable(compiled, description, memory.temp_size_in_bytes if memory else 0)
