"""2000 fits of two bumps to 200 points, beside Optimistix and SciPy: python benchmarks/bumps.py"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optimistix
from harness import main, race, report
from peers import batched_at_its_best, least_squares
from scipy.optimize import curve_fit, leastsq

import jaxev
from jaxev import Free, Model, Term

X = np.linspace(-10, 10, 200)
TRUTH = {"center": np.array([-4.0, 6.0]), "theta": np.array([2.0, -5.0]), "sigma": 0.5**0.5}


def smooth(x, center, library=jnp):
    return library.exp(-((x - center) ** 2) / 2)


def kinked(x, center, library=jnp):
    return library.exp(-library.abs(x - center))


def curve(bump, p, library):
    return p[2] * bump(X, p[0], library) + p[3] * bump(X, p[1], library)


def problem(bump, trials=2000):
    """The model, the data, and starts within 0.3 of the true centres, with the true amplitudes."""
    model = Model(Term(bump, count=2, center=Free(-10, 10)))
    y = jaxev.simulate(model, X, TRUTH, trials=trials)
    centers = TRUTH["center"] + np.random.default_rng(0).uniform(-0.3, 0.3, (trials, 2))
    return model, y, np.hstack([centers, np.tile(TRUTH["theta"], (trials, 1))])


def ours(model, y, **options):
    result = jaxev.fit(model, X, y, **options)
    return result.params["center"], result.stderr, result.theta_stderr


def optimistix_fit(start, y, **options):
    return least_squares(lambda p, y: curve(smooth, p, jnp) - y, start, y, **options)


def quality_of(model, y):
    """How far each answer's cost lies above the lowest that the global search finds."""
    best = jaxev.fit(model, X, y).cost
    costs = jax.jit(jax.vmap(lambda centers, y: jaxev.cost(model, {"center": centers}, X, y)))

    def quality(name, result):
        centers = result[0] if name == "jaxev" else np.asarray(result)[:, :2]
        return f"{np.mean(costs(centers, y) - best < 0.01):.1%} within 0.01 nat"

    return quality


def smooth_bumps():
    model, y, starts = problem(smooth)
    documented = jax.jit(jax.vmap(partial(optimistix_fit, solver=optimistix.LevenbergMarquardt(1e-6, 1e-6))))
    as_documented = {"Optimistix as documented": lambda: documented(starts, y)}
    contenders = {
        "jaxev": lambda: ours(model, y, init={"center": starts[:, :2]}),
        "Optimistix at its best": batched_at_its_best(optimistix_fit, starts, y, chunks=(8, 20, 40), widths=(256, 512)),
        **as_documented,
        "curve_fit loop": lambda: [
            curve_fit(lambda _, *p: curve(smooth, p, np), X, row, start)[0]
            for row, start in zip(y, starts, strict=True)
        ],
    }
    local, searched = race(contenders), race({"jaxev": lambda: ours(model, y), **as_documented})
    targets = {"Optimistix at its best": 2, "Optimistix as documented": 10, "curve_fit loop": 40}
    report("2000 fits of two bumps, from starts", local, quality_of(model, y), targets)
    report("2000 fits of two bumps, from bounds", searched, quality_of(model, y), {"Optimistix as documented": 2})


def kinked_bumps():
    model, y, starts = problem(kinked)
    contenders = {
        "jaxev": lambda: ours(model, y),
        "leastsq loop": lambda: [
            leastsq(lambda p, row: curve(kinked, p, np) - row, start, (row,), full_output=True)[0]
            for row, start in zip(y, starts, strict=True)
        ],
    }
    report("2000 fits of kinked bumps, from bounds", race(contenders), quality_of(model, y), {"leastsq loop": 2})


JOBS = [smooth_bumps, kinked_bumps]

if __name__ == "__main__":
    main(JOBS)
