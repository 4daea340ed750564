"""A call that cannot fit in memory is refused before it takes any."""

import numpy as np
import pytest

from jaxev import Free, Model, curve, evidence, fit, sample, simulate, study, terms
from jaxev._runtime import memory

X = np.linspace(0, 10, 50)
Y, LINE, TRUTH = np.sin(X), Model(terms.polynomial(1)), {"theta": [1, 2], "sigma": 1}
PEAK = Model(terms.gaussian_peaks(center=Free(0, 10, init=1.5), fwhm=Free(1, 5, init=2)))
LONG = np.arange(10**6, dtype=float)


@pytest.fixture(autouse=True)
def _in_a_container(monkeypatch):
    monkeypatch.setattr(memory, "control_group_limit", lambda: 2e9)


@pytest.mark.parametrize(
    ("call", "remedy"),
    [
        (lambda: sample(LINE, X, Y, draws=10**8), "fewer draws"),
        (lambda: simulate(LINE, X, TRUTH, trials=10**7), "ranges of trials"),
        (lambda: study(LINE, X, TRUTH, trials=10**9), "keep=False"),
        (lambda: terms.splines(10**6), "Use fewer"),
        (lambda: fit(Model(terms.splines(200)), LONG, LONG), "fewer splines"),
        (lambda: fit(Model(terms.groups()), LONG // 10, LONG), "100,000 columns"),
        (lambda: fit(LINE, X, Y).predict(LONG, full_cov=True), "without full_cov"),
        (lambda: fit(LINE, X, Y).draw_theta(10**9), "fewer at a time"),
        (lambda: curve(PEAK, X, Y, {"center": LONG / 1e5, "fwhm": 1 + LONG / 1e6}), "coarser grid"),
    ],
)
def test_the_memory_and_the_way_round_are_named(call, remedy):
    with pytest.raises(MemoryError, match=f"GB of memory, but there is 2.0 GB.*{remedy}|{remedy}.*there is 2.0 GB"):
        call()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: terms.decays(count=10**9, lifetime=Free(1, 2)), "above 1000"),
        (lambda: fit(Model(terms.decays(count=100, lifetime=Free(1, 2))), LONG[:999], LONG[:999]), "at most 64"),
        (lambda: terms.polynomial(10**6), "above 100"),
        (lambda: terms.splines(2001), "above 2000"),
        (lambda: sample(LINE, X, Y, draws=2 * 10**6), "above 1,000,000"),
        (lambda: evidence(LINE, X, Y, tolerance=1e-9), "at least 1e-05"),
    ],
)
def test_stated_limits(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/jobs/one", {"jobs/one/memory.max": "max", "jobs/memory.max": "3000", "memory.max": "5000"}),
        ("5:cpu:/\n4:memory:/docker/abc", {"memory/memory.limit_in_bytes": "3000"}),
    ],
    ids=["version 2", "version 1"],
)
def test_the_limit_of_a_control_group(membership, files, tmp_path, monkeypatch):
    monkeypatch.undo()
    for name, text in {"proc/self/cgroup": membership, **{f"sys/fs/cgroup/{k}": v for k, v in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert memory.control_group_limit(tmp_path) == 3000
