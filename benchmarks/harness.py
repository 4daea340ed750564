"""Time contenders side by side, and print them against their targets."""

import os
import platform
import resource
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np

jax.config.update("jax_enable_x64", True)
CORES = len(os.sched_getaffinity(0))


def once(fn):
    start = time.perf_counter()
    result = jax.block_until_ready(fn())
    return time.perf_counter() - start, result


def race(contenders, seconds=4.0):
    """Each contender's first time, median warm time and result. They take turns, so noise hits them alike."""
    first = {name: once(fn) for name, fn in contenders.items()}
    # A slow loop has nothing to warm up, so its first time stands.
    warm = {name: [first[name][0]] * (first[name][0] > 10 and "jaxev" not in str(name)) for name in contenders}
    for _ in range(15):
        for name, fn in contenders.items():
            if sum(warm[name]) < seconds:
                # Let the threads of the last contender go to sleep.
                time.sleep(0.02)
                warm[name].append(once(fn)[0])
    return {name: (first[name][0], np.median(warm[name]), first[name][1]) for name in contenders}


def fastest(candidates):
    """The best of a peer's settings."""
    times = race(candidates, seconds=0.5)
    return candidates[min(times, key=lambda name: times[name][1])]


def threaded(fn, *arrays):
    """`fn` on equal parts of the arrays, one part a core."""
    parts = zip(*(np.array_split(array, CORES) for array in arrays), strict=True)
    with ThreadPoolExecutor(CORES) as pool:
        return np.concatenate(list(pool.map(lambda part: np.asarray(fn(*part)), parts)))


def report(title, results, quality, targets=None):
    """`quality` turns each result into a few words on how good the answer is."""
    print(f"\n{title}")
    ours = results["jaxev"][1]
    for name, (first, warm, result) in results.items():
        ratio = "" if name == "jaxev" else f"{warm / ours:7.1f}x"
        target = f" (target {(targets or {}).get(name, 2)}x)" * bool(ratio)
        print(
            f"  {name:28} first {first:6.2f} s  warm {warm * 1e3:9.2f} ms {ratio + target:24} {quality(name, result)}"
        )


def peak_gigabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def main(jobs):
    """Run the jobs that the command line names, or all."""
    device = jax.devices()[0]
    print(f"JAX {jax.__version__}, Python {platform.python_version()}, {device.device_kind}, {CORES} cores")
    for job in jobs:
        if job.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            job()
            print(f"  peak memory of the process: {peak_gigabytes():.2f} GB", flush=True)
