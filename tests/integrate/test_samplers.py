"""The proposal and the samplers, without compiled code, against SciPy and against known integrals."""

import itertools
import math

import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose

from jaxev._integrate.importance import Budget, importance_sample, learn
from jaxev._integrate.kernel import Request, serve
from jaxev._integrate.permanent import minors, permanent
from jaxev._integrate.proposal import Proposal
from jaxev._integrate.scatter import WIDTHS, Bins, Group, Scatter, spread_weights
from jaxev._integrate.student import DOF, Clouds, floored
from jaxev._integrate.target import Values, resample
from jaxev._integrate.tempering import temper

LOW, HIGH = np.array([0.0, 1]), np.array([4.0, 3])


def clouds(centres, width):
    centres = np.array(centres, float)
    return Clouds(centres, np.tile(width * np.eye(centres.shape[1]), (len(centres), 1, 1)))


def scatter(fold, weights=(0.2, 0.1, 0.1, 0.3, 0.1, 0.2)):
    """Three components of two dimensions, on uneven bins."""
    histograms = np.random.default_rng(0).dirichlet(np.ones(8), 3)
    bins = Bins(LOW, HIGH, np.array([0, 0.5, 1, 2, 4]), 8)
    roots = np.repeat(WIDTHS, 3)[:, None, None] * np.array([[0.2, 0.15], [0, 0.1]])
    modes = Clouds(np.tile([[1, 2], [2, 1.5], [3, 2.5]], (len(WIDTHS), 1)), roots)
    group = Group(((0, 3), (1, 4), (2, 5)), fold)
    return Scatter(group, modes, bins, histograms, floored(spread_weights(3, weights), 0))


def plain_proposal(centres, width):
    size, weights = len(centres[0]), np.full(len(centres) + 1, 1 / (len(centres) + 1))
    return Proposal(clouds(centres, width), (), np.arange(size), clouds([[0] * size], 4 * width), weights)


def target(points):
    log_value = yield Request(None, points)
    return Values(log_value, np.zeros(len(log_value), bool), np.zeros(len(log_value), np.uint32))


def run(tasks, log_density):
    return serve(tasks, lambda _, asked: {index: log_density(points) for index, points in asked.items()})


def two_modes(points):
    """Its integral is e³."""
    first = scipy.stats.multivariate_normal([-2, 0], [[0.3, 0.2], [0.2, 0.3]]).logpdf(points.T) + np.log(0.25)
    return np.logaddexp(first, scipy.stats.multivariate_normal([2, 1], 0.1).logpdf(points.T) + np.log(0.75)) + 3


def integrate(seed, budget):
    rng = np.random.default_rng(seed)
    proposal = yield from learn(target, plain_proposal([[-1.5, 0.5], [2.5, 1]], 0.7), rng)
    return (yield from importance_sample(target, proposal, rng, budget))


@pytest.mark.parametrize("size", [1, 3])
def test_clouds_are_students(size):
    rng = np.random.default_rng(0)
    found = Clouds(rng.normal(size=(2, size)), np.triu(rng.normal(size=(2, size, size))))
    points = found.draw(rng, np.array([3000, 2000]))
    for i, own in enumerate(np.split(points, [3000], axis=1)):
        scale, gaps = found.roots[i].T @ found.roots[i], own - found.centres[i][:, None]
        student = scipy.stats.multivariate_t(found.centres[i], scale, DOF)
        assert_allclose(found.log_densities(points)[i], student.logpdf(points.T), rtol=1e-8)
        squares = np.sum(gaps * np.linalg.solve(scale, gaps), axis=0)
        assert scipy.stats.kstest(squares / size, scipy.stats.f(size, DOF).cdf).pvalue > 1e-3


@pytest.mark.parametrize("size", [1, 2, 5])
def test_permanents_equal_the_sum_over_permutations(size):
    def summed(matrix):
        rows = np.arange(len(matrix))
        return sum(np.prod(matrix[rows, list(order)], axis=0) for order in itertools.permutations(rows))

    matrix = np.exp(30 * np.random.default_rng(0).normal(size=(size, size, 4)))
    assert_allclose(permanent(matrix), summed(matrix))
    for row, column in np.ndindex(size, size):
        assert_allclose(minors(matrix)[row, column], summed(np.delete(np.delete(matrix, row, 0), column, 1)))


