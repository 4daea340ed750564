"""Several devices, several processes, several threads and Ctrl-C."""

import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from jaxev import Model, fit, terms

STUDY = """
import numpy as np, jaxev
model = jaxev.Model(jaxev.terms.decays(lifetime=jaxev.Free(0.1, 10, init=1)))
def run(trials, **options):
    truth = {"lifetime": 2, "theta": [5], "sigma": 0.1}
    return jaxev.study(model, np.linspace(0, 5, 30), truth, trials=trials, **options)
"""
SAVE = "np.save(sys.argv[1], run(333).estimates['lifetime'])"


def start(code, *arguments, **environment):
    command = [sys.executable, "-c", "import sys\n" + code, *map(str, arguments)]
    return subprocess.Popen(
        command, env=os.environ | environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def finish(process):
    try:
        output, errors = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return output


@pytest.fixture(scope="module")
def on_one_device():
    namespace = {}
    exec(STUDY, namespace)
    return namespace["run"](333).estimates["lifetime"]


def test_several_devices_give_the_same_results(tmp_path, on_one_device):
    finish(start(STUDY + SAVE, tmp_path / "found.npy", JAX_NUM_CPU_DEVICES="3", JAX_PLATFORMS="cpu"))
    np.testing.assert_allclose(np.load(tmp_path / "found.npy"), on_one_device, rtol=1e-12)


PLACES = """
import jax, numpy as np, jaxev
from jax.sharding import NamedSharding, PartitionSpec
from jaxev._runtime import batches

x = np.linspace(0, 1, 11)
y = np.random.default_rng(0).normal(size=(2000, 11)).astype(np.float32)
expected = y @ np.linalg.pinv(np.vander(x, 2, increasing=True)).T
blocks, made = [], batches.HostLanes
batches.HostLanes = lambda *given: blocks.append((given[2].id, given[1])) or made(*given)

def shares(y):
    blocks.clear()
    result = jaxev.fit(jaxev.Model(jaxev.terms.polynomial(1)), x, y)
    counts = np.bincount(*zip(*blocks), minlength=4).tolist()
    np.testing.assert_allclose(result.theta, expected, atol=1e-12)
    np.testing.assert_allclose(result.predict([0]).mean, expected[:, :1], atol=1e-12)
    return counts

assert min(shares(y)) >= 250, blocks
shares(jax.device_put(y, jax.devices()[2]))
with jax.default_device(jax.devices()[3]):
    assert shares(y) == [0, 0, 0, 2000]
mesh = jax.make_mesh((4,), ("rows",))
with jax.set_mesh(mesh):
    shares(jax.device_put(y, NamedSharding(mesh, PartitionSpec("rows"))))
"""


def test_a_batch_is_shared_among_the_devices_wherever_its_arrays_lie():
    finish(start(PLACES, JAX_NUM_CPU_DEVICES="4", JAX_PLATFORMS="cpu"))


def test_two_processes_give_the_same_results(tmp_path, on_one_device):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
    arguments = f"{address!r}, 2, int(sys.argv[2]), coordinator_bind_address={address!r}"
    join = f"import jax; jax.distributed.initialize({arguments})"
    differing = "\ntry: run(200, seed=jax.process_index())\nexcept ValueError as error: print(error)"
    alone = """
both = jaxev.fit(model, np.arange(9), np.exp(-np.arange(9) / np.array([[2], [3], [4]])))
if jax.process_index() == 0:
    np.testing.assert_allclose(both.predict([1]).mean[:, 0], np.exp(-1 / np.array([2, 3, 4])))
"""
    processes = [
        start(join + STUDY + SAVE + alone + differing, tmp_path / f"{i}.npy", i, JAX_PLATFORMS="cpu") for i in range(2)
    ]
    for i, process in enumerate(processes):
        assert "the same call" in finish(process)
        np.testing.assert_allclose(np.load(tmp_path / f"{i}.npy"), on_one_device, rtol=1e-12)


def test_ctrl_c_stops_a_run_that_would_take_hours():
    process = start(
        STUDY + "run(200)\nprint(flush=True)\ntry: run(2**32, keep=False)\nexcept KeyboardInterrupt: print('stopped')"
    )
    process.stdout.readline()
    time.sleep(1)
    process.send_signal(signal.SIGINT)
    assert finish(process) == "stopped\n"


def test_calls_from_several_threads():
    x, y = np.linspace(0, 1, 11), np.random.default_rng(0).normal(size=(8, 300, 11))
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda batch: fit(Model(terms.polynomial(2)), x, batch).theta, y))
    np.testing.assert_allclose(found, y @ np.linalg.pinv(np.vander(x, 3, increasing=True)).T, atol=1e-10)
