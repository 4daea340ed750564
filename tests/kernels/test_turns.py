"""The cosine and sine in turns and in radians, against mpmath."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
from numpy.testing import assert_allclose

from jaxev import Model, Term, fit
from jaxev._linalg import radians
from jaxev._linalg.turns import cos_sin

TURNS = np.concatenate([np.arange(-16, 17) / 8, np.random.default_rng(0).normal(size=300) * np.logspace(-20, 9, 300)])


def test_values_and_second_derivatives():
    exact = np.array([[float(f(2 * mpmath.mpf(t))) for t in TURNS] for f in (mpmath.cospi, mpmath.sinpi)])
    with jax.enable_x64(True):
        found, bends = np.array(jax.jit(cos_sin)(TURNS)), np.array(jax.vmap(jax.hessian(cos_sin))(TURNS))
    assert_allclose(found[0], exact[0], rtol=0, atol=5e-16)
    assert_allclose(found[1], exact[1], rtol=5e-16)
    assert_allclose(bends, -4 * np.pi**2 * exact, atol=1e-13)


def test_radians_keep_their_digits_beside_a_zero_too():
    scattered = np.random.default_rng(0).normal(size=300) * np.logspace(-20, 7.5, 300)
    angles = np.concatenate([np.arange(-40, 41) * np.pi / 4, scattered])
    exact = [[float(f(mpmath.mpf(angle))) for angle in angles] for f in (mpmath.cos, mpmath.sin)]
    with jax.enable_x64(True):
        found = np.array(jax.jit(radians.cos_sin)(np.append(angles, [1e300, np.inf])))
        slopes = np.array(jax.vmap(jax.jacfwd(radians.cos_sin))(angles))
    assert_allclose(found[:, :-2], exact, rtol=5e-16)
    assert_allclose(slopes, [-np.array(exact[1]), exact[0]], rtol=5e-16)
    assert np.all(np.abs(found[:, -2]) <= 1)
    assert np.isnan(found[:, -1]).all()


def test_a_grating_whose_sines_both_vanish():
    def grating(x, library=jnp):
        return (library.sin(4 * np.pi * x) / library.sin(np.pi * x)) ** 2

    x = np.arange(1, 41) / 8
    column = grating(x, np)
    y = 2 * column + 0.01 * np.cos(x**2)
    assert_allclose(fit(Model(Term(grating)), x, y).theta, column @ y / (column @ column))
