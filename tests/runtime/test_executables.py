"""Compiled code is found again, in memory and on disk, and is never the wrong code."""

import errno
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxev._model.tracing import Source, Traced
from jaxev._runtime import compiler, environment, executables, folder
from jaxev._runtime.executables import executable

X = np.arange(3, dtype=np.float32)


class Cache:
    """Counts traces and compilations. `restart` forgets what a new process would not know."""

    def __init__(self, path):
        self.path, self.traces, self.compilations = path, 0, 0

    def get(self, key, fn, *arguments, description=None, **options):
        def lower():
            self.traces += 1
            return jax.jit(lambda *values: fn(*values), **options).lower(*arguments), description

        return executable(key, jax.devices()[0], lower)

    def call(self, key, fn, *arguments):
        return np.asarray(self.get(key, fn, *arguments).run(*arguments))

    def restart(self):
        executables._slot.cache_clear()
        self.traces = self.compilations = 0

    @property
    def files(self):
        return sorted(self.path.glob("*"))


@pytest.fixture
def cache(tmp_path, monkeypatch):
    cache, compile_ = Cache(tmp_path / "code"), executables.build

    def counted(*arguments):
        cache.compilations += 1
        return compile_(*arguments)

    monkeypatch.setenv("JAXEV_CACHE_DIR", str(cache.path))
    monkeypatch.setattr(executables, "build", counted)
    monkeypatch.setattr(executables, "_slot", executables.lru_cache(8)(executables._slot.__wrapped__))
    return cache


def double(x):
    return 2 * x


def test_the_next_process_neither_traces_nor_compiles(cache):
    description = jax.tree.structure({"a": (1, 2)}), jax.ShapeDtypeStruct((3,), np.float32)
    first = cache.get("double", double, X, description=description, donate_argnums=0)
    cache.restart()
    again, given = cache.get("double", double, X), jnp.array(X)
    assert (cache.traces, cache.compilations) == (0, 0)
    assert (again.description, again.scratch_bytes) == (description, first.scratch_bytes)
    np.testing.assert_array_equal(again.run(given), 2 * X)
    assert given.is_deleted()
    assert [path.stat().st_mode & 0o077 for path in (cache.path, *cache.files)] == [0, 0]


def test_an_argument_may_hold_the_trace_of_a_function_of_the_users(cache):
    def call(fn):
        traced = Traced.of(Source.of(fn, "fn", (X,), {}, np.float32))
        return cache.call(jax.tree.structure(traced), lambda traced, x: traced(x), traced, X)

    call(lambda x: x**2)
    cache.restart()
    np.testing.assert_array_equal(call(lambda y: y**2), X**2)
    assert cache.traces == 0
    np.testing.assert_array_equal(call(lambda x: x**3), X**3)


def test_a_key_that_holds_a_closure_is_traced_and_found_by_its_text(cache):
    for compilations in (2, 0):
        for factor in (2, 3):

            def scale(x, factor=factor):
                return factor * x

            np.testing.assert_array_equal(cache.call(scale, scale, X), factor * X)
        assert (cache.traces, cache.compilations) == (2, compilations)
        cache.restart()


def test_programs_with_one_text_but_other_arguments_or_constants_are_kept_apart(cache):
    for index in (0, 1):
        np.testing.assert_array_equal(cache.call(object(), lambda *x, i=index: 2 * x[i], X, -X), 2 * (X, -X)[index])
    for value in (1, 2):
        table = np.where(np.arange(50_000) == 25_000, value, 0).astype(np.float32)
        assert cache.call(object(), lambda x, table=table: x + table, np.float32(0))[25_000] == value


def test_a_captured_array_comes_back_with_its_code(cache):
    table = np.arange(50_000, dtype=np.float32)
    for _ in range(2):
        np.testing.assert_array_equal(cache.call("table", lambda x: x + table, np.float32(1)), table + 1)
        cache.restart()


def test_code_that_calls_python_stays_in_memory(cache):
    for key in ("callback", object()):
        result = cache.call(key, lambda x: jax.pure_callback(np.negative, jax.ShapeDtypeStruct(x.shape, x.dtype), x), X)
        np.testing.assert_array_equal(result, -X)
    assert not cache.files


