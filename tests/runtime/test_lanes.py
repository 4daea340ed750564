"""One algorithm gives the same results in a block of any size and within a trace, and pays only for lanes that run."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxev import Free, Model, Term, fit, terms
from jaxev._runtime.batches import over_batch
from jaxev._runtime.hardware import Plan
from jaxev._runtime.host import HostLanes
from jaxev._runtime.lanes import TRACED
from jaxev._runtime.vectorise import with_lanes_last
from jaxev.noise import Jitter, White

STARTS = np.arange(1.0, 71.0)


def begin(number):
    return {"number": number, "steps": jnp.int32(0)}, number > 1


def collatz(state):
    number = jnp.where(state["number"] % 2 == 0, state["number"] / 2, 3 * state["number"] + 1)
    return {"number": number, "steps": state["steps"] + 1}, number > 1


def count_steps(lanes, numbers):
    def one_step(_, state, running):
        state, flag = lanes.update(collatz, (state,), where=running)
        return state, lanes.read(flag)

    state, flag = lanes.call(begin, numbers)
    return lanes.repeat(one_step, state, lanes.read(flag))[0]


def in_python(number):
    return 0 if number == 1 else 1 + in_python(3 * number + 1 if number % 2 else number // 2)


@pytest.mark.parametrize("plan", [Plan(1, 1, 1, 1), Plan(16, 4, 4, 4), Plan(64, 32, 32, 32), Plan.whole(70)])
def test_a_loop_over_blocks(plan):
    found = over_batch(lambda lanes, rows: count_steps(lanes, lanes.members(rows)), STARTS, plan)
    assert_array_equal(found["steps"], [in_python(int(number)) for number in STARTS])


def test_the_same_loop_in_a_trace(x64):
    found = jax.jit(jax.vmap(lambda number: count_steps(TRACED, number)))(STARTS)
    assert_array_equal(found["steps"], [in_python(int(number)) for number in STARTS])


def test_lanes_last_is_a_vmap(x64):
    def kernel(matrix, common, scale):
        table = jnp.concatenate([matrix, common]) * scale
        best = table[jnp.argmax(table[:, 0])]
        looped = jax.lax.fori_loop(0, 3, lambda _, row: row + jnp.tanh(row), best)
        return [jnp.where(best > 0, looped, common[0]), table.T @ table, jnp.sum(common)]

    rng = np.random.default_rng(0)
    arguments = rng.normal(size=(5, 2, 3)), rng.normal(size=(4, 3)), rng.normal(size=5)
    found = jax.jit(with_lanes_last(kernel, [True, False, True], 5))(*arguments)
    for ours, theirs in zip(found, jax.jit(jax.vmap(kernel, (0, None, 0)))(*arguments), strict=True):
        assert_allclose(ours, theirs, rtol=1e-13)


@pytest.mark.filterwarnings("ignore::jaxev.FitWarning")
@pytest.mark.parametrize(
    ("term", "noise"),
    [
        (terms.decays(count=2, lifetime=Free(0.05, 20, log=True, init=[0.6, 3])), White()),
        (terms.decays(count=2, lifetime=Free(0.05, 20, log=True)), Jitter()),
        (terms.laplace_peaks(center=Free(-1, 12), fwhm=2), White()),
    ],
    ids=["from starts", "searched twice", "kinked"],
)
def test_a_large_batch_equals_its_small_parts(term, noise):
    rng, t = np.random.default_rng(0), np.linspace(0, 12, 40)
    signal = 80 * np.exp(-np.abs(t - 0.1) / 0.6) + 40 * np.exp(-t / 3)
    y = signal * (rng.uniform(size=(320, 1)) > 0.05) + rng.normal(size=(320, 40))
    model = Model(term, noise=noise)
    whole, parts = fit(model, t, y), [fit(model, t, part) for part in np.split(y, 20)]
    for name in ("cost", "theta", "status"):
        assert_array_equal(getattr(whole, name), np.concatenate([getattr(part, name) for part in parts]))


def kernels_of(call, monkeypatch):
    """The name and the arguments' forms of each kernel that a call runs, and in how many lanes."""
    found, run = [], HostLanes._run

    def recorded(lanes, kernel, updated, arguments, where, static):
        found.append((kernel.__name__, lanes._spread(arguments)[0], where.sum()))
        return run(lanes, kernel, updated, arguments, where, static)

    with monkeypatch.context() as patch:
        patch.setattr(HostLanes, "_run", recorded)
        call()
    return found


def test_another_function_of_other_names_on_other_points_shares_the_optimiser_and_the_search(monkeypatch):
    def run(term, points):
        x = np.linspace(0, 10, points)
        y = np.exp(-((x - 4) ** 2)) + 0.1 * np.cos(7 * x**2)
        return {found[:2] for found in kernels_of(lambda: fit(Model(term), x, y), monkeypatch)}

    first = run(terms.gaussian_peaks(center=Free(0, 10), fwhm=1.5), 50)
    second = run(Term(lambda x, position: 1 / (1 + (x - position) ** 2), position=Free(1, 9)), 61)
    assert {name for name, _ in second - first} == {"_summarise", "_measure", "measure", "scan_candidates"}


def test_only_the_lanes_that_lose_digits_are_evaluated_with_care(monkeypatch):
    x = np.linspace(0, 10, 50)
    y = np.exp(-x / 2) + 0.05 * np.random.default_rng(0).normal(size=(40, 50))
    y[7] = np.exp(-x / 2) + 1e-9 * np.cos(x**2)
    model = Model(terms.decays(lifetime=Free(init=1.5)))
    kernels = kernels_of(lambda: fit(model, x, y), monkeypatch)
    assert {lanes for name, _, lanes in kernels if name == "_measure_stably"} == {1}
    assert_allclose(fit(model, x, y).params["lifetime"][7], 2, rtol=1e-8)
