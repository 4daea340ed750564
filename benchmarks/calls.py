"""The remaining public calls, cold and warm, on a small and a large input: python benchmarks/calls.py [job ...]"""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
from harness import main, race

import jaxev
from jaxev import Free, Model, priors, terms

TRUTH = {"center": [-4, 6], "theta": [5, -12, 0], "sigma": 0.7}


def peaks(count=2, **options):
    return Model(terms.gaussian_peaks(count=count, center=Free(-10, 10), fwhm=2.35, **options), terms.constant())


def timed(calls):
    for name, call in calls.items():
        ((first, warm, _),) = race({"jaxev": call}, seconds=1).values()
        print(f"  {name:24} first {first:6.2f} s  warm {warm * 1e3:9.2f} ms", flush=True)


def calls_on(rows):
    x, model, proper = np.linspace(-10, 10, rows), peaks(), peaks(prior=priors.GPrior())
    y = jaxev.simulate(model, x, TRUTH, trials=200)
    design, result = np.vander(x, 4), jaxev.fit(model, x, y, init={"center": TRUTH["center"]})
    slope = jax.jit(jax.grad(lambda y: jaxev.tune(model, x, y, {"center": TRUTH["center"]}).params["center"][0]))
    print(f"\nTwo peaks and a constant, N = {rows:,}")
    timed(
        {
            "fit, bounds alone": lambda: jaxev.fit(model, x, y[0]),
            "study, 200 trials": lambda: jaxev.study(model, x, TRUTH, trials=200),
            "gradient of tune": lambda: slope(y[0]),
            "predict, 200 fits": lambda: result.predict(x),
            "evidence": lambda: jaxev.evidence(proper, x, y[0]),
            "compare, 1 or 2 peaks": lambda: jaxev.compare({1: peaks(1, prior=priors.GPrior()), 2: proper}, x, y[0]),
            "sample": lambda: jaxev.sample(proper, x, y[0]),
            "cost": lambda: jaxev.cost(model, {"center": TRUTH["center"]}, x, y[0]),
            "neg_log_area": lambda: jaxev.neg_log_area(design, y[0]),
            "neg_log_evidence": lambda: jaxev.neg_log_evidence(design, y[0], 1, 1),
            "posterior": lambda: jaxev.posterior(design, y[0], 1),
        }
    )


def small():
    calls_on(200)


def large():
    calls_on(10_000)


def importing():
    print("\nA new process")
    timed(
        {
            f"import {name}": lambda name=name: subprocess.run([sys.executable, "-c", f"import {name}"])
            for name in ("jaxev", "optax")
        }
    )


def single_precision():
    x, model = np.linspace(-10, 10, 200), peaks()
    y = jaxev.simulate(model, x, TRUTH, trials=2000)
    results = race(
        {
            f"jaxev in {dtype}": lambda dtype=dtype: jaxev.fit(model, x, y, dtype=dtype)
            for dtype in (jnp.float64, jnp.float32)
        }
    )
    (_, wide_time, wide), (_, narrow_time, narrow) = results.values()
    shift = np.abs(narrow.params["center"] - wide.params["center"]) / wide.stderr["center"]
    print(
        f"\nfloat32 beside float64, 2000 fits from bounds alone: {wide_time / narrow_time:.1f}x the speed, "
        f"{narrow.ok.mean():.1%} ok\n  largest differences: centres {shift.max():.1g} standard errors, "
        f"costs {np.abs(narrow.cost - wide.cost).max():.1g} nat"
    )


JOBS = [small, large, importing, single_precision]

if __name__ == "__main__":
    main(JOBS)