def test_settings_that_change_a_program_keep_it_apart(cache, monkeypatch):
    def dtype():
        return cache.call("ones", lambda: jnp.ones(2)).dtype

    for _ in range(2):
        cache.restart()
        assert dtype() == np.float32
        with jax.enable_x64(True):
            assert dtype() == np.float64
        with jax.default_matmul_precision("highest"), jax.log_compiles(False):
            dtype()
    assert (len(cache.files), cache.traces) == (3, 0)
    cache.restart()
    monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_enable_fast_math=true")
    dtype()
    assert cache.traces == 1


@pytest.mark.parametrize("part", ["_installation", "_processor"])
def test_other_source_or_another_cpu_does_not_find_the_code(cache, monkeypatch, part):
    cache.call("double", double, X)
    cache.restart()
    monkeypatch.setattr(environment, part, lambda: ("other",))
    cache.call("double", double, X)
    assert cache.compilations == 1


def test_a_process_whose_source_has_since_changed_writes_nothing(cache, monkeypatch):
    cache.call("double", double, X)
    monkeypatch.setitem(environment._IMPORTED, environment.__file__, (0, 0))
    cache.call("other", double, X)
    assert len(cache.files) == 1


@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda data: data[:-100], lambda data: data[:900] + bytes([data[900] ^ 1]) + data[901:]],
    ids=["empty", "cut", "flipped"],
)
def test_a_damaged_entry_is_replaced(cache, damage):
    cache.call("double", double, X)
    [file] = cache.files
    file.write_bytes(damage(file.read_bytes()))
    for compilations in (1, 0):
        cache.restart()
        np.testing.assert_array_equal(cache.call("double", double, X), 2 * X)
        assert cache.compilations == compilations


def test_an_entry_under_the_name_of_another_is_not_used(cache):
    cache.call("double", double, X)
    [file] = cache.files
    cache.call("negative", jnp.negative, X)
    file.replace(next(other for other in cache.files if other != file))
    cache.restart()
    np.testing.assert_array_equal(cache.call("negative", jnp.negative, X), -X)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_what_others_can_write_is_refused(cache):
    cache.call("double", double, X)
    cache.files[0].chmod(0o666)
    cache.restart()
    cache.call("double", double, X)
    assert cache.compilations == 1

    cache.path.chmod(0o770)
    cache.restart()
    with pytest.warns(UserWarning, match="other users can write"):
        cache.call("double", double, X)
    cache.call("other", double, X)
    assert (cache.compilations, len(cache.files)) == (2, 1)


@pytest.mark.skipif(sys.platform != "linux", reason="the default folder is Linux's")
def test_the_default_folder_none_at_all_and_a_home_that_cannot_be_written(cache, monkeypatch, tmp_path):
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("JAXEV_CACHE_DIR", "")
    cache.call("first", double, X)
    assert not list(tmp_path.iterdir())

    monkeypatch.delenv("JAXEV_CACHE_DIR")
    cache.call("second", double, X)
    [file] = (tmp_path / ".cache/jaxev").iterdir()

    # Not even root can make a folder within a file.
    monkeypatch.setenv("HOME", str(file))
    np.testing.assert_array_equal(cache.call("third", double, X), 2 * X)


def test_a_full_disk_leaves_nothing_behind(cache, monkeypatch):
    def full(descriptor, mode):
        os.close(descriptor)
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(folder.os, "fdopen", full)
    np.testing.assert_array_equal(cache.call("double", double, X), 2 * X)
    assert not cache.files


def test_the_folder_is_bounded_and_keeps_what_is_in_use_and_what_is_not_its_own(tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "MOST_BYTES", 10_000)
    (tmp_path / "notes.txt").write_bytes(bytes(20_000))
    os.utime(tmp_path / "notes.txt", (0, 0))
    for number in range(30):
        folder.write(tmp_path, str(number), bytes(1000))
        os.utime(tmp_path / f"{number}.jaxev", (number, number))
        assert folder.read(tmp_path, "0") == bytes(1000)
        assert sum(file.stat().st_size for file in tmp_path.glob("*.jaxev")) <= 10_000
    assert {file.stem for file in tmp_path.iterdir()} == {"notes", "0", *map(str, range(22, 30))}


