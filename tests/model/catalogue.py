"""Every term, prior and noise model, each beside its own definition in NumPy."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.integrate
import scipy.interpolate
import scipy.linalg
import scipy.special
import scipy.stats
from jax.scipy.special import gammaln

from jaxev import Free, Model, Term, extend, noise, priors, terms

ROWS = 48
_rng = np.random.default_rng(3)
X = {
    "t": np.linspace(0.5, 10, ROWS),
    "u": _rng.normal(size=ROWS),
    "v": _rng.normal(size=ROWS),
    "group": np.array(list("abcdef"))[np.arange(ROWS) % 6],
    "site": np.arange(ROWS) // 24,
}
YERR = _rng.uniform(0.7, 1.4, ROWS)


class Entry(NamedTuple):
    make: Callable
    formula: Callable
    params: dict


def _peaks(term, density):
    return Entry(
        lambda **options: term(on="t", count=2, center=Free(1, 10), fwhm=Free(0.5, 5, tied=True), **options),
        lambda x, p: np.column_stack([density(x["t"], center, p["fwhm"]) for center in p["center"]]),
        {"center": np.array([3.1, 7.2]), "fwhm": 1.5},
    )


def _splines(x, _):
    knots = 0.5 - 0.0095 + 9.519 / 4 * np.arange(-3, 8)
    return scipy.interpolate.BSpline.design_matrix(x["t"], knots, 3).toarray()


def _indicators(x):
    return (x["group"][:, None] == np.unique(X["group"])).astype(float)


def _ramps(t, knee):
    return jnp.stack([jnp.tanh(t - knee), jnp.exp(-((t - knee) ** 2))], axis=1)


TERMS = {
    "constant": Entry(terms.constant, lambda x, p: np.ones((len(x["t"]), 1)), {}),
    "polynomial": Entry(lambda **o: terms.polynomial(2, on="u", **o), lambda x, p: x["u"][:, None] ** [0, 1, 2], {}),
    "linear": Entry(lambda **o: terms.linear(on=["u", "t"], **o), lambda x, p: np.column_stack([x["u"], x["t"]]), {}),
    "gaussian": _peaks(terms.gaussian_peaks, lambda t, c, w: scipy.stats.norm.pdf(t, c, w / np.sqrt(8 * np.log(2)))),
    "lorentzian": _peaks(terms.lorentzian_peaks, lambda t, c, w: scipy.stats.cauchy.pdf(t, c, w / 2)),
    "laplace": _peaks(terms.laplace_peaks, lambda t, c, w: scipy.stats.laplace.pdf(t, c, w / np.log(4))),
    "decays": Entry(
        lambda **o: terms.decays(on="t", lifetime=Free(0.2, 20, log=True), **o),
        lambda x, p: np.exp(-x["t"] / p["lifetime"])[:, None],
        {"lifetime": 2.0},
    ),
    "sinusoids": Entry(
        lambda **o: terms.sinusoids(on="t", frequency=Free(0.1, 2), **o),
        lambda x, p: np.column_stack([f(2 * np.pi * p["frequency"] * x["t"]) for f in (np.cos, np.sin)]),
        {"frequency": 0.7},
    ),
    "splines": Entry(lambda **o: terms.splines(7, on="t", **o), _splines, {}),
    "groups": Entry(lambda **o: terms.groups(on="group", **o), lambda x, p: _indicators(x), {}),
    "slopes": Entry(
        lambda **o: terms.groups("u", on="group", **o),
        lambda x, p: np.stack([_indicators(x), _indicators(x) * x["u"][:, None]], axis=2).reshape(-1, 12),
        {},
    ),
    "own": Entry(
        lambda **o: Term(_ramps, on="t", knee=Free(1, 9), **o),
        lambda x, p: np.column_stack([np.tanh(x["t"] - p["knee"]), np.exp(-((x["t"] - p["knee"]) ** 2))]),
        {"knee": 4.0},
    ),
}


def _decaying(size, height):
    return height**2 * 0.5 ** np.abs(np.subtract.outer(np.arange(size), np.arange(size)))


def _differences(size):
    steps = np.diff(np.eye(size), axis=0) if size > 1 else np.eye(1)
    return steps.T @ steps


def _penalty(size, p):
    return 0, p["scale"] ** 2 * np.linalg.pinv(_differences(size)), scipy.linalg.null_space(_differences(size))


# A prior's formula gives the mean, the covariance and the flat directions; a g-prior's gives g.
PRIORS = {
    "flat": Entry(lambda m: priors.Flat(), lambda m, p: (0, 0 * np.eye(m), np.eye(m)), lambda m: {}),
    "fixed": Entry(lambda m: priors.Fixed(0.25), lambda m, p: (0.25, 0 * np.eye(m), None), lambda m: {}),
    "gaussian": Entry(
        lambda m: priors.Gaussian(mean=0.5),
        lambda m, p: (0.5, p["scale"] ** 2 * np.eye(m), None),
        lambda m: {"scale": 3.0},
    ),
    "relative": Entry(
        lambda m: priors.Gaussian(np.arange(5, m + 5), relative=True),
        lambda m, p: (0, np.diag(np.arange(5, m + 5) ** 2) * p.get("sigma", 1) ** 2, None),
        lambda m: {},
    ),
    "ard": Entry(
        lambda m: priors.ARD(),
        lambda m, p: (0, np.diag(p["scale"] ** 2), None),
        lambda m: {"scale": np.arange(1.0, m + 1)},
    ),
    "matrix": Entry(
        lambda m: priors.Covariance(np.ones((m, m)), 1), lambda m, p: (1, np.ones((m, m)), None), lambda m: {}
    ),
    "function": Entry(
        lambda m: priors.Covariance(_decaying, size=m, height=Free(0.01, 100, log=True)),
        lambda m, p: (0, _decaying(m, p["height"]), None),
        lambda m: {"height": 2.0},
    ),
    "tuned matrix": Entry(
        lambda m: priors.Covariance(),
        lambda m, p: (0, np.kron(np.eye(m // len(p["covariance"])), p["covariance"]), None),
        lambda m: {"covariance": _decaying({6: 1, 12: 2}.get(m, m), 2.0)},
    ),
    "penalty": Entry(lambda m: priors.Penalty(_differences(m)), _penalty, lambda m: {"scale": 2.0}),
    "g": Entry(lambda m: priors.GPrior(30), lambda m, p: 30, lambda m: {}),
    "hyper-g": Entry(lambda m: priors.GPrior(), lambda m, p: None, lambda m: {}),
}


def _growing(t, floor, slope):
    return floor * (1 + slope * t)


def _kernel(a, b, amplitude, length):
    return amplitude**2 / (1 + ((a - b) / length) ** 2)


def _lags(x):
    return np.abs(np.subtract.outer(x["t"], x["t"]))


NOISES = {
    "white": Entry(noise.White, lambda x, e, p: np.diag(p["sigma"] * e) ** 2, {"sigma": 0.2}),
    "jitter": Entry(
        lambda: noise.Jitter("site"),
        lambda x, e, p: np.diag(e**2 + p["jitter"][x["site"]] ** 2),
        {"jitter": np.array([1.5, 2.5])},
    ),
    "varying": Entry(
        lambda: noise.Varying(_growing, on="t", floor=Free(log=True), slope=Free(0, 2)),
        lambda x, e, p: np.diag(e * _growing(x["t"], p["floor"], p["slope"])) ** 2,
        {"floor": 0.05, "slope": 0.4},
    ),
    "ar1": Entry(
        noise.AR1,
        lambda x, e, p: p["sigma"] ** 2 * np.outer(e, e) * p["rho"] ** np.round(_lags(x) * 47 / 9.5),
        {"rho": -0.5, "sigma": 0.2},
    ),
    "ar1 in time": Entry(
        lambda: noise.AR1(Free(0, 1), on="t"),
        lambda x, e, p: p["sigma"] ** 2 * np.outer(e, e) * p["rho"] ** _lags(x),
        {"rho": 0.1, "sigma": 0.2},
    ),
    "dense": Entry(
        lambda: noise.Dense(_kernel, on="t", amplitude=Free(log=True), length=0.5),
        lambda x, e, p: _kernel(_lags(x), 0, p["amplitude"], 0.5) + np.diag(p["sigma"] * e) ** 2,
        {"amplitude": 0.3, "sigma": 0.1},
    ),
}


class NegativeBinomial(extend.Counts):
    """A user's own likelihood, with a parameter, a link that is not canonical, and only the methods that it needs."""

    link = "log"

    def __init__(self, dispersion):
        self.set_params(dispersion=dispersion)

    def log_likelihood(self, predictor, y):
        size = 1 / self.params["dispersion"]
        odds = predictor - jnp.log(size)
        return gammaln(y + size) - gammaln(size) - gammaln(y + 1) + y * odds - (y + size) * jax.nn.softplus(odds)

    def mean(self, predictor):
        return jnp.exp(predictor)

    def variance(self, predictor):
        return jnp.exp(predictor) + self.params["dispersion"] * jnp.exp(2 * predictor)

    def initial(self, y):
        return jnp.log(y + 0.5)

    def draw(self, key, predictor):
        first, second = jax.random.split(key)
        size = 1 / self.params["dispersion"]
        return jax.random.poisson(second, jnp.exp(predictor) * jax.random.gamma(first, size, predictor.shape) / size)


