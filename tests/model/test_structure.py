"""The static part of a bound model: its criterion, its parameters' transforms, and what follows from them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxev import Free, Model, Term, noise, priors, terms
from jaxev._model.binding import Purpose, bind
from jaxev._model.criterion import Criterion, Integrated, LeastSquares, Profile, Restricted
from jaxev._model.transforms import LDL, Transform, Variance

X = np.arange(20) / 4


def bound(*parts, criterion=None, **options):
    with jax.enable_x64(True):
        return bind(Model(*parts, **options), X, len(X), Purpose(criterion or Restricted())).model


def decay(**options):
    return Term(lambda x, lifetime, power: jnp.exp(-x / lifetime) ** power, lifetime=Free(1, 2), power=2.0, **options)


@pytest.mark.parametrize(
    ("criterion", "dof", "drops", "poles", "title"),
    [
        (Integrated(), 2, False, True, "area"),
        (Restricted(), 2, True, False, "restricted area"),
        (Profile(), 0, True, False, "profile"),
        (LeastSquares(), 2, True, False, "profile"),
    ],
)
def test_a_criterion_needs_neither_the_function_nor_its_numbers(criterion, dof, drops, poles, title):
    whole = bound(terms.constant(), decay(), criterion=criterion)
    blocks = tuple(b.replace(fn=None, params={ref.name: ref for ref in b.refs}) for b in whole.blocks)
    for model in (whole, whole.replace(blocks=blocks)):
        assert (model.absorbed_dof, model.drops_flat_log_det, model.has_poles, model.title) == (
            dof,
            drops,
            poles,
            title,
        )


@pytest.mark.parametrize(
    ("own", "integrating", "drops"),
    [
        (noise.White(), True, True),
        (noise.AR1(), False, False),
        (noise.Poisson(), False, True),
        (noise.Poisson(), True, False),
    ],
)
def test_an_orthonormal_basis_cancels_the_determinant_only_in_its_own_metric(own, integrating, drops):
    assert bound(decay(), criterion=Restricted(integrating), noise=own).drops_flat_log_det == drops


def test_the_kind_follows_the_priors():
    proper = decay(prior=priors.Gaussian(1))
    for criterion, mixed in [(Integrated(), "fake evidence"), (Profile(), "profile")]:
        assert bound(proper, criterion=criterion).kind == "evidence"
        assert bound(terms.constant(), proper, criterion=criterion).kind == mixed


def test_structure_is_equal_by_value():
    """It is the key of compiled code."""
    assert len({Criterion.named("restricted"), Restricted(), Restricted(True), Integrated(), Profile()}) == 4
    assert len({Transform(), Transform(), Variance(), LDL()}) == 3
    first, second = (bound(terms.polynomial(1, prior=priors.Covariance()), noise=noise.AR1()) for _ in range(2))
    assert jax.tree.structure(first) == jax.tree.structure(second)


MATRIX = np.array([[4.0, 2], [2, 10]])


@pytest.mark.parametrize(
    ("transform", "given", "entries", "value", "reported"),
    [
        (Transform(), MATRIX, [4, 2, 2, 10], MATRIX, [4, 2, 2, 10]),
        (Variance(), np.array([0.0, 3]), [0, 9], [0, 9], [0, 3]),
        (LDL(), MATRIX, [4, 0.5, 9], MATRIX, [4, 2, 10]),
    ],
)
def test_the_forms_of_a_parameter(transform, given, entries, value, reported, x64):
    found = jnp.asarray(transform.entries(given.ravel(), given.shape))
    assert_allclose(found, entries)
    assert len(entries) == transform.size(given.shape)
    assert_allclose(transform.value(transform.arranged(found, given.shape)), value)
    assert_allclose(transform.value_of_reported(given), value)
    assert_allclose(transform.reported(found, given.shape), reported)
    assert_allclose(transform.raveled(given), reported)
    assert [given[index] for index in transform.indices(given.shape)] == reported


def test_only_the_correlation_of_the_noise_is_restated():
    wave = Term(lambda x, rho: jnp.cos(rho * x), rho=Free(0, 1), name="wave", on="t")
    with jax.enable_x64(True):
        model = bind(Model(wave, noise=noise.AR1(Free(-1, 1), on="t")), {"t": X}, len(X), Purpose()).model
    per_step = np.array([[0.5, 0.5, 2], [0.5, -0.5, 2], [0.5, 0, 2]])
    stated = model.stated(per_step)
    assert_allclose(stated, [[0.5, 1 / 16, 2], [0.5, -1 / 16, 2], [0.5, 0, 2]])
    assert_allclose(model.from_stated(stated), per_step)
    assert_allclose(model.stated_slope(per_step), [[1, 0.5, 1], [1, 0.5, 1], [1, 0, 1]])