@pytest.mark.parametrize(("fold", "orders"), [("keep", 1), ("shuffle", 1), ("sort", 6)])
def test_a_proposal_draws_from_its_density(fold, orders):
    """The mean of 1/density over the draws in a region is its volume."""
    joint = clouds([[1, 2, 3, 2, 2, 2, 0]], 0.8)
    proposal = Proposal(joint, (scatter(fold),), np.array([6]), clouds([[0]], 1), np.array([0.3, 0.7]))
    points = proposal.draw(np.random.default_rng(1), 100_000)
    density = proposal.density(points)
    low, high = np.append(LOW.repeat(3), -1), np.append(HIGH.repeat(3), 1)
    inside = np.all((low < points.T) & (high > points.T), axis=1)
    inside &= (orders == 1) | np.all(np.diff(points[:3], axis=0) > 0, axis=0)
    assert np.mean(inside * np.exp(-density.log_value)) == pytest.approx(np.prod(high - low) / orders, rel=0.04)
    assert_allclose(density.memberships.mean(axis=1), proposal.weights, atol=0.005)


@pytest.mark.parametrize("fold", ["keep", "sort"])
def test_a_scatter_learns_the_density_that_made_the_draws(fold):
    truth, found = scatter(fold, (0.7, 0.02, 0.03, 0.15, 0.05, 0.05)), scatter(fold)
    points = truth.draw(np.random.default_rng(0), 4000)
    divergence = np.mean(truth.log_density(points) - found.log_density(points))
    for _ in range(15):
        found = found.adapted(points, np.full(4000, 1 / 4000))
    assert np.mean(truth.log_density(points) - found.log_density(points)) < divergence / 2


def test_importance_sampling_has_no_bias_and_an_honest_error():
    found = run([integrate(seed, Budget(0.01, 2**15, 0)) for seed in range(100)], two_modes)
    misses, errors = np.array([(one.log_value - 3, one.error) for one in found]).T
    assert all(one.reliable and one.error <= 0.01 for one in found)
    assert abs(misses.mean()) < 3.5 * errors.mean() / 10
    assert 0.8 < np.sqrt(np.mean((misses / errors) ** 2)) < 1.25


def test_a_task_is_the_same_alone_and_among_others():
    budgets = [Budget(tolerance, 2**20, 5) for tolerance in (0.01, 0.001, 0.003)]
    together = run([integrate(seed, budget) for seed, budget in enumerate(budgets)], two_modes)
    (alone,) = run([integrate(2, budgets[2])], two_modes)
    assert alone.log_value == together[2].log_value
    assert (alone.positions == together[2].positions).all()


def test_kept_draws_follow_the_integrand_in_every_part_of_the_reservoir():
    (found,) = run([integrate(0, Budget(0.03, 2**20, 20_000))], two_modes)
    assert found.effective >= 40_000
    for part in np.split(found.positions[0], 4):
        cdf = 0.25 * scipy.stats.norm(-2, 0.3**0.5).cdf(part) + 0.75 * scipy.stats.norm(2, 0.1**0.5).cdf(part)
        assert scipy.stats.kstest(cdf, "uniform").statistic < 0.03


def test_an_integrand_that_is_missed_or_dominated_by_one_draw_is_unreliable():
    for log_density in (lambda points: np.full(points.shape[1], -np.inf), lambda points: -1e8 * np.sum(points**2, 0)):
        task = importance_sample(target, plain_proposal([[0, 0]], 1), np.random.default_rng(0), Budget(0.01, 2**13, 3))
        assert not run([task], log_density)[0].reliable


def test_tempering_finds_a_narrow_mode_inside_bounds():
    def log_density(points):
        return np.where(points[0] > 1, -5e3 * np.sum((points - 1) ** 2, axis=0), -np.inf)

    (found,) = run([temper(target, plain_proposal([[0, 0, 0]], 1), np.random.default_rng(0), 4000)], log_density)
    assert found.reliable
    assert abs(found.log_value - math.log((2 * math.pi * 1e-4) ** 1.5 / 2)) < min(4 * found.error, 0.15)
    assert scipy.stats.kstest(found.positions[0], scipy.stats.halfnorm(1, 0.01).cdf).statistic < 0.04


def test_resampling_gives_each_index_its_share():
    chosen = resample(np.random.default_rng(0), np.array([0, 3, 0, 1, 4, 0.0]), 16)
    assert np.bincount(chosen, minlength=6).tolist() == [0, 6, 0, 2, 8, 0]