class Likelihood(NamedTuple):
    """Of counts."""

    make: Callable
    mean: Callable
    slope: Callable
    """Of the mean in the predictor, given the mean."""
    distribution: Callable
    """SciPy's, given the mean and the parameters."""
    params: dict
    theta: tuple[float, float]
    """The centre and the spread of coefficients that give a clear signal."""


def _poisson(mean, _):
    return scipy.stats.poisson(mean)


COUNTS = {
    "poisson": Likelihood(noise.Poisson, np.exp, lambda mean: mean, _poisson, {}, (2, 0.3)),
    "photons": Likelihood(lambda: noise.Poisson("identity"), lambda mean: mean, np.ones_like, _poisson, {}, (60, 15)),
    "bernoulli": Likelihood(
        noise.Bernoulli, scipy.special.expit, lambda p: p * (1 - p), lambda p, _: scipy.stats.bernoulli(p), {}, (0, 2)
    ),
    "negative binomial": Likelihood(
        lambda: NegativeBinomial(Free(1e-3, 100, log=True)),
        np.exp,
        lambda mean: mean,
        lambda mean, p: scipy.stats.nbinom(1 / p["dispersion"], 1 / (1 + p["dispersion"] * mean)),
        {"dispersion": 0.5},
        (6, 0.3),
    ),
}


