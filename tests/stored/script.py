"""Results of a script, whose functions and classes a pickle holds as bytecode.

`format_0_script.pickle` holds them as commit a2c7506 made them under Python 3.11. To write it, run this file with that
commit installed.
"""

import pickle
from pathlib import Path
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import pandas as pd
import xarray as xr

import jaxev
from jaxev import Free, Model, Term, noise, priors, terms
from jaxev.kernels.marginal import BlockPrior
from jaxev.sklearn import EvidenceRegressor

X = np.linspace(1, 10, 24)
NEW = np.array([1.5, 4.0, 11.0])
GROUPS = np.array(list("abc"))[np.arange(24) % 3]


class Tapered(priors.Prior):
    scales = ("scale",)
    relative = False

    def __init__(self):
        self.set_params(scale=Free())

    def block(self, values, dtype):
        variances = self.resolve(values)["scale"] / jnp.arange(1, self.size + 1, dtype=dtype) ** 2
        return BlockPrior.gaussian(jnp.zeros(self.size, dtype), variances)


class Proportional(noise.Noise):
    scales = ("sigma",)
    levelled = pointwise = True

    def __init__(self):
        self.set_params(sigma=Free())

    def deviation(self, values, x, yerr):
        return x if yerr is None else x * yerr


class Centred(Term):
    def meet(self, x):
        middle = float(np.mean(x))
        return self, lambda x: np.asarray(x, float) - middle


class Weights(NamedTuple):
    slope: np.ndarray
    bias: np.ndarray


def models():
    step = Term(
        lambda x, weights: jnp.tanh(weights.slope * x + weights.bias),
        weights=Free(init=Weights(np.array(1.0), np.array(-5.0))),
    )
    none = terms.decays(count=0, lifetime=Free(1, 9), prior=priors.GPrior())
    lines = terms.groups("t", on="group", prior=priors.Covariance())
    return {
        "step": Model(terms.constant(), step, none),
        "classes": Model(Centred(lambda x: jnp.stack([x**0, x], 1), prior=Tapered()), noise=Proportional()),
        "groups": Model(terms.polynomial(1, on="t"), lines, noise=noise.Jitter(by="group")),
        "cube": Model(terms.decays(count=2, lifetime=Free(0.1, 99, log=True, init=[1, 9]), name="glow")),
    }


def make():
    rng, made = np.random.default_rng(0), models()
    frame = pd.DataFrame({star: np.tanh(X - 5) + 0.05 * rng.normal(size=24) for star in ("α", "β")})
    lines = (np.arange(24) % 3 - 1) * (2 + X / 3) + 0.5 * rng.normal(size=24)
    times = np.stack([X, X / 2])
    glow = 5 * np.exp(-times) + np.exp(-times / 9) + 1e-3 * rng.normal(size=times.shape)
    return {
        "step": jaxev.fit(made["step"], X, frame),
        "classes": jaxev.fit(made["classes"], X, 1 + X + 0.05 * X * rng.normal(size=24)),
        "groups": jaxev.fit(made["groups"], {"t": X, "group": GROUPS}, lines, yerr=np.full(24, 0.1)),
        "cube": jaxev.fit(made["cube"], times, xr.DataArray(glow, {"well": [7, 9]}, ["well", "t"]), batched_x=True),
        "regressor": EvidenceRegressor(Model(terms.polynomial(1))).fit(X[:, None], lines),
    }


def read(name, result):
    if name == "regressor":
        return result.predict(NEW[:, None], return_std=True)
    return {"numbers": numbers(result), "prediction": prediction(name, result)}


def numbers(result):
    table = result.to_pandas()
    return {"table": table.select_dtypes(float).to_numpy(), "cov": result.cov}


def prediction(name, result):
    if name == "groups":
        return tuple(result.predict({"t": NEW, "group": GROUPS[:3]}, noise=True, yerr=0.1)[:2])
    return tuple(result.predict(NEW, noise=True)[:2])


if __name__ == "__main__":
    import cloudpickle

    made = make()
    stored = {name: cloudpickle.dumps(result) for name, result in made.items()}
    expected = {name: read(name, result) for name, result in made.items()}
    Path(__file__).with_name("format_0_script.pickle").write_bytes(pickle.dumps((stored, expected)))
