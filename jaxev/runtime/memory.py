"""Refuse at once what cannot fit in memory."""

import os

import jax


def require_memory(needed: float, purpose: str, remedy: str) -> None:
    available = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
    if available is None and hasattr(os, "sysconf"):
        available = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if available is not None and needed > available:
        raise MemoryError(
            f"{purpose} needs about {needed / 1e9:,.0f} GB of memory, but there is {available / 1e9:,.0f} GB. {remedy}"
        )
