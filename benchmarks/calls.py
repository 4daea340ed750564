"""The remaining public calls, each on a small and a large input: python benchmarks/calls.py [job ...]"""

import math
import subprocess
import sys
from functools import wraps

import blackjax
import jax
import jax.numpy as jnp
import lmfit
import numpy as np
import scipy.linalg
import scipy.optimize
from harness import looped, main, measured, race, report
from jax.scipy.stats import norm
from peers import batched_at_its_best, least_squares, nested_sampling

import jaxev
from jaxev import Free, Model, noise, priors, terms

TRUTH = {"center": np.array([-4.0, 6.0]), "theta": np.array([5.0, -12.0]), "sigma": 0.7}
START = np.concatenate([TRUTH["center"], TRUTH["theta"]])
FWHM = math.sqrt(8 * math.log(2))
SIZES = (200, 5000)


def peaks(count=2, prior=None, noise=None):
    return Model(terms.gaussian_peaks(count=count, center=Free(-10, 10), fwhm=FWHM, prior=prior), noise=noise)


def proper(count):
    return peaks(count, priors.Gaussian(10), noise.White(Free(0.1, 3)))


def columns(x, centers, library=jnp):
    return library.exp(-((x - centers[..., None]) ** 2) / 2) / math.sqrt(2 * math.pi)


def curve(x, centers, areas, library=jnp):
    return sum(area * column for area, column in zip(areas, columns(x, centers, library), strict=True))


def problems(trials=1):
    for rows in SIZES:
        x = np.linspace(-10, 10, rows)
        y = curve(x, START[:2], START[2:], np) + 0.7 * np.random.default_rng(0).normal(size=(trials, rows))
        yield f"N = {rows:,}", x, y[0] if trials == 1 else y


def each_size(trials=1):
    """Makes a job of a function that races on one problem."""

    return lambda fn: wraps(fn)(lambda: [fn(*problem) for problem in problems(trials)])


def shown(_, values):
    return np.array2string(np.asarray(values), precision=5)


@each_size()
def fit(size, x, y):
    def squares(centers):
        design = columns(x, centers.T, np)
        pull = design @ y
        return y @ y - np.sum(
            pull * np.linalg.solve(design @ design.mT + 1e-12 * np.eye(2), pull[..., None])[..., 0], -1
        )

    def evolution():
        options = {"vectorized": True, "updating": "deferred", "rng": 0}
        return np.sort(scipy.optimize.differential_evolution(squares, [(-10, 10)] * 2, **options).x)

    model = peaks()
    contenders = {"jaxev": lambda: jaxev.fit(model, x, y, criterion="profile").params["center"]}
    report(f"One `fit` from bounds, {size}", race(contenders | {"differential_evolution": evolution}), shown)


@each_size()
def study(size, x, _):
    def trial(number):
        y = curve(x, START[:2], START[2:]) + 0.7 * jax.random.normal(jax.random.key(number), x.shape)
        return least_squares(lambda p, y: curve(x, p[:2], p[2:]) - y, START, y)

    model, peer = peaks(), batched_at_its_best(trial, np.arange(2000))
    contenders = {
        "jaxev": lambda: jaxev.study(model, x, TRUTH, init={"center": START[:2]}, criterion="profile").mse["center"],
        "Optimistix at its best": lambda: np.mean((peer() - START)[:, :2] ** 2, axis=0),
    }
    report(f"`study` of 2000 trials, {size}", race(contenders), lambda _, mse: f"MSE {mse[0]:.3g}, {mse[1]:.3g}")


def race_mapped(functions, *arrays):
    """Pure functions of one data set, all mapped over the batch in the same way."""
    first, _, gigabytes = measured(lambda: jax.jit(jax.vmap(functions["jaxev"]))(*(array[:16] for array in arrays)))
    results = race({name: batched_at_its_best(fn, *arrays) for name, fn in functions.items()})
    return results | {"jaxev": results["jaxev"]._replace(first=first, gigabytes=gigabytes)}


@each_size(256)
def tune(size, x, y):
    model = peaks()

    def ours(y):
        return jaxev.tune(model, x, y, {"center": START[:2]}, criterion="profile").params["center"][0]

    def theirs(y):
        return least_squares(lambda p, y: curve(x, p[:2], p[2:]) - y, START, y)[0]

    results = race_mapped({"jaxev": jax.grad(ours), "Optimistix at its best": jax.grad(theirs)}, y)
    report(f"256 gradients through `tune`, {size}", results, lambda _, slopes: f"norm {np.linalg.norm(slopes):.7f}")


@each_size(100)
def predict(size, x, y):
    peer = lmfit.Model(lambda x, left, right, a, b: curve(x, np.array([left, right]), [a, b], np))
    theirs = [peer.fit(row, x=x, **dict(zip(peer.param_names, START, strict=True))) for row in y]
    ours = jaxev.fit(peaks(), x, y, init={"center": START[:2]}, criterion="profile")
    contenders = {
        "jaxev": lambda: ours.predict(x).std,
        "lmfit": lambda: [result.eval_uncertainty(x=x) for result in theirs],
    }
    report(f"`predict` for 100 fits, {size}", race(contenders), lambda _, band: f"mean error {np.mean(band):.4f}")


