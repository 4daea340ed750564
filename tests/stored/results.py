"""One result of each kind, and everything that can be read from it.

`format_0.pickle` holds both as commit a2c7506 made them. To write it, run this file with that commit installed.
"""

import pickle
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import jaxev
from jaxev import Free, Model, Term, noise, priors, terms

X = np.linspace(1, 10, 24)
NEW = np.array([1.5, 4.0, 11.0])
TABLE = {"t": X, "group": np.array(list("abc"))[np.arange(24) % 3]}


def bump(x, center):
    return jnp.exp(-((x - center) ** 2))


def kernel(a, b, height):
    return height**2 * jnp.exp(-((a - b) ** 2))


def growing(x, slope):
    return slope * x


def models():
    """Those with functions of their own."""
    own = Model(terms.constant(), Term(bump, center=Free(1, 10), prior=priors.GPrior()))
    return {
        "own": own,
        "process": Model(terms.constant(), noise=noise.Dense(kernel, height=Free(0.1, 10))),
        "varying": Model(terms.constant(), noise=noise.Varying(growing, slope=Free(0.01, 9))),
        "comparison": {"level": Model(terms.constant()), "peak": own},
    }


def make():
    rng = np.random.default_rng(0)
    y = 1 + 5 * np.exp(-X / 2) + 0.1 * rng.normal(size=(3, 24))
    peak = 1 + 3 * np.exp(-((X - 5) ** 2)) + 0.2 * rng.normal(size=24)
    decay = [terms.constant(), terms.decays(lifetime=Free(0.1, 20, log=True, init=2))]
    own, process, varying, comparison = models().values()
    mixed = Model(terms.splines(6, on="t"), terms.groups(on="group", prior=priors.Gaussian(1)), noise=noise.Jitter())
    return {
        "batch": jaxev.fit(Model(*decay), X, y),
        "own": jaxev.fit(own, X, peak, criterion="profile"),
        "mixed": jaxev.fit(mixed, TABLE, peak),
        "photons": jaxev.fit(Model(*decay, noise=noise.Poisson("identity")), X, rng.poisson(100 * y[0])),
        "rows": jaxev.fit(Model(terms.polynomial(1), noise=noise.AR1()), X, peak),
        "times": jaxev.fit(Model(terms.linear(on="t"), noise=noise.AR1(Free(0, 1), on="t")), TABLE, peak),
        "process": jaxev.fit(process, X, peak),
        "varying": jaxev.fit(varying, X, peak),
        "curve": jaxev.profile(Model(*decay), X, y[0], {"lifetime": np.linspace(1.5, 2.5, 9)}),
        "study": jaxev.study(Model(*decay), X, {"lifetime": 2, "theta": [1, 5], "sigma": 0.1}, trials=8),
        "evidence": jaxev.evidence(own, X, peak),
        "comparison": jaxev.compare(comparison, X, peak),
        "samples": jaxev.sample(Model(*decay), X, y[0], draws=50),
        "tuned": jaxev.tune(Model(*decay), X, y[0]),
        "density": jaxev.log_density(Model(*decay), X, y[0]),
    }


_FIELDS = ["params", "stderr", "theta", "theta_stderr", "cov", "cost", "n", "status", "ok", "likelihood", "bias"]
_FIELDS += ["coverage", "estimates", "log_value", "log_values", "error", "weights", "effective", "initial"]


def numbers(result):
    found = {field: getattr(result, field) for field in _FIELDS if hasattr(result, field)}
    return {field: value for field, value in found.items() if not callable(value)}


def read(name, result):
    found = numbers(result)
    if hasattr(result, "predict"):
        x = {"t": NEW, "group": np.array(list("abc"))} if name in ("mixed", "times") else NEW
        found["prediction"] = tuple(result.predict(x, noise=True)[:2])
    if callable(result):
        found["value"] = result(result.initial + 0.1), result.params(result.initial)
    return found


if __name__ == "__main__":
    from stored import results  # The pickle names the functions by this path.

    made = results.make()
    stored = {name: pickle.dumps(result) for name, result in made.items()}
    expected = {name: jax.tree.map(np.asarray, read(name, result)) for name, result in made.items()}
    kinds = {name: result.kind for name, result in made.items() if hasattr(result, "kind")}
    Path(__file__).with_name("format_0.pickle").write_bytes(pickle.dumps((stored, expected, kinds)))
