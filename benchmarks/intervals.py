"""How often 95% intervals hold the truth, where the cost is far from quadratic: python benchmarks/intervals.py"""

import warnings

import numpy as np

import jaxev
from jaxev import Free, Model, noise, priors, terms

TRIALS = 4000
BINS, TIMES = np.linspace(0, 25, 64), np.linspace(0, 10, 32)
DECAY = terms.decays(lifetime=Free(0.1, 30, log=True))


def show(title, coverage):
    figures = (f"{name} " + ", ".join(f"{v:.1%}" for v in np.ravel(value)) for name, value in coverage.items())
    print(f"| {title} | {'; '.join(figures)} |", flush=True)


def studied(title, model, x, truth):
    show(title, jaxev.study(model, x, truth, trials=TRIALS).coverage)


def photons():
    model = Model(DECAY, terms.constant(), noise=noise.Poisson("identity"))
    for total, background in [(1000, 0.02), (1000, 0.25), (100, 0.3), (30, 0.1)]:
        truth = {"lifetime": 2, "theta": [total / np.exp(-BINS / 2).sum(), background]}
        studied(f"{total} photons in 64 bins, with a background of {background} a bin", model, BINS, truth)


def weak_decays():
    for sigma in (0.3, 0.5):
        truth = {"lifetime": 2, "theta": [1, 0.1], "sigma": sigma}
        studied(f"A decay of height 1 on an offset, N = 32, σ = {sigma}", Model(DECAY, terms.constant()), TIMES, truth)


def correlated():
    for title, degree in [("A mean", 0), ("A line", 1)]:
        truth = {"rho": 0.9, "sigma": 1, "theta": np.ones(degree + 1)}
        model = Model(terms.polynomial(degree), noise=noise.AR1())
        studied(f"{title} under `AR1`, ρ = 0.9, N = 50", model, np.arange(50), truth)


def shared():
    """`study` has independent trials, so this one is a loop."""
    for sigma in (1, 2):
        truth, covered = {"lifetime": 2, "theta": [1], "sigma": sigma}, []
        for seed in range(1000):
            y = jaxev.simulate(Model(DECAY), TIMES, truth, trials=200, seed=seed)
            low, high = jaxev.fit(Model(DECAY), TIMES, y, shared=True)[0].interval()["lifetime"]
            covered.append(low <= 2 <= high)
        show(f"A lifetime shared by 200 decays of height 1, σ = {sigma}", {"lifetime": np.mean(covered)})


def groups():
    """The effects are drawn anew in each trial."""
    rng, group = np.random.default_rng(0), np.arange(30) % 6
    model = Model(terms.constant(), terms.groups(prior=priors.Gaussian()))
    for scale in (0.2, 0.5):
        theta = np.column_stack([np.ones(TRIALS), scale * rng.normal(size=(TRIALS, 6))])
        low, high = jaxev.fit(model, group, 1 + theta[:, 1 + group] + rng.normal(size=(TRIALS, 30))).interval()["theta"]
        covered = (low <= theta) & (theta <= high)
        title = f"6 groups of 5, with effects of {scale} σ"
        show(title, {"mean": covered[:, 0].mean(), "effects": covered[:, 1:].mean()})


JOBS = [photons, weak_decays, correlated, shared, groups]

if __name__ == "__main__":
    warnings.simplefilter("ignore", jaxev.FitWarning)
    for job in JOBS:
        job()
