"""Each route to the factorisation, against LAPACK's QR."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxev._linalg.projection import project


@pytest.mark.parametrize(("size", "extra", "length"), [(2, 3, 9), (2, 3, 203), (12, 1, 203), (6, 7, 30), (6, 7, 203)])
def test_products_stay_accurate_where_vectors_nearly_cancel(x64, size, extra, length):
    rng = np.random.default_rng(0)
    columns, others = rng.normal(size=(4, size, length)), rng.normal(size=(4, extra, length))
    others[1, -1] += 1e6 * columns[1].sum(axis=0)
    others[2, 0] += 1e6 * columns[2].sum(axis=0)
    columns[3, 0] += 1e5 * columns[3, 1]
    found = jax.jit(jax.vmap(lambda columns, others: project([columns], [others])))(columns, others)
    factor = np.linalg.qr(np.concatenate([columns, others], axis=1).mT, mode="r")
    factor *= np.sign(np.diagonal(factor, 0, 1, 2))[..., None]
    left = factor[:, size:, size:]
    assert_allclose(found.factor, factor[:, :size, :size], rtol=1e-7, atol=1e-7)
    assert_allclose(found.inside, factor[:, :size, size:].mT, rtol=1e-7, atol=1e-7)
    assert_allclose(found.products, left.mT @ left, rtol=1e-7, atol=1e-6)
