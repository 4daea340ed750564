"""A process that was forked after JAX started has none of JAX's threads, and would wait for them for ever."""

import os

import jax

_stranded = False


def require_working_jax() -> None:
    if _stranded:
        raise RuntimeError(
            "this process was forked after JAX had started, and JAX would hang in it. Pass all the data sets to one "
            'call, which uses every core; or start workers with multiprocessing.get_context("spawn") or with joblib'
        )


def _has_started() -> bool:
    """JAX tells this only by refusing to change its number of CPU devices."""
    devices = jax.config.values["jax_num_cpu_devices"]
    try:
        jax.config.update("jax_num_cpu_devices", devices + 1)
    except RuntimeError:
        return True
    jax.config.update("jax_num_cpu_devices", devices)
    return False


def _after_fork() -> None:
    global _stranded
    _stranded = _has_started()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