def test_threads_compile_one_key_once_and_different_keys_side_by_side(cache):
    both_tracing = threading.Barrier(2, timeout=60)

    def meet(x):
        both_tracing.wait()
        return 2 * x

    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda key: cache.call(key, meet, X), "aaabbb"))
    np.testing.assert_array_equal(results, [2 * X] * 6)
    assert cache.traces == 2


def test_a_failure_is_not_remembered(cache):
    with pytest.raises(ZeroDivisionError):
        cache.call("double", lambda x: 1 / 0, X)
    np.testing.assert_array_equal(cache.call("double", double, X), 2 * X)


def test_an_option_that_xla_does_not_know_is_left_out(cache, monkeypatch):
    accepted, compile_ = [], jax.stages.Lowered.compile

    def recorded(lowered, options):
        compiled = compile_(lowered, options)
        accepted.append(options)
        return compiled

    monkeypatch.setattr(jax.stages.Lowered, "compile", recorded)
    monkeypatch.setattr(compiler, "_CPU_OPTIONS", {"xla_cpu_gone": 1, "xla_backend_optimization_level": 1})
    np.testing.assert_array_equal(cache.call("double", double, X), 2 * X)
    assert accepted == [{"xla_backend_optimization_level": 1}]


IN_A_PROCESS = """
import jax, numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
before = jax.config.values
from jaxev._runtime.executables import executable
assert before.items() <= jax.config.values.items()

matrix, devices = np.array([[4, 2], [2, 5]], np.float32), jax.devices()
spread = NamedSharding(Mesh(np.array(devices), ("rows",)), PartitionSpec("rows"))
for name, sharding in [*((d.id, jax.device_put(matrix, d).sharding) for d in devices), ("spread", spread)]:
    def lower():
        print("traced")
        return jax.jit(lambda a: jax.lax.linalg.cholesky(a), in_shardings=sharding).lower(matrix), None
    factor = executable(name, min(sharding.device_set, key=str), lower).run(jax.device_put(matrix, sharding))
    assert factor.devices() == sharding.device_set
    np.testing.assert_allclose(factor, [[2, 0], [1, 2]])
"""


def start(code, path, **variables):
    variables = os.environ | {"JAXEV_CACHE_DIR": str(path), "JAX_PLATFORMS": "cpu"} | variables
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen([sys.executable, "-c", code], env=variables, **pipes)


def finish(process):
    output = process.communicate(timeout=300)[0]
    assert process.returncode == 0, output
    return output


def test_processes_at_once_and_then_a_fresh_one_with_lapack_on_every_device(tmp_path):
    def started():
        return start(IN_A_PROCESS, tmp_path, JAX_NUM_CPU_DEVICES="2", JAX_COMPILATION_CACHE_DIR="")

    assert "traced" in "".join(map(finish, [started(), started()]))
    assert len(list(tmp_path.iterdir())) == 3
    assert finish(started()) == ""


BESIDE_THE_CACHE_OF_JAX = """
import jax, numpy as np
from jaxev._runtime import executables
x, sine = np.ones(3, np.float32), jax.jit(lambda x: jax.numpy.sin(x) + 1)
for key in ["first", "loaded by JAX", "remembered by JAX"] * 2:
    code = executables.executable(key, jax.devices()[0], lambda: (sine.lower(x), None))
    np.testing.assert_allclose(code.run(x), np.sin(x) + 1, rtol=1e-6)
    executables._slot.cache_clear()
    if key == "first":
        jax.clear_caches()
"""


def test_code_from_the_cache_of_jax_is_not_saved_again(tmp_path):
    own = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "jax"), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    finish(start(BESIDE_THE_CACHE_OF_JAX, tmp_path, **own))
    assert list(tmp_path.glob("*.jaxev"))
