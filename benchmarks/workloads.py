"""`fit` on other shapes of work, beside the faster of its peers: python benchmarks/workloads.py [job ...]"""

import warnings
from functools import partial

import jax
import jax.numpy as jnp
import lmfit
import numpy as np
import scipy.linalg
from astropy.timeseries import LombScargle
from harness import fastest, main, race, report
from peers import batched_at_its_best, least_squares
from scipy.optimize import leastsq

import jaxev
from jaxev import Free, Model, Term, terms

warnings.simplefilter("ignore", jaxev.FitWarning)


def against_optimistix(title, ours, residual, starts, *data):
    squares = jax.jit(lambda *arrays: jax.lax.map(lambda row: jnp.sum(residual(*row) ** 2), arrays, batch_size=64))

    def quality(name, result):
        rss = result.n * result.params["sigma"] ** 2 if name == "jaxev" else squares(result, *data)
        return f"mean RSS {np.mean(rss):.9g}, median {np.nanmedian(rss):.6f}"

    peer = batched_at_its_best(partial(least_squares, residual), starts, *data)
    report(title, race({"jaxev": ours, "Optimistix at its best": peer}), quality)


def image(empty=0.0):
    rng, t = np.random.default_rng(0), np.linspace(0, 12, 256)
    truth = np.array([0.6, 3, 80, 40]) * rng.uniform(0.8, 1.2, (256 * 256, 4))
    truth[rng.uniform(size=len(truth)) < empty, 2:] = 0
    y = np.einsum("bk,bkn->bn", truth[:, 2:], np.exp(-t / truth[:, :2, None])) + rng.normal(size=(len(truth), 256))
    model = Model(terms.decays(count=2, lifetime=Free(0.05, 20, log=True, init=[0.6, 3])))
    against_optimistix(
        "Bi-exponential image, 256 × 256 × 256" + f", {empty:.0%} of it noise" * bool(empty),
        lambda: jaxev.fit(model, t, y.reshape(256, 256, -1), criterion="profile"),
        lambda p, y: p[2] * jnp.exp(-t / p[0]) + p[3] * jnp.exp(-t / p[1]) - y,
        np.tile([0.6, 3, 80, 40], (len(y), 1)),
        y,
    )


def image_with_empty_pixels():
    image(0.03)


def spectra():
    rng, x = np.random.default_rng(0), np.linspace(0, 100, 1000)

    def residual(p, y):
        center, fwhm, height = p.reshape(3, -1, 1)
        return jnp.sum(height * jnp.exp(-np.log(16) * ((x - center) / fwhm) ** 2), axis=0) - y

    for count in (5, 10):
        truth = np.stack([np.linspace(8, 92, count), rng.uniform(2, 5, count), rng.uniform(2, 6, count)])
        y = np.asarray(residual(truth, 0)) + 0.2 * rng.normal(size=(256, 1000))
        starts = truth + rng.uniform(-0.3, 0.3, (256, 3, count))
        model = Model(terms.gaussian_peaks(count=count, center=Free(0, 100), fwhm=Free(1, 10)))
        init = {"center": starts[:, 0], "fwhm": starts[:, 1]}
        against_optimistix(
            f"256 spectra of {count} peaks, N = 1,000",
            lambda model=model, y=y, init=init: jaxev.fit(model, x, y, init=init, criterion="profile"),
            residual,
            starts.reshape(256, -1),
            y,
        )


def own_functions():
    x, rng = np.linspace(0, 10, 333), np.random.default_rng(0)
    cases = {
        "three damped cosines": (lambda x, at: jnp.exp(-0.3 * x) * jnp.cos(at * x), [2.0, 5.0, 9.0]),
        "six steps": (lambda x, at: jnp.tanh(4 * (x - at)), [1.5, 3, 4.5, 6, 7.5, 9]),
    }
    for name, (shape, places) in cases.items():

        def residual(p, y, shape=shape):
            places, heights = p.reshape(2, -1)
            return heights @ shape(x, places[:, None]) - y

        truth = np.array([places, np.ones(len(places))])
        y = np.asarray(residual(truth, 0)) + 0.1 * rng.normal(size=(1024, len(x)))
        starts = truth + rng.uniform(-0.08, 0.08, (1024, *truth.shape))
        model, init = Model(Term(shape, count=len(places), at=Free(0, 10))), {"at": starts[:, 0]}
        against_optimistix(
            f"1024 fits of {name}, as your own function",
            lambda model=model, y=y, init=init: jaxev.fit(model, x, y, init=init, criterion="profile"),
            residual,
            starts.reshape(1024, -1),
            y,
        )


