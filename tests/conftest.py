import os
from pathlib import Path

import jax
import pytest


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
