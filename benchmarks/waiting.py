"""The wait for a first answer, beside a checkout of another version: python benchmarks/waiting.py CHECKOUT [job ...]

Every time is that of a new process, or of a call in one, with a cache of compiled code that starts empty.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent.parent

DATA = """
import numpy as np
def spectra(shape, count, points, batch):
    x = np.linspace(0, 10, points)
    signal = sum((1 + i) * shape(np, x, at, 0.4) for i, at in enumerate(np.linspace(2, 8, count)))
    return x, signal + 0.1 * np.random.default_rng(0).normal(size=(*batch, points))
lorentzian = lambda np, x, at, width: 1 / (1 + ((x - at) / width) ** 2)
gaussian = lambda np, x, at, width: np.exp(-((x - at) / width) ** 2 / 2)
"""
FIT = """
import jax.numpy as jnp
from jaxev import Free, Model, Term, fit, terms
def term(shape, count, **options):
    bounds = {"at": Free(0, 10), "width": Free(0.1, 2)}
    return Term(lambda x, at, width: shape(jnp, x, at, width), count=count, **bounds, **options)
def run(shape, count, points, batch):
    result = fit(Model(terms.constant(), term(shape, count)), *spectra(shape, count, points, batch))
    assert np.all(result.ok) and np.all(abs(result.params["at"] - np.linspace(2, 8, count)) < 0.2)
"""
LMFIT = """
import lmfit
def curve(x, level, a, first, u, b, second, v):
    return level + a * lorentzian(np, x, first, u) + b * lorentzian(np, x, second, v)
x, y = spectra(lorentzian, 2, 200, ())
assert lmfit.Model(curve).fit(y, x=x, level=0, a=1, first=2.1, u=0.5, b=2, second=7.9, v=0.5).success
"""
CHANGES = """
import json, time
run(lorentzian, 2, 200, BATCH)
found = {}
for name, change in {"function": (gaussian, 2, 200), "N": (gaussian, 2, 333), "count": (gaussian, 3, 333)}.items():
    start = time.perf_counter()
    run(*change, BATCH)
    found[name] = time.perf_counter() - start
print(json.dumps(found))
"""
COMPARE = """
import json, resource, time
from jaxev import compare, priors
models = {k: Model(terms.constant(), term(gaussian, k, prior=priors.GPrior())) for k in range(6)}
start = time.perf_counter()
assert compare(models, *spectra(gaussian, 2, 200, ())).best == 2
print(json.dumps([time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6]))
"""
BATCHES = {"one data set": (), "100 data sets": (100,)}


def python(arguments, checkout, cache=None):
    """The seconds that the process took, and what it printed."""
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"PYTHONPATH": str(checkout), "JAXEV_CACHE_DIR": cache or f"{folder}/cache"}
        start = time.perf_counter()
        done = subprocess.run([sys.executable, *arguments], env=environment, cwd=folder, stdout=subprocess.PIPE)
        done.check_returncode()
        return time.perf_counter() - start, done.stdout


def row(title, ours, theirs, peer="the other version"):
    print(f"| {title} | {ours:.2f} s | {theirs:.2f} s ({peer}) | {theirs / ours:.1f} |", flush=True)


def first_script(other):
    for name, batch in BATCHES.items():
        script = ["-c", DATA + FIT + f"run(lorentzian, 2, 200, {batch})"]
        row(f"The first script, {name}", *(python(script, checkout)[0] for checkout in (HERE, other)))


def same_script(_):
    with tempfile.TemporaryDirectory() as cache:
        scripts = DATA + FIT + "run(lorentzian, 2, 200, ())", DATA + LMFIT
        times = [[python(["-c", script], HERE, cache)[0] for script in scripts] for _ in range(6)]
    row("The same script again", *map(statistics.median, zip(*times[1:], strict=True)), peer="lmfit, given starts")


def changes(other):
    for name, batch in BATCHES.items():
        script = ["-c", DATA + FIT + f"BATCH = {batch}" + CHANGES]
        ours, theirs = (json.loads(python(script, checkout)[1]) for checkout in (HERE, other))
        for change in ours:
            row(f"Another {change}, {name}", ours[change], theirs[change])


def first_compare(other):
    ours, theirs = (json.loads(python(["-c", DATA + FIT + COMPARE], checkout)[1]) for checkout in (HERE, other))
    row(f"The first `compare` of 0 to 5 peaks ({ours[1]:.2f} GB against {theirs[1]:.2f})", ours[0], theirs[0])


def command(other):
    row("The `jaxev` command", *(python(["-m", "jaxev"], checkout)[0] for checkout in (HERE, other)))


if __name__ == "__main__":
    print("| Wait | jaxev | Beside it | Ratio |\n|---|---|---|---|")
    for job in first_script, same_script, changes, first_compare, command:
        if job.__name__ in sys.argv[2:] or len(sys.argv) == 2:
            job(Path(sys.argv[1]).resolve())
