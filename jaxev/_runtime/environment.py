"""Everything but its key that decides what a program compiles to: source, packages, settings and hardware."""

import hashlib
import itertools
import os
import platform
import re
import sys
from functools import cache
from importlib import import_module, metadata
from operator import attrgetter
from pathlib import Path

import jax
import numpy as np

_TRACED_PACKAGES = ("jax", "jaxlib", "numpy", "scipy", "optax")
"""Those whose code or constants jaxev's programs may hold."""

_COMPILER_VARIABLES = ("XLA_FLAGS", "LIBTPU_INIT_ARGS")

_IRRELEVANT = re.compile(
    "cache|_log_|logging|traceback|dump|pprint|_guard|_warn_|timeout|distributed|cross_host|mtls|pallas|mosaic|jax2tf"
)
"""The settings of JAX that change no program of jaxev's. Any other counts, so that a new one is safe."""

_SETTINGS = sorted(name for name in jax.config.values if not _IRRELEVANT.search(name))
_read_settings = attrgetter(*(name for name in _SETTINGS if hasattr(jax.config, name)))

_CPU_FIELDS = ("model name", "flags", "features", "cpu part", "cpu", "isa")
"""The lines of /proc/cpuinfo that give the model and the instructions, on x86, ARM, POWER and RISC-V."""


def _stamps() -> dict[str, tuple[int, int]]:
    """The time and size of each file of jaxev's source."""
    folders = os.walk(Path(__file__).parents[1])
    files = sorted(os.path.join(folder, name) for folder, _, names in folders for name in names if name.endswith(".py"))
    return {file: ((status := os.stat(file)).st_mtime_ns, status.st_size) for file in files}


_IMPORTED = _stamps()


def source_is_as_imported() -> bool:
    """After an edit or an upgrade, the files no longer describe the code that this process runs."""
    try:
        return bool(_IMPORTED) and _stamps() == _IMPORTED
    except OSError:
        return False


def tracing_settings() -> tuple:
    """Those that can change while a process runs, as they stand in this thread."""
    return _read_settings(jax.config), jax.sharding.get_abstract_mesh(), jax.default_backend()


def environment(device: jax.Device) -> str | None:
    """None if it cannot be described to another process."""
    if _installation() is None or not jax.sharding.get_abstract_mesh().empty:
        return None
    values = jax.config.values
    settings = [(name, values[name]) for name in _SETTINGS]
    variables = [os.environ.get(name, "") for name in _COMPILER_VARIABLES]
    hardware = device.platform, device.client.platform_version, device.device_kind, device.id, _processor()
    return repr((_installation(), settings, variables, hardware, jax.default_backend(), jax.local_device_count()))


@cache
def _installation() -> tuple | None:
    try:
        source = [hashlib.sha256(Path(file).read_bytes()).hexdigest() for file in _IMPORTED]
        versions = [_release(package) for package in _TRACED_PACKAGES]
    except OSError:
        return None
    return (source, versions, jax.__version__, sys.version) if source_is_as_imported() else None


def _release(package: str) -> str:
    """A digest of the file that holds its version, which is far quicker than to parse it or to import the package."""
    try:
        installed = metadata.distribution(package)
    except metadata.PackageNotFoundError:
        return import_module(package).__version__
    return hashlib.sha256((installed.read_text("METADATA") or installed.version).encode()).hexdigest()


@cache
def _processor() -> tuple:
    """XLA builds for this CPU's instructions, and divides long loops by the number of its cores."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    try:
        with open("/proc/cpuinfo") as file:
            first_core = list(itertools.takewhile(str.strip, file))
    except OSError:
        first_core = []
    if features := [line for line in first_core if line.partition(":")[0].strip().lower() in _CPU_FIELDS]:
        return platform.machine(), cores, features
    # Where the features are not all known, no other machine shares the code.
    return platform.node(), platform.processor(), cores, np.show_config("dicts").get("SIMD Extensions")