def log_likelihood(x, y):
    """In the centres, σ and the areas."""
    return lambda p: jnp.sum(norm.logpdf(y, curve(x, p[: len(p) // 2], p[len(p) // 2 + 1 :]), p[len(p) // 2]))


@each_size()
def compare(size, x, y):
    models = {count: proper(count) for count in (1, 2, 3)}
    runs = [
        nested_sampling(log_likelihood(x, y), np.array([-10] * k + [0.1]), np.array([10] * k + [3]), k) for k in models
    ]
    contenders = {
        "jaxev": lambda: list(jaxev.compare(models, x, y).log_values.values()),
        "BlackJAX": lambda: [run(0) for run in runs],
    }
    report(f"`compare` of 1, 2 and 3 peaks, {size}", race(contenders), lambda _, logs: f"log Z {np.round(logs, 2)}")


@each_size()
def sample(size, x, y):
    def log_density(p):
        return log_likelihood(x, y)(p) + jnp.sum(norm.logpdf(p[3:], 0, 10))

    @jax.jit
    def nuts(key):
        """From the truth, with 300 steps of adaptation."""
        (state, settings), _ = blackjax.window_adaptation(blackjax.nuts, log_density).run(
            key, np.insert(START, 2, 0.7), 300
        )
        step = blackjax.nuts(log_density, **settings).step
        return jax.lax.scan(lambda s, k: (step(k, s)[0], s.position[:2]), state, jax.random.split(key, 2000))[1]

    model = proper(2)
    contenders = {
        "jaxev": lambda: jaxev.sample(model, x, y).params["center"],
        "BlackJAX's NUTS": lambda: nuts(jax.random.key(0)),
    }
    report(f"`sample`, 2000 draws, {size}", race(contenders), lambda n, d: shown(n, [*d.mean(axis=0), *d.std(axis=0)]))


def area_by_qr(design, y, factor):
    rows, size = design.shape
    pivots = abs(factor(design, y).diagonal())
    library = jnp if isinstance(pivots, jax.Array) else np
    variance = pivots[-1] ** 2 / (rows - size)
    return (rows - size) / 2 * (1 + library.log(2 * np.pi * variance)) + library.log(pivots[:-1]).sum()


@each_size(1024)
def traced(size, x, y):
    def by_qr(design, y):
        return area_by_qr(design, y, lambda *parts: jnp.linalg.qr(jnp.column_stack(parts), mode="r"))

    def mean_of_posterior(design, y):
        basis, factor = jnp.linalg.qr(design)
        return jax.scipy.linalg.solve_triangular(factor, y @ basis)[0]

    model, centers = peaks(), START[:2] + np.random.default_rng(0).normal(0, 0.1, (len(y), 2))
    pairs = {
        "cost": (lambda c, y: jaxev.cost(model, {"center": c}, x, y), by_qr),
        "neg_log_area": (lambda c, y: jaxev.neg_log_area(columns(x, c).T, y), by_qr),
        "posterior": (lambda c, y: jaxev.posterior(columns(x, c).T, y, 0.7).mean[0], mean_of_posterior),
    }
    for name, (ours, theirs) in pairs.items():
        functions = {"jaxev": ours, "jnp.linalg.qr": lambda c, y, theirs=theirs: theirs(columns(x, c).T, y)}
        results = race_mapped({key: jax.grad(fn) for key, fn in functions.items()}, centers, y)
        report(f"1024 gradients of `{name}`, {size}", results, lambda _, slopes: f"norm {np.linalg.norm(slopes):.7f}")


@each_size()
def eager(size, x, y):
    def factor(*parts):
        return scipy.linalg.qr(np.column_stack(parts), mode="raw")[1]

    design = np.vander(x, 4)
    contenders = {
        "jaxev": lambda: jaxev.neg_log_area(design, y),
        "scipy.linalg.qr": lambda: area_by_qr(design, y, factor),
    }
    results = race({name: looped(call) for name, call in contenders.items()})
    report(f"100 calls of `neg_log_area` outside `jit`, {size}", results, shown)


def importing():
    def process(name):
        return lambda: subprocess.run([sys.executable, "-c", f"import {name}"], check=True).returncode

    results = race({name: process(name) for name in ("jaxev", "optimistix", "lmfit")})
    report("`import jaxev` in a new process", results, lambda *_: "")


def single_precision():
    x, model = np.linspace(-10, 10, 200), peaks()
    y = jaxev.simulate(model, x, TRUTH, trials=2000)
    wide, narrow = race(
        {f"jaxev {d}": lambda d=d: jaxev.fit(model, x, y, dtype=d) for d in ("float64", "float32")}
    ).values()
    shift = np.abs(narrow.result.params["center"] - wide.result.params["center"]) / wide.result.stderr["center"]
    print(
        f"\nfloat32 beside float64, 2000 fits from bounds alone: {wide.warm / narrow.warm:.1f}x the speed, "
        f"{narrow.result.ok.mean():.1%} ok\n  largest differences: centres {shift.max():.1g} standard errors, "
        f"costs {np.abs(narrow.result.cost - wide.result.cost).max():.1g} nat"
    )


JOBS = [fit, study, tune, predict, compare, sample, traced, eager, importing, single_precision]

if __name__ == "__main__":
    main(JOBS)
