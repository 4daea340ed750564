"""Refuse at once what cannot fit in memory."""

import os
from functools import cache
from pathlib import Path

import jax

_CHECKED = 2**26
"""Smaller amounts are granted without a look at the machine."""

_USABLE = 0.75
"""The share of the memory that one call may plan to take. Python, JAX and the data need the rest."""


def require_memory(needed: float, purpose: str, remedy: str, *, on_device: bool = False) -> None:
    """`needed` is in bytes: of the host's memory, or with `on_device` of an accelerator's if there is one."""
    if needed < _CHECKED:
        return
    available = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit") if on_device else None
    available = available or host_memory()
    if needed > _USABLE * available:
        raise MemoryError(
            f"{purpose} needs about {_gigabytes(needed)} of memory, but there is {_gigabytes(available)} in all. "
            f"{remedy}"
        )


def _gigabytes(size: float) -> str:
    return f"{size / 1e9:,.{0 if size >= 1e10 else 1}f} GB"


def host_memory() -> float:
    """The machine's memory, or less if a container, a batch job or `ulimit -v` allows less."""
    if not hasattr(os, "sysconf"):
        return float("inf")
    import resource

    address_space = resource.getrlimit(resource.RLIMIT_AS)[0]
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min(physical, control_group_limit(), physical if address_space < 0 else address_space)


@cache
def control_group_limit(root: Path = Path("/")) -> float:
    """The least limit of this process's Linux control group and of those above it, in either version of them."""
    membership, limits = root / "proc/self/cgroup", [float("inf")]
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        folder, name = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")
        own = Path(group.lstrip("/"))
        files = [root / "sys/fs/cgroup" / folder / level / name for level in (own, *own.parents)]
        texts = [file.read_text().strip() for file in files if os.access(file, os.R_OK)]
        limits += [int(text) for text in texts if text.isdigit()]
    return min(limits)
