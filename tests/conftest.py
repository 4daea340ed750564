import os
import tempfile
from pathlib import Path

import jax
import pytest


def pytest_configure(config):
    """Compiled code goes to a temporary folder, which xdist's workers and other subprocesses inherit."""
    if "JAXEV_CACHE_DIR" not in os.environ:
        folder = tempfile.TemporaryDirectory(prefix="jaxev-tests-")
        config.add_cleanup(folder.cleanup)
        os.environ["JAXEV_CACHE_DIR"] = folder.name


@pytest.fixture
def monkeypatch(monkeypatch):
    """Code that is compiled from a patched jaxev must not reach the disk, nor be found there."""
    monkeypatch.setenv("JAXEV_CACHE_DIR", "")
    return monkeypatch


@pytest.fixture(scope="session")
def reference():
    """The folder of certified and published values, which is not part of the project."""
    folder = os.environ.get("JAXEV_REFERENCE")
    if not folder or not Path(folder).is_dir():
        pytest.skip("JAXEV_REFERENCE does not name a folder of reference data")
    return Path(folder)


@pytest.fixture
def x64():
    """For tests that trace. All others run with JAX's float32 default, as most users do."""
    with jax.enable_x64(True):
        yield
