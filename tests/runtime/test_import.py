"""Importing jaxev does little, and changes nothing."""

import subprocess
import sys
from importlib import metadata

import pytest

import jaxev

ONLY_WHEN_NEEDED = {
    *("scipy", "narwhals", "optax", "tqdm", "pandas", "matplotlib", "jax.experimental.multihost_utils"),
    *("jaxev._api.evidence", "jaxev._api.study", "jaxev._integrate"),
}

IMPORT = """
import os, sys, jax
settings, variables = jax.config.values, dict(os.environ)
import jaxev
assert settings.items() <= jax.config.values.items() and variables == dict(os.environ)
jax.config.update("jax_num_cpu_devices", 3)  # This is refused once JAX has started.
print(*sys.modules)
"""


def test_importing_changes_no_setting_starts_no_device_and_leaves_out_what_a_fit_does_not_need():
    done = subprocess.run([sys.executable, "-c", IMPORT], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert not ONLY_WHEN_NEEDED & set(done.stdout.split())


def test_every_public_name_is_there_and_no_other():
    for name in jaxev.__all__:
        assert name in dir(jaxev)
        assert getattr(jaxev, name).__name__.rpartition(".")[2] == name
    with pytest.raises(AttributeError, match="no attribute 'evidense'"):
        _ = jaxev.evidense


def test_the_version_is_that_of_the_installed_package():
    assert jaxev.__version__ == metadata.version("jaxev")
