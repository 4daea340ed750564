"""A line that says what a slow call is doing, in a terminal or a notebook, and that goes when the call ends.

The wait counts from the start of the outermost call, since a first call is many short compilations in a row. Calls
within it, and calls on other threads, share its line.
"""

import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from threading import Event, Lock, Thread
from typing import Any

from jaxev._runtime.forking import require_working_jax

SILENT_SECONDS = 2.0
_REFRESH_SECONDS = 0.25

Show = Callable[[str], None]
"""Replaces the line's text. An empty one removes it."""


@dataclass(eq=False)
class Progress:
    """How much of a batch is done. Any thread may update it."""

    total: int
    unit: str
    done: float = 0
    began: float = field(default_factory=time.monotonic)
    _lock: Any = field(default_factory=Lock)

    def update(self, count: float) -> None:
        with self._lock:
            self.done += count


@dataclass
class _Wait:
    activity: str
    began: float = field(default_factory=time.monotonic)
    calls: int = 0
    compiling: int = 0
    compiled: int = 0
    batches: list[Progress] = field(default_factory=list)
    show: Show | None = None
    ended: Event | None = None
    shown: bool = False

    def text(self) -> str:
        from tqdm import tqdm

        now, heading = time.monotonic(), f"jaxev is {self.activity}"
        if self.compiling:
            heading += f", and compiling program {self.compiled + 1} for its first use"
        batch = next((batch for batch in self.batches if batch.total > 1), None)
        if batch is None or not batch.done:
            return f"{heading} [{tqdm.format_interval(now - self.began)}]"
        layout = f"{{desc}}: {{percentage:.0f}}% of {batch.total:,} {batch.unit} [{{elapsed}}<{{remaining}}]"
        done = min(batch.done, batch.total)
        return tqdm.format_meter(done, batch.total, now - batch.began, prefix=heading, bar_format=layout)

    def watch(self, show: Show, ended: Event) -> None:
        pause = SILENT_SECONDS
        while not ended.wait(pause):
            with _lock, suppress(OSError, ValueError):
                if not ended.is_set():
                    self.shown = True
                    show(self.text())
            pause = _REFRESH_SECONDS

    def start(self) -> None:
        self.show = _notebook() or _terminal()
        if self.show:
            self.ended = Event()
            Thread(target=self.watch, args=(self.show, self.ended), name="jaxev progress", daemon=True).start()

    def end(self) -> None:
        if self.show and self.ended:
            self.ended.set()
            if self.shown:
                with suppress(OSError, ValueError):
                    self.show("")


_lock = Lock()
_current: _Wait | None = None


@contextmanager
def waiting(activity: str) -> Iterator[_Wait]:
    """Around, or as a decorator of, whatever may keep the user waiting. `activity` follows "jaxev is"."""
    global _current
    require_working_jax()
    with _lock:
        if _current is None:
            _current = _Wait(activity)
            _current.start()
        wait = _current
        wait.calls += 1
    try:
        yield wait
    finally:
        with _lock:
            wait.calls -= 1
            if not wait.calls:
                _current = None
                wait.end()


@contextmanager
def compiling() -> Iterator[None]:
    """Around the tracing and compiling of one program."""
    with waiting("working") as wait:
        with _lock:
            wait.compiling += 1
        try:
            yield
        finally:
            with _lock:
                wait.compiling -= 1
                wait.compiled += 1


@contextmanager
def progress_bar(total: int, unit: str) -> Iterator[Progress]:
    """Around the work on a batch. Of several at once, the line shows the first."""
    batch = Progress(total, unit)
    with waiting("working") as wait:
        with _lock:
            wait.batches.append(batch)
        try:
            yield batch
        finally:
            with _lock:
                wait.batches.remove(batch)


def _terminal() -> Show | None:
    stream, longest = sys.stderr, 0
    try:
        if not stream.isatty():
            return None
    except (AttributeError, ValueError):
        return None

    def show(text: str) -> None:
        nonlocal longest
        text = text[: shutil.get_terminal_size().columns - 1]
        longest = max(longest, len(text))
        # The cursor goes back to the start, so that a warning is written over the line and not after it.
        stream.write(f"\r{text:{longest}}\r")
        stream.flush()

    return show


def _notebook() -> Show | None:
    ipython = sys.modules.get("IPython")
    if not hasattr(ipython and ipython.get_ipython(), "kernel"):
        return None
    from IPython.display import DisplayHandle

    handle, displayed = DisplayHandle(), False

    def show(text: str) -> None:
        nonlocal displayed
        (handle.update if displayed else handle.display)({"text/plain": text}, raw=True)
        displayed = True

    return show


def _forget_the_parent() -> None:
    global _current, _lock
    _current, _lock = None, Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_the_parent)