def _neg_log(y, cov, flat, profile):
    inverse = np.linalg.inv(cov)
    gram = flat.T @ inverse @ flat
    residual = y - flat @ np.linalg.solve(gram, flat.T @ inverse @ y)
    value = residual @ inverse @ residual + np.linalg.slogdet(2 * np.pi * cov)[1]
    return (value + (0 if profile else np.linalg.slogdet(gram / (2 * np.pi))[1])) / 2


def _half_log_det(columns, yerr):
    return np.linalg.slogdet((columns.T / yerr**2) @ columns)[1] / 2


class Case:
    """The term under its prior, beside a flat column, with data drawn from it.

    Without `signal`, counts do not depend on the term, so that every term leaves θ a mode.
    """

    def __init__(self, term, prior, noise, signal=True):
        self.term, self.prior, self.noise = TERMS[term], PRIORS[prior], (NOISES | COUNTS)[noise]
        design = self.term.formula(X, self.term.params)
        self.size = design.shape[1]
        block = self.term.make(prior=self.prior.make(self.size))
        self.model = Model(block, terms.linear(on="v"), noise=self.noise.make())
        self.params = self.term.params | self.prior.params(self.size) | self.noise.params
        rng = np.random.default_rng(0)
        if noise in COUNTS:
            own = design @ rng.normal(*self.noise.theta, self.size) if signal else noise != "bernoulli"
            distribution = self.noise.distribution(self.noise.mean(X["v"] / 4 + own), self.params)
            self.y = distribution.rvs((3, ROWS), random_state=rng).astype(float)
            return
        theta = 0.25 if prior == "fixed" else 4 + 3 * rng.normal(size=self.size)
        theta += np.full(self.size, 30 * (noise == "jitter"))
        root = np.linalg.cholesky(self.noise.formula(X, YERR, self.params))
        self.y = design @ theta + X["v"] + rng.normal(size=(3, ROWS)) @ root.T

    def dense_cost(self, params, x, y, yerr, criterion="restricted"):
        """By the N × N formula."""
        design, fixed = self.term.formula(x, params), x["v"][:, None]
        prior = self.prior.formula(self.size, params)
        own = design @ prior[2] if isinstance(prior, tuple) and prior[2] is not None else design[:, :0]
        flat = np.column_stack([own, fixed])
        orthonormal = criterion == "restricted" and own.size and self.term.params
        if not isinstance(self.noise, Likelihood):
            value = self._gaussian(design, flat, prior, y, self.noise.formula(x, yerr, params), criterion == "profile")
            return value + (_half_log_det(fixed, yerr) - _half_log_det(flat, yerr) if orthonormal else 0)
        response, variances, excess = self._laplace(design, flat, prior, y, params)
        value = excess + self._gaussian(
            design, flat, prior, response, np.diag(variances), criterion == "profile" or orthonormal
        )
        return value + (_half_log_det(fixed, 1) - flat.shape[1] / 2 * np.log(2 * np.pi) if orthonormal else 0)

    def _laplace(self, design, flat, prior, y, params):
        """The Gaussian problem that matches the counts at the mode of θ, and what their cost has beyond its own."""
        offset, gaussian, flat = 0, design[:, :0], flat if isinstance(prior, tuple) else np.column_stack([design, flat])
        if isinstance(prior, tuple):
            values, vectors = np.linalg.eigh(prior[1])
            offset, gaussian = design.sum(axis=1) * prior[0], design @ vectors * np.sqrt(np.maximum(values, 0))
        columns = np.column_stack([gaussian, flat])
        penalty = np.diag(np.arange(columns.shape[1]) < gaussian.shape[1])
        predictor = y + 1 if self.noise is COUNTS["photons"] else np.zeros(len(y))
        for _ in range(200):  # Fisher's scoring, in steps that change no mean more than e-fold.
            mean = self.noise.mean(predictor)
            distribution, slope = self.noise.distribution(mean, params), self.noise.slope(mean)
            weights, response = slope**2 / distribution.var(), predictor + (y - mean) / slope
            weighted = columns.T * weights
            theta = np.linalg.solve(weighted @ columns + penalty, weighted @ (response - offset))
            step = offset + columns @ theta - predictor
            if np.abs(step).max() < 1e-11:
                break
            predictor = predictor + step / max(np.abs(step * slope / mean).max(), 1)
        excess = scipy.stats.norm.logpdf(response, predictor, weights**-0.5) - distribution.logpmf(y)
        return response, 1 / weights, excess.sum()

    def _gaussian(self, design, flat, prior, y, cov, profile):
        if isinstance(prior, tuple):
            return _neg_log(y - design.sum(axis=1) * prior[0], cov + design @ prior[1] @ design.T, flat, profile)
        inverse = np.linalg.inv(cov)
        design = design - flat @ np.linalg.solve(flat.T @ inverse @ flat, flat.T @ inverse @ design)
        unit = design @ np.linalg.inv(design.T @ inverse @ design) @ design.T
        if prior is not None:
            return _neg_log(y, cov + prior * unit, flat, profile)
        g = np.exp(np.arange(-16, 22, 0.2))
        log_prior = np.log(0.2 * g / (2 * len(y)) * (1 + g / len(y)) ** -1.5)
        return -scipy.special.logsumexp(log_prior - [_neg_log(y, cov + one * unit, flat, profile) for one in g])