def light_curves():
    rng = np.random.default_rng(0)
    t, frequency = np.sort(rng.uniform(0, 100, (2048, 300))), rng.uniform(0.1, 2, 2048)
    y = 1 + 2 * np.cos(2 * np.pi * frequency[:, None] * t) + 0.5 * rng.normal(size=t.shape)
    y[np.arange(300) >= rng.integers(100, 300, (2048, 1))] = np.nan
    starts = np.column_stack([frequency + 5e-4, np.tile([1, 2, 0], (2048, 1))])
    model = Model(terms.constant(), terms.sinusoids(frequency=Free(0.05, 3)))

    def residual(p, t, y):
        phase = 2 * np.pi * p[0] * t
        return jnp.where(jnp.isnan(y), 0, p[1] + p[2] * jnp.cos(phase) + p[3] * jnp.sin(phase) - y)

    against_optimistix(
        "2048 ragged light curves, from starts",
        lambda: jaxev.fit(model, t, y, batched_x=True, init={"frequency": starts[:, 0]}, criterion="profile"),
        residual,
        starts,
        t,
        y,
    )

    def periodogram(t, y, method):
        """Five frequencies to a peak, and a parabola through the highest three."""
        grid = np.arange(0.05, 3, 0.002)
        power = LombScargle(t[~np.isnan(y)], y[~np.isnan(y)]).power(grid, method=method, assume_regular_frequency=True)
        peak = np.argmax(power[1:-1]) + 1
        left, top, right = power[peak - 1 : peak + 2]
        return grid[peak] + 0.001 * (right - left) / (2 * top - left - right)

    t, y, frequency = t[:256], y[:256], frequency[:256]
    contenders = {
        "jaxev": lambda: jaxev.fit(model, t, y, batched_x=True, criterion="profile").params["frequency"],
        "astropy's LombScargle": fastest(
            {m: lambda m=m: list(map(periodogram, t, y, [m] * len(y))) for m in ("fast", "cython")}
        ),
    }
    title = "256 ragged light curves, from bounds"
    report(title, race(contenders), lambda _, found: f"RMS error {np.sqrt(np.mean((found - frequency) ** 2)):.3g}")


def columns():
    rng, model = np.random.default_rng(0), Model(terms.linear())
    for size in (1, 20, 100, 500):
        x, y = rng.normal(size=(20_000, size)), rng.normal(size=20_000)
        contenders = {
            "jaxev": lambda x=x, y=y: jaxev.fit(model, x, y).theta,
            "scipy.linalg.lstsq": fastest(
                {d: lambda x=x, y=y, d=d: scipy.linalg.lstsq(x, y, lapack_driver=d)[0] for d in ("gelsd", "gelsy")}
            ),
        }
        report(f"One linear fit, 20,000 × {size}", race(contenders), lambda _, theta: f"sum of theta {theta.sum():.9f}")


def single():
    x, start = np.linspace(-10, 10, 200), {"a": 2, "b": -5, "left": -3.8, "right": 6.2}

    def bumps(x, a, b, left, right):
        return a * np.exp(-((x - left) ** 2) / 2) + b * np.exp(-((x - right) ** 2) / 2)

    y = bumps(x, 2, -5, -4, 6) + 0.7 * np.random.default_rng(0).normal(size=(100, 200))
    model = Model(Term(lambda x, center: jnp.exp(-((x - center) ** 2) / 2), count=2, center=Free(init=[-3.8, 6.2])))
    peer = lmfit.Model(bumps)
    params = peer.make_params(**start)
    contenders = {
        "jaxev": lambda: [jaxev.fit(model, x, row, criterion="profile").params["center"][0] for row in y],
        "lmfit": lambda: [peer.fit(row, params, x=x).params["left"].value for row in y],
        "leastsq": lambda: [
            leastsq(lambda p, row: bumps(x, *p) - row, list(start.values()), (row,))[0][2] for row in y
        ],
    }
    report("100 small fits in a loop", race(contenders), lambda _, found: f"mean centre {np.mean(found):.5f}")


JOBS = [image, image_with_empty_pixels, spectra, own_functions, light_curves, columns, single]

if __name__ == "__main__":
    main(JOBS)
