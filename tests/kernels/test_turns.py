"""The cosine and sine in turns, against mpmath."""

import jax
import mpmath
import numpy as np
from numpy.testing import assert_allclose

from jaxev._linalg.turns import cos_sin

TURNS = np.concatenate([np.arange(-16, 17) / 8, np.random.default_rng(0).normal(size=300) * np.logspace(-20, 9, 300)])


def test_values_and_second_derivatives():
    exact = np.array([[float(f(2 * mpmath.mpf(t))) for t in TURNS] for f in (mpmath.cospi, mpmath.sinpi)])
    with jax.enable_x64(True):
        found, bends = np.array(jax.jit(cos_sin)(TURNS)), np.array(jax.vmap(jax.hessian(cos_sin))(TURNS))
    assert_allclose(found[0], exact[0], rtol=0, atol=5e-16)
    assert_allclose(found[1], exact[1], rtol=5e-16)
    assert_allclose(bends, -4 * np.pi**2 * exact, atol=1e-13)
