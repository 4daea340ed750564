"""What an accelerator would do, with its branches forced on whatever device is at hand; and JAX's strict settings."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxev import Free, Model, Term, evidence, fit, terms
from jaxev._runtime import batches, hardware, programs
from jaxev._runtime.hardware import Plan

X = np.linspace(0, 10, 48)
PEAK = Model(terms.constant(), terms.gaussian_peaks(center=Free(0, 10), fwhm=1.5))


def peaks(count):
    rng = np.random.default_rng(0)
    return 3 * np.exp(-1.2 * (X - rng.uniform(2, 8, (count, 1))) ** 2) + 0.2 * rng.normal(size=(count, len(X)))


@pytest.fixture
def accelerator(monkeypatch):
    def force(devices=1):
        monkeypatch.setattr(hardware, "on_cpu", lambda: False)
        monkeypatch.setattr(batches, "on_cpu", lambda: False)
        monkeypatch.setattr(hardware, "devices", lambda: jax.devices()[:1] * devices)
        monkeypatch.setattr(batches, "devices", hardware.devices)

    return force


@pytest.mark.parametrize(("total", "devices"), [(2000, 4), (4097, 1), (4097, 4), (10**6, 8)])
def test_blocks_are_even_and_under_half_of_them_is_padding(total, devices, accelerator):
    accelerator(devices)
    plan = Plan.of(total, hardware.chunk_size(total, 200, 1000), 200)
    sizes = [block.stop - block.start for block in batches._blocks(0, total, plan, 2 * devices)]
    assert sum(sizes) == total
    assert len(sizes) % devices == 0
    assert max(sizes) - min(sizes) < len(sizes)
    assert max(sizes) <= plan.capacity < 2 * max(sizes)


def test_an_accelerators_blocks_give_the_same_fits_and_evidences(accelerator):
    y = peaks(5)
    fits, integrals = fit(PEAK, X, y), evidence(PEAK, X, y)
    accelerator()
    assert_allclose(fit(PEAK, X, y).params["center"], fits.params["center"], rtol=1e-7)
    assert_allclose(evidence(PEAK, X, y).log_value, integrals.log_value, atol=0.06)


def test_a_chunk_shrinks_until_the_compiled_program_fits_in_memory(monkeypatch):
    def outer_sum(_, row, __):
        return jnp.sum(jnp.sort(row[:, None] * row, axis=1)[:, -1])

    budget, scratch, compile_ = 2**20, [], programs.order

    def recorded(*arguments):
        order = compile_(*arguments)
        scratch.append(order.wait().scratch_bytes)
        return order

    monkeypatch.setattr(programs, "order", recorded)
    monkeypatch.setattr(programs, "scratch_budget", lambda _: budget)
    rows = np.random.default_rng(0).uniform(size=(40, 128))
    assert_allclose(batches.map_batch(outer_sum, None, rows, None, chunk=32), rows.sum(1) * rows.max(1))
    assert scratch[0] > budget >= scratch[-1]


def test_single_precision_products_are_not_rounded_further(monkeypatch):
    texts, lower = [], programs._lower

    def recorded(*arguments):
        lowered, description = lower(*arguments)
        texts.append(lowered.as_text())
        return lowered, description

    monkeypatch.setattr(programs, "_lower", recorded)
    design = np.random.default_rng(0).normal(size=(37, 3))
    model = Model(Term(lambda x, direction: jnp.tanh(x @ direction), direction=Free(init=np.ones(3))))
    fit(model, design, np.tanh(design @ [1, 0.5, 0.8]) + 0.01 * np.cos(np.arange(37)), dtype=np.float32)
    products = [line for text in texts for line in text.splitlines() if "dot_general" in line]
    assert products
    assert all("HIGHEST" in line for line in products)


@pytest.mark.filterwarnings("ignore::jaxev.FitWarning")
def test_single_precision_with_too_many_parameters_for_a_curvature():
    design = np.random.default_rng(0).normal(size=(400, 130))
    y = design @ np.linspace(1, 2, 130) + 0.1 * np.cos(np.arange(400))
    model = Model(Term(lambda x, weights: x @ weights, weights=Free(init=np.ones(130))))
    result = fit(model, design, y, dtype=np.float32)
    assert_allclose(result.params["weights"] * result.theta, np.linalg.lstsq(design, y)[0], atol=0.01)


def test_strict_promotion_and_debugging_settings():
    x, y = X[:45], peaks(3)[:, :45]
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"), jax.disable_jit():
        result = fit(PEAK, x, y)
        band = result.predict(x).mean
    centres = result.params["center"][:, None]
    for own, column, fitted in zip(y, np.exp(-4 * np.log(2) * ((x - centres) / 1.5) ** 2), band, strict=True):
        design = np.column_stack([np.ones(45), column])
        assert_allclose(fitted, design @ np.linalg.lstsq(design, own)[0], atol=1e-9)
