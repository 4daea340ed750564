"""Time contenders side by side, and print them against their targets."""

import json
import os
import platform
import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

jax.config.update("jax_enable_x64", True)
os.environ["JAXEV_CACHE_DIR"] = ""  # So that a first call compiles.
CORES = len(os.sched_getaffinity(0))
RECORD = Path("jaxev-output/benchmarks.jsonl")


def once(fn):
    start = time.perf_counter()
    result = jax.block_until_ready(fn())
    return time.perf_counter() - start, result


def resident_gigabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e9


def measured(fn):
    """The time, the result, and how far the process's resident memory rose meanwhile, in GB."""
    Path("/proc/self/clear_refs").write_text("5")  # Linux resets the peak.
    before = resident_gigabytes("VmRSS")
    return *once(fn), resident_gigabytes("VmHWM") - before


class Timing(NamedTuple):
    first: float
    warm: float
    result: object
    gigabytes: float


def race(contenders, seconds=4.0):
    """Each contender's `Timing`. They take turns, so noise hits them alike."""
    first = {name: measured(fn) for name, fn in contenders.items()}
    # A slow peer has nothing to warm up, so its first time stands.
    warm = {name: [first[name][0]] * (first[name][0] > 10 and "jaxev" not in str(name)) for name in contenders}
    for _ in range(15):
        for name, fn in contenders.items():
            if sum(warm[name]) < seconds:
                # OpenBLAS's threads spin for a while after a call. A short call must not pay for waking up, though.
                time.sleep(0.2)
                if min([first[name][0], *warm[name]]) < 0.1:
                    once(fn)
                warm[name].append(once(fn)[0])
    return {name: Timing(cold, np.median(warm[name]), *rest) for name, (cold, *rest) in first.items()}


def looped(fn, count=100):
    """For a call too short to time alone."""
    return lambda: [jax.block_until_ready(fn()) for _ in range(count)][-1]


def fastest(candidates):
    """The best of a peer's settings."""
    times = race(candidates, seconds=0.5)
    return candidates[min(times, key=lambda name: times[name].warm)]


def threaded(fn, *arrays):
    """`fn` on equal parts of the arrays, one part a core."""
    parts = zip(*(np.array_split(array, CORES) for array in arrays), strict=True)
    with ThreadPoolExecutor(CORES) as pool:
        return np.concatenate(list(pool.map(lambda part: np.asarray(fn(*part)), parts)))


def report(title, results, quality, targets=None):
    """Print a race, and add it to `RECORD`. `quality` turns each result into a few words on how good the answer is."""
    ours = results["jaxev"]
    ratios = {name: timing.warm / ours.warm for name, timing in results.items() if name != "jaxev"}
    print(f"\n{title}")
    for name, (first, warm, result, gigabytes) in results.items():
        ratio = f"{ratios[name]:7.1f}x (target {(targets or {}).get(name, 2)}x)" if name in ratios else ""
        times = f"first {first:6.2f} s, {gigabytes:5.2f} GB  warm {warm * 1e3:9.2f} ms"
        print(f"  {name:28} {times} {ratio:24} {quality(name, result)}", flush=True)
    RECORD.parent.mkdir(exist_ok=True)
    with RECORD.open("a") as record:
        print(json.dumps([title, ours.first, ours.warm, ours.gigabytes, ratios]), file=record)


def main(jobs):
    """Run the jobs that the command line names, or all."""
    device = jax.devices()[0]
    print(f"JAX {jax.__version__}, Python {platform.python_version()}, {device.device_kind}, {CORES} cores")
    for job in jobs:
        if job.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            job()
