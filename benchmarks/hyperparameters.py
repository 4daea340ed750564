"""Tuning by marginal likelihood, beside each job's own tool: python benchmarks/hyperparameters.py [job ...]"""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
from harness import main, race, report
from numpyro.distributions import Normal
from numpyro_ext.distributions import MarginalizedLinear
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.linear_model import ARDRegression, BayesianRidge
from statsmodels.regression.mixed_linear_model import MixedLM

import jaxev
from jaxev import Free, Model, noise, priors, terms

NO_HYPERPRIORS = {"alpha_1": 0, "alpha_2": 0, "lambda_1": 0, "lambda_2": 0, "fit_intercept": False}


def regression(rows, size, relevant=1.0):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, size))
    return x, x @ (rng.normal(size=size) * (rng.uniform(size=size) < relevant)) + rng.normal(size=rows)


def against_sklearn(title, x, y, prior, peer, target):
    model = Model(terms.linear(prior=prior))

    def quality(name, result):
        if name == "jaxev":
            return f"-log Z {result.cost:.4f}"
        return f"-log Z {jaxev.neg_log_evidence(x, y, result.alpha_**-0.5, 1 / result.lambda_):.4f}"

    name = type(peer).__name__
    results = race({"jaxev": lambda: jaxev.fit(model, x, y), name: lambda: peer.fit(x, y)})
    report(f"{title}, {x.shape[0]:,} × {x.shape[1]}", results, quality, {name: target})


def isotropic():
    peer = BayesianRidge(**NO_HYPERPRIORS)
    against_sklearn("Isotropic prior", *regression(100_000, 100), priors.Gaussian(), peer, 5)


def ard():
    for shape in [(100_000, 100), (5000, 40), (1000, 300)]:
        # Its default threshold prunes by the size of θ, and so stops short of the optimum on many rows.
        against_sklearn("ARD", *regression(*shape, 0.2), priors.ARD(), ARDRegression(**NO_HYPERPRIORS), 2)


def variance_components():
    rng = np.random.default_rng(0)
    x = {"group": np.repeat(np.arange(12), 5), "t": np.tile(np.arange(5.0), 12)}
    y = 1 + 0.5 * x["t"] + rng.normal(size=(1000, 12))[:, x["group"]] + rng.normal(size=(1000, 60))
    model = Model(terms.polynomial(1, on="t"), terms.groups(on="group", prior=priors.Gaussian()))
    fixed = np.vander(x["t"], 2)
    contenders = {
        "jaxev": lambda: jaxev.fit(model, x, y).cost,
        "MixedLM loop": lambda: np.array([-MixedLM(row, fixed, x["group"]).fit().llf for row in y]),
    }
    with warnings.catch_warnings(action="ignore"):
        results = race(contenders)
    report("1,000 variance-component fits", results, lambda _, c: f"mean cost {c.mean():.6f}", {"MixedLM loop": 50})


def squared_exponential(a, b, variance, length):
    return variance * jnp.exp(-0.5 * ((a - b) / length) ** 2)


def gaussian_process():
    rng = np.random.default_rng(0)
    x = np.sort(rng.uniform(0, 50, 2000))
    y = 2 * np.sin(x) + np.cos(0.37 * x) + 0.3 * rng.normal(size=2000)
    start = {"variance": Free(init=1, log=True), "length": Free(init=1, log=True), "sigma": Free(init=1)}
    model = Model(noise=noise.Dense(squared_exponential, **start))
    peer = GaussianProcessRegressor(1.0 * kernels.RBF(1.0) + kernels.WhiteKernel(1.0), alpha=0)
    contenders = {
        "jaxev": lambda: jaxev.fit(model, x, y).cost,
        "GaussianProcessRegressor": lambda: -peer.fit(x[:, None], y).log_marginal_likelihood_value_,
    }
    targets = {"GaussianProcessRegressor": 2}
    report("Gaussian process, N = 2,000", race(contenders), lambda _, c: f"-log Z {c:.6f}", targets)


def ours(logs, design, y):
    return jaxev.neg_log_evidence(design, y, jnp.exp(logs[0]), jnp.exp(2 * logs[1:]))


def marginalized(logs, design, y):
    prior, errors = Normal(jnp.zeros(len(logs) - 1), jnp.exp(logs[1:])), Normal(0 * y, jnp.exp(logs[0]) + 0 * y)
    return -MarginalizedLinear(design, prior, errors).log_prob(y)


def gradients():
    """tinygp is left out: with no quasiseparable form for this kernel it factors N × N, and is far slower."""
    rng = np.random.default_rng(0)
    for batch, rows, size in [((), 100_000, 100), ((2000,), 200, 4)]:
        arguments = [jnp.asarray(rng.normal(size=batch + shape)) for shape in [(size + 1,), (rows, size), (rows,)]]

        def contender(fn, arguments=arguments, batch=batch):
            run = jax.jit(jax.vmap(jax.value_and_grad(fn)) if batch else jax.value_and_grad(fn))
            return lambda: run(*arguments)

        results = race({"jaxev": contender(ours), "MarginalizedLinear": contender(marginalized)})
        title = f"Value and gradient of −log Z, {' × '.join(f'{n:,}' for n in arguments[1].shape)}"
        report(title, results, lambda _, r: f"sums {r[0].sum():.4f}, {r[1].sum():.4f}", {"MarginalizedLinear": 2})


JOBS = [isotropic, ard, variance_components, gaussian_process, gradients]

if __name__ == "__main__":
    main(JOBS)
