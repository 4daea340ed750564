"""The pure functions against mpmath, finite differences and known values."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
import scipy.integrate
import scipy.stats
from jax.test_util import check_grads
from numpy.testing import assert_allclose

import jaxev
from jaxev import cost_terms, neg_log_area, neg_log_evidence, neg_log_profile, posterior

LINE, Y = np.vander(np.arange(4.0), 2, increasing=True), np.array([1.0, 3, 2, 5])
mpmath.mp.dps = 60


def random_problem(rows, size, condition=1.0):
    rng = np.random.default_rng(rows + size)
    left, _, right = np.linalg.svd(rng.normal(size=(rows, size)), full_matrices=False)
    design = left * np.geomspace(1, 1 / condition, len(right)) @ right * 3
    return design, design @ rng.normal(size=size) + 0.1 * rng.normal(size=rows), rng


def exact_flat(design, y, sigma):
    design, y = mpmath.matrix(design.tolist()), mpmath.matrix(y.tolist())
    gram = design.T * design
    theta = mpmath.lu_solve(gram, design.T * y)
    rss = mpmath.norm(y - design * theta) ** 2
    area = rss / (2 * sigma**2) + (design.rows - design.cols) * mpmath.log(2 * mpmath.pi * sigma**2) / 2
    return float(area + mpmath.log(mpmath.det(gram)) / 2), np.array(theta.tolist(), float).ravel(), float(rss)


@pytest.mark.parametrize(("rows", "size"), [(12, 1), (20, 4), (40, 14)])
def test_flat_prior_against_mpmath(rows, size):
    design, y, _ = random_problem(rows, size, 10)
    area, theta, rss = exact_flat(design, y, 0.25)
    assert neg_log_area(design, y, 0.25) == pytest.approx(area, rel=1e-12)
    assert neg_log_area(design, y) == pytest.approx(exact_flat(design, y, (rss / (rows - size)) ** 0.5)[0], rel=1e-12)
    assert neg_log_profile(design, y) == pytest.approx(rows / 2 * (1 + np.log(2 * np.pi * rss / rows)), rel=1e-12)
    assert_allclose(posterior(design, y, 0.25).mean, theta, rtol=1e-10)
    assert_allclose(posterior(design, y, 0.25).cov, np.linalg.inv(design.T @ design) / 16, atol=1e-12)
    assert cost_terms(design, y, 0.25).fitting == pytest.approx(8 * rss, rel=1e-12)


@pytest.mark.parametrize("size", [5, 14])
@pytest.mark.parametrize("condition", [1e2, 1e4, 1e7, 1e11])
def test_ill_conditioned_input_loses_no_more_than_householder(size, condition):
    design, y, _ = random_problem(40, size, condition)
    area, theta, _ = exact_flat(design, y, 0.25)
    factor = np.linalg.qr(np.column_stack([design, y]), mode="r")
    by_qr = np.linalg.solve(factor[:-1, :-1], factor[:-1, -1])
    ours = posterior(design, y, 0.25).mean
    assert np.linalg.norm(ours - theta) <= 30 * np.linalg.norm(by_qr - theta) + 1e-13 * np.linalg.norm(theta)
    assert abs(neg_log_area(design, y, 0.25) - area) < 1e-12 + 1e-15 * condition


@pytest.mark.parametrize(("rows", "size", "rank"), [(20, 3, 3), (20, 4, 2), (5, 9, 9), (30, 12, 7)])
def test_gaussian_prior_against_mpmath(rows, size, rank):
    design, y, rng = random_problem(rows, size)
    root, mean = rng.integers(-3, 4, (size, rank)).astype(float), rng.normal(size=size)
    phi, prior = mpmath.matrix(design.tolist()), mpmath.matrix((root @ root.T).tolist())
    total = phi * prior * phi.T + mpmath.eye(rows) / 16
    gap, inverse = mpmath.matrix(y.tolist()) - phi * mpmath.matrix(mean.tolist()), total**-1
    expected = [(gap.T * inverse * gap)[0] / 2, mpmath.log(mpmath.det(total)) / 2, rows * mpmath.log(2 * mpmath.pi) / 2]
    arguments = (design, y, 0.25, root @ root.T, mean)
    assert_allclose(cost_terms(*arguments), np.array(expected, float), rtol=1e-10)
    assert neg_log_evidence(*arguments) == pytest.approx(float(sum(expected)), rel=1e-10)
    gain, found = prior * phi.T * inverse, posterior(*arguments)
    assert_allclose(found.mean, mean + np.array((gain * gap).tolist(), float).ravel(), atol=1e-10)
    cov = np.array((prior - gain * phi * prior).tolist(), float)
    assert_allclose(found.cov, cov, atol=1e-10)
    assert_allclose(found.predict(design, full_cov=True).cov, design @ cov @ design.T, atol=1e-10)


@pytest.mark.parametrize(("rows", "size"), [(9, 2), (30, 12), (4, 6)])
def test_derivatives_to_second_order(rows, size, x64):
    design, y, rng = random_problem(rows, size)

    @jax.jit
    def everything(design, y, sigma, root, mean):
        found = posterior(design, y, sigma, root @ root.T, mean)
        values = [neg_log_evidence(design, y, sigma, root @ root.T, mean), found.mean, found.predict(design).std]
        return values + ([neg_log_area(design, y), neg_log_profile(design, y, sigma)] if rows > size else [])

    arguments = (design, y, 0.5, np.eye(size) + 0.1 * rng.normal(size=(size, size)), rng.normal(size=size))
    check_grads(everything, arguments, order=1, modes=["rev"], eps=1e-6, rtol=1e-5)
    check_grads(
        jax.jit(jax.grad(lambda *a: sum(map(jnp.sum, everything(*a))), range(5))),
        arguments,
        1,
        ["fwd"],
        eps=1e-6,
        rtol=1e-4,
    )


def test_the_derivative_at_a_variance_of_zero(x64):
    def dense(variance):
        return -jax.scipy.stats.multivariate_normal.logpdf(
            Y, 0 * Y, LINE * jnp.array([4, variance]) @ LINE.T + np.eye(4)
        )

    def ours(variance):
        return neg_log_evidence(LINE, Y, 1, jnp.array([4, variance]))

    assert float(jax.grad(ours)(0.0)) == pytest.approx(float(jax.grad(dense)(0.0)), rel=1e-10)
    assert float(jax.hessian(ours)(0.0)) == pytest.approx(float(jax.hessian(dense)(0.0)), rel=1e-10)


def test_equal_singular_values(x64):
    def area(a):
        return neg_log_area(a * jnp.eye(3, 2), jnp.array([1.0, 2, 2]), 1)

    assert_allclose([area(1.0), jax.grad(area)(1.0), jax.hessian(area)(1.0)], [2.9189385332, 2, -2], rtol=1e-10)


def test_vmap_equals_a_loop(x64):
    designs, ys = np.random.default_rng(0).normal(size=(3, 30, 12)), np.random.default_rng(1).normal(size=(3, 30))
    designs[1, :, 0] = designs[1, :, 1] + 1e-7 * designs[1, :, 0]
    assert_allclose(jax.vmap(neg_log_area)(designs, ys), list(map(neg_log_area, designs, ys)), rtol=1e-9)


@pytest.mark.parametrize(
    ("function", "arguments", "expected"),
    [
        (neg_log_area, (LINE, Y), 4.6358477956),
        (neg_log_area, (LINE, Y, 1), 4.6857432032),
        (neg_log_area, (LINE, Y * 1e8), 41.477209284),
        (neg_log_area, (LINE, [7, 7, 7, 7], 1), 3.3357432032),
        (neg_log_area, ([[2, 0], [1, 3]], [1, 1], 0.3), np.log(6)),
        (neg_log_area, (np.ones((4, 2)), Y), -np.inf),
        (neg_log_evidence, (LINE, Y, 0.5, 4), 10.900834826),
        (neg_log_evidence, ([[1, 1]], [3], 1, np.eye(2)), 2.9682446775),
        (neg_log_evidence, (LINE, Y, 1, np.diag([4, 0])), 10.357066687),
        (neg_log_evidence, (np.ones((4, 2)), Y, 1, 1), 10.829921977),
    ],
)
def test_known_values(function, arguments, expected):
    assert function(*arguments) == pytest.approx(expected, abs=1e-9)


def test_integer_jax_arrays(x64):
    arguments = [jnp.asarray(value, int) for value in (LINE, Y, 1, 4)]
    expected = neg_log_evidence(LINE, Y, 1.0, 4.0)
    assert_allclose([neg_log_evidence(*arguments), jax.jit(neg_log_evidence)(*arguments)], expected)


def test_a_pole_of_the_area():
    t, y = np.arange(8), [5.1, 3, 1.9, 1.1, 0.7, 0.35, 0.3, 0.1]
    costs = [neg_log_area(np.exp(-np.outer(t, [0.5, 0.5 + d])), y) for d in (1, 1e-2, 1e-4, 1e-8)]
    assert_allclose(costs, [-9.91, -13.39, -17.98, -27.19], atol=0.006)


def test_large_offsets():
    design = LINE + np.array([0, 1.7e9])
    assert neg_log_area(design, Y) == pytest.approx(4.6358477956, abs=1e-6)
    assert neg_log_area(LINE, Y + 1e8) == pytest.approx(4.6358477956, abs=1e-6)
    assert_allclose(posterior(design, Y, 1).predict(design).std, posterior(LINE, Y, 1).predict(LINE).std, rtol=1e-5)


def test_the_evidence_tends_to_the_area_only_when_rescaled():
    assert neg_log_evidence(LINE, Y, 1, 1e14) - np.log(2 * np.pi * 1e14) == pytest.approx(4.6857432032, abs=1e-8)


def test_sigma_integrated_out():
    integral = scipy.integrate.quad(lambda t: np.exp(-neg_log_area(LINE, Y, np.exp(t))), -5, 15)[0]
    assert jaxev.neg_log_area_over_sigma(LINE, Y) == pytest.approx(-np.log(integral), abs=1e-8)


def test_the_sampling_distribution():
    estimates = np.linalg.lstsq(
        LINE, (LINE @ [1, 2])[:, None] + 0.5 * np.random.default_rng(0).normal(size=(4, 10**5))
    )[0]
    found = jaxev.sampling_distribution(LINE, [1, 2], 0.5)
    assert_allclose(found.mean, estimates.mean(axis=1), atol=0.005)
    assert_allclose(found.cov, np.cov(estimates), rtol=0.02)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: neg_log_area([[1, 1]], [3], 1), "as many points as columns"),
        (lambda: neg_log_area(np.eye(2), [1, 2]), "needs sigma"),
        (lambda: neg_log_area(LINE, Y[:3]), r"\(4, 2\) and \(3,\)"),
        (lambda: neg_log_area(LINE, Y, -1), "sigma must be one positive"),
        (lambda: neg_log_evidence(LINE, Y, 1, [[1, 2], [2, 1]]), "positive semi-definite"),
        (lambda: neg_log_evidence(LINE, Y, 1, [1, 2, 3]), "prior_cov has shape"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_second_derivatives_of_a_batch_with_one_design(x64):
    rng = np.random.default_rng(0)
    design, y = rng.normal(size=(30, 12)), rng.normal(size=(3, 30))

    def dense(sigma):
        covariance = 2 * design @ design.T + sigma**2 * np.eye(30)
        return -jax.scipy.stats.multivariate_normal.logpdf(jnp.asarray(y), jnp.zeros(30), covariance).sum()

    def ours(sigma):
        return jax.vmap(lambda row: neg_log_evidence(design, row, sigma, 2))(y).sum()

    assert_allclose(jax.hessian(ours)(0.5), jax.hessian(dense)(0.5), rtol=1e-9)
