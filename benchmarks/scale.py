"""How time and memory grow: python benchmarks/scale.py [job ...]"""

import jax
import jax.numpy as jnp
import numpy as np
from harness import main, measured, once, resident_gigabytes

import jaxev
from jaxev import Free, Model, Term, terms

X = np.linspace(-10, 10, 200)
BUMPS = Model(Term(lambda x, center: jnp.exp(-((x - center) ** 2) / 2), count=2, center=Free(-10, 10)))
TRUTH = {"center": [-4, 6], "theta": [2, -5], "sigma": 0.5**0.5}


def trials():
    jaxev.study(BUMPS, X, TRUTH, trials=10**5)  # A large batch has code of its own.
    print("\nA study of Gaussian bumps from bounds alone, warm")
    for count in (10**5, 10**6):
        print(f"  {count:>9,} trials: {once(lambda count=count: jaxev.study(BUMPS, X, TRUTH, trials=count))[0]:.2f} s")
    print(f"  peak memory of the whole process: {resident_gigabytes('VmHWM'):.2f} GB")


def data_sets():
    print("\nFits of Gaussian bumps from starts, with the data on the device, warm")
    for count in (10**5, 10**6):
        y = jax.device_put(jaxev.simulate(BUMPS, X, TRUTH, trials=count))
        seconds = [once(lambda y=y: jaxev.fit(BUMPS, X, y, init={"center": [-3.8, 6.2]}))[0] for _ in range(2)][1]
        print(f"  {count:>9,} data sets: {seconds:.2f} s, {count / seconds / 1e6:.2f} M fits/s")


def tall(title, model, x, y):
    print(f"\n{title}, warm")
    before = resident_gigabytes("VmRSS")
    for count in (10**6, 10**7):
        part = slice(count) if x.ndim > 1 else slice(None, None, len(y) // count)
        seconds = [measured(lambda part=part: jaxev.fit(model, x[part], y[part]))[0] for _ in range(2)][1]
        print(f"  {count:>10,} rows: {seconds:.2f} s, {resident_gigabytes('VmHWM') - before:.2f} GB beyond the data")


def rows():
    rng = np.random.default_rng(0)
    tall("A linear model of 20 columns", Model(terms.linear()), rng.normal(size=(10**7, 20)), rng.normal(size=10**7))


def rows_with_a_moving_basis():
    x, centers = np.linspace(0, 100, 10**7), np.linspace(3, 97, 20)
    y = np.random.default_rng(0).normal(size=10**7)
    for center in centers:
        y += np.exp(-((x - center) ** 2))
    tall(
        "20 peaks with free centres, from starts",
        Model(terms.gaussian_peaks(count=20, center=Free(init=centers + 0.05), fwhm=1.665)),
        x,
        y,
    )


JOBS = [trials, data_sets, rows, rows_with_a_moving_basis]

if __name__ == "__main__":
    main(JOBS)
