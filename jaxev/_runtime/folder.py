"""The folder of compiled code: private, bounded and safe for many processes at once.

Whoever can write an entry can run code as its reader, so only files that nobody else could have written are read. No
failure here is an error: the code is then compiled afresh.
"""

import hashlib
import os
import stat
import tempfile
import warnings
from collections import Counter
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs

MOST_BYTES = 2**29
"""Beyond this size, the entries that were used longest ago are deleted."""

_CHECKS_PER_FILLING = 32
"""A process measures the folder at its first write, and each time that it has added this part of the limit."""

_SUFFIX = ".jaxev"
"""No file without it is ever deleted."""

_CHECKSUM_BYTES = hashlib.sha256().digest_size

_until_check: Counter[Path] = Counter()


def cache_folder() -> Path | None:
    """The folder, made if need be; None if there is to be none, or if it cannot be trusted."""
    chosen = os.environ.get("JAXEV_CACHE_DIR")
    if chosen == "":
        return None
    try:
        folder = Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("jaxev", appauthor=False)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except (OSError, RuntimeError):
        return None
    if not _is_private(status):
        _warn_once(folder)
        return None
    return folder


def read(folder: Path, name: str) -> bytes | None:
    """None if the entry is absent or damaged."""
    path = folder / (name + _SUFFIX)
    try:
        with path.open("rb") as file:
            # The open file is checked, since the folder could have been swapped for another after its own check.
            if not _is_private(os.fstat(file.fileno())):
                return None
            checksum, contents = file.read(_CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    with suppress(OSError):
        os.utime(path)
    return contents if checksum == _checksum(name, contents) else None


def write(folder: Path, name: str, contents: bytes) -> None:
    """The entry appears whole or not at all."""
    with suppress(OSError):
        _until_check[folder] -= len(contents)
        if _until_check[folder] < 0:
            _until_check[folder] = MOST_BYTES // _CHECKS_PER_FILLING
            _shrink(folder, MOST_BYTES - _until_check[folder] - len(contents))
        descriptor, draft = tempfile.mkstemp(_SUFFIX, "draft-", folder)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(_checksum(name, contents) + contents)
            os.replace(draft, folder / (name + _SUFFIX))
        finally:
            Path(draft).unlink(missing_ok=True)


def _shrink(folder: Path, most_bytes: int) -> None:
    entries = []
    for path in folder.glob("*" + _SUFFIX):
        with suppress(FileNotFoundError):
            status = path.stat()
            entries.append((status.st_mtime_ns, status.st_size, path))
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        total += size
        if total > most_bytes:
            path.unlink(missing_ok=True)


def _checksum(name: str, contents: bytes) -> bytes:
    return hashlib.sha256(name.encode() + contents).digest()


def _is_private(status: os.stat_result) -> bool:
    """Windows has no such bits, and keeps each user's cache folder private itself."""
    if not hasattr(os, "geteuid"):
        return True
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


@cache
def _warn_once(folder: Path) -> None:
    warnings.warn(
        f"jaxev keeps no compiled code in {folder}, because other users can write to it and could then run code as "
        "you. Make it private with `chmod 700`, or set JAXEV_CACHE_DIR to a folder of your own",
        stacklevel=1,
    )
