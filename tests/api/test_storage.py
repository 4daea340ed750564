"""Saved and pickled results open whole: without the user's code, under another Python, and from the first release."""

import dataclasses
import datetime
import enum
import json
import os
import pickle
import pickletools
import re
import sys
import types
import zipfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from stored import results, script

from jaxev import Free, Model, Status, Term, fit, load, noise, priors, terms
from jaxev._io.intake import prepare
from jaxev._model.binding import Purpose
from jaxev._storage import archive, files, first_release
from jaxev._storage.data import data_state, restore_data
from jaxev._storage.description import PARTS
from jaxev._storage.document import Document

FOLDER = Path(results.__file__).parent
STORED, EXPECTED, KINDS = pickle.loads((FOLDER / "format_0.pickle").read_bytes())
SCRIPT_STORED, SCRIPT_EXPECTED = pickle.loads((FOLDER / "format_0_script.pickle").read_bytes())
MODELS = results.models()
WITH_CODE = ("own", "process", "varying", "comparison")

X = np.linspace(0, 10, 20)
FRAME = pd.DataFrame({"a": 2 * np.exp(-X / 2), "b": 3 * np.exp(-X / 2), "c": np.nan}) + np.cos(9 * X)[:, None] / 50
DECAY = Model(Term(lambda x, lifetime: jnp.exp(-x / lifetime), lifetime=2.0))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "result.npz"


@pytest.fixture
def unpickled(tmp_path):
    def opened(stream, **options):
        (tmp_path / "result.pickle").write_bytes(stream)
        return load(tmp_path / "result.pickle", allow_pickle=True, **options)

    return opened


@pytest.fixture(scope="module")
def decay():
    with pytest.warns(UserWarning, match="1 of 3"):
        return fit(DECAY, X, FRAME)


def assert_is_the_decay(result):
    """Against least squares on one column."""
    column = np.exp(-X / 2)
    theta = column @ FRAME.b / (column @ column)
    error = np.sqrt(np.sum((FRAME.b - theta * column) ** 2) / 19 / (column @ column))
    assert_allclose(result.to_pandas().loc["b", ["theta[0]", "theta[0]_stderr"]].tolist(), [theta, error])
    assert_allclose(np.ravel(result["b"].interval()["theta"]), stats.t(19, theta, error).interval(0.95))
    assert result["c"].status is Status.INVALID_DATA
    assert "Fewer points are present than the 2" in result["c"].message
    assert "2 OK, 1 INVALID_DATA" in repr(result)
    return theta


def assert_as_released(name, result):
    jax.tree.map(assert_allclose, results.read(name, result), EXPECTED[name])
    assert getattr(result, "kind", None) == KINDS.get(name)


def shown(result):
    """All that needs none of the model's functions."""
    found = {"numbers": results.numbers(result), "message": getattr(result, "message", None)}
    if hasattr(result, "to_pandas"):
        found |= {"text": repr(result), "frame": result.to_pandas().to_csv(), "dataset": result.to_xarray().to_dict()}
    return found | {"interval": result.interval() if hasattr(result, "interval") else None}


# Every kind of result, as the first release pickled it.


@pytest.mark.parametrize("name", STORED)
def test_what_the_first_release_pickled_opens_whole(name, unpickled):
    result = unpickled(STORED[name])
    assert_as_released(name, result)
    assert_as_released(name, pickle.loads(pickle.dumps(result)))
    if hasattr(result, "interval"):
        assert not np.isnan(jax.tree.leaves(result.interval())[0]).any()
    if hasattr(result, "plot"):
        assert np.ravel((result[0] if name == "batch" else result).plot())[0].has_data()


@pytest.mark.parametrize("name", STORED)
def test_every_result_is_saved_whole(name, unpickled, path):
    result = unpickled(STORED[name])
    result.save(path)
    np.testing.assert_equal(shown(load(path)), shown(result))
    assert type(load(path)) is type(result)
    assert_as_released(name, load(path, model=MODELS[name] if name in WITH_CODE else None))


@pytest.mark.parametrize("name", WITH_CODE)
def test_the_first_release_needs_no_module_of_the_users(name, unpickled, monkeypatch):
    expected = shown(unpickled(STORED[name]))
    monkeypatch.setitem(sys.modules, "stored.results", None)
    result = unpickled(STORED[name])
    np.testing.assert_equal(shown(result), expected)
    with pytest.raises(RuntimeError, match=r"needs the code of '(bump|kernel|growing)'.*model=model"):
        result.predict(X)
    assert_as_released(name, unpickled(STORED[name], model=MODELS[name]))


@pytest.mark.parametrize("name", SCRIPT_STORED)
def test_a_script_of_the_first_release(name, unpickled, path):
    """Its bytecode runs only under the Python that made it."""
    result, expected = unpickled(SCRIPT_STORED[name]), SCRIPT_EXPECTED[name]
    if name in ("step", "classes") and sys.version_info[:2] != (3, 11):
        jax.tree.map(assert_allclose, script.numbers(result), expected["numbers"])
        with pytest.raises(RuntimeError, match="needs the code"):
            result.predict(X)
        if name == "classes":
            return  # That release did not keep the x which `Centred` would have to meet again.
        result = unpickled(SCRIPT_STORED[name], model=script.models()[name])
    jax.tree.map(assert_allclose, script.read(name, result), expected)
    jax.tree.map(assert_allclose, script.read(name, pickle.loads(pickle.dumps(result))), expected)


def test_the_first_release_keeps_its_labels_and_containers(unpickled):
    assert list(unpickled(SCRIPT_STORED["step"]).to_pandas().index) == ["α", "β"]
    assert unpickled(SCRIPT_STORED["cube"]).to_xarray()["glow.lifetime"].well.values.tolist() == [7, 9]
    assert unpickled(SCRIPT_STORED["regressor"]).model.terms[0].params == {"degree": 1}
    in_a_list = STORED["tuned"][:-1] + pickle.TUPLE1 + pickle.STOP
    assert_as_released("tuned", unpickled(in_a_list)[0])


def test_bytecode_is_known_by_its_padding():
    for function in (script.make, script.Tapered.block, script.Centred.meet, shown, json.dumps, pickletools.dis):
        assert first_release.looks_native(function.__code__.co_code)
    # lambda x: jnp.exp(x), as Python 3.11 and 3.13 compile it.
    compiled = {
        11: "9700 7400" + "0000" * 5 + "a001" + "0000" * 10 + "7c00 a601 0000 ab01" + "0000" * 4 + "5300",
        13: "9500 5b00" + "0000" * 4 + "5203" + "0000" * 9 + "5500 3501" + "0000" * 3 + "2400",
    }
    for minor, bytecode in compiled.items():
        assert first_release.looks_native(bytes.fromhex(bytecode)) == (sys.version_info.minor == minor)


# Files.


def test_the_files_of_version_1_open():
    assert_is_the_decay(load(FOLDER / "format_1_fit.npz"))
    result = load(FOLDER / "format_1_fit.npz", model=DECAY)
    assert_allclose(result["b"].predict([2.0]).mean, assert_is_the_decay(result) / np.e)
    assert_as_released("comparison", load(FOLDER / "format_1_comparison.npz", model=MODELS["comparison"]))


def test_numpy_and_json_read_a_file(decay, path):
    decay.save(path)
    with np.load(path, allow_pickle=False) as file:
        header = json.loads(file["jaxev.json"])
        assert_allclose(file["theta"][1], assert_is_the_decay(decay))
        assert_array_equal(file["params/sigma"], decay.params["sigma"])
    assert (header["format"], header["version"], header["result"]["type"]) == ("jaxev result", 1, "Fit")
    assert header["result"]["data"]["model"]["terms"][0]["fixed"] == {"lifetime": 2.0}


def test_a_function_comes_from_the_model(decay, path):
    decay.save(path)
    for action in (lambda result: result.predict(X), lambda result: result["a"].plot()):
        with pytest.raises(RuntimeError, match=r"needs the code of '<lambda>'.*model=model"):
            action(load(path))
    load(path)[1:].save(path)
    tidied = Model(Term(lambda t, lifetime: 1 / jnp.exp(t / lifetime), lifetime=2.0))
    assert_allclose(load(path, model=tidied)["b"].predict([2.0]).mean, assert_is_the_decay(decay) / np.e)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Model(Term(lambda x, lifetime: 2 * jnp.exp(-x / lifetime), lifetime=2.0)), "term 0 .* gives other values"),
        (Model(Term(lambda x, lifetime: jnp.exp(-x / lifetime - 1e-5 * x), lifetime=2.0)), "gives other values"),
        (Model(Term(lambda x, lifetime: x["t"], lifetime=2.0)), "fails on the fitted x"),
        (Model(Term(lambda x, lifetime: jnp.stack([x, x], 1), lifetime=2.0)), "other columns"),
        (Model(Term(DECAY.terms[0].fn, lifetime=3.0)), "lifetime=3.0, not 2.0"),
        (Model(Term(DECAY.terms[0].fn, lifetime=Free(1, 3))), r"free parameters \['lifetime'\]"),
        (Model(Term(DECAY.terms[0].fn, lifetime=2.0, prior=priors.Gaussian())), "prior of term 0 is 'Gaussian'"),
        (Model(*DECAY.terms, noise=noise.AR1()), "the noise is 'AR1', not 'White'"),
        (Model(*DECAY.terms, terms.constant()), "2 terms, not 1"),
    ],
)
def test_another_model_is_refused(model, message, decay, path):
    decay.save(path)
    with pytest.raises(ValueError, match=f"not the model that was fitted: .*{message}"):
        load(path, model=model)


def test_the_users_classes(path):
    """The intervals need the model's functions, so they are computed before it is saved."""
    model = script.models()["classes"]
    result = fit(model, script.X, 1 + script.X * (1 + np.cos(9 * script.X) / 20))
    result.save(path)
    np.testing.assert_equal(shown(load(path)), shown(result))
    for opened in (load(path, model=model), pickle.loads(pickle.dumps(result))):
        assert_allclose(script.prediction("classes", opened), script.prediction("classes", result))

    class Squared(script.Proportional):
        def deviation(self, values, x, yerr):
            return x**2

    with pytest.raises(ValueError, match="the noise gives other values"):
        load(path, model=Model(*model.terms, noise=Squared()))


def test_the_users_likelihood(path):
    """The class is local, so a pickle holds it by value."""

    class Normal(noise.NonGaussian):
        scales, link = ("width",), "identity"

        def __init__(self):
            self.set_params(width=Free(0.01, 9, init=1))

        def log_likelihood(self, predictor, y):
            return jax.scipy.stats.norm.logpdf(y, predictor, self.params["width"])

        def mean(self, predictor):
            return predictor

        def variance(self, predictor):
            return self.params["width"] ** 2

        def initial(self, y):
            return y

    model = Model(terms.constant(), noise=Normal())
    result = fit(model, None, FRAME.a)
    result.save(path)
    np.testing.assert_equal(shown(load(path)), shown(result))
    stream = pickle.dumps(result)
    assert set(re.findall(rb"jaxev[.\w]+", stream)) == {b"jaxev._unpickle"}
    for opened in (load(path, model=model), pickle.loads(stream)):
        assert_allclose(opened.predict([0], noise=True).std, FRAME.a.std() * (1 + 1 / 20) ** 0.5, rtol=1e-5)


def test_a_parameter_of_the_users_class(path):
    line = Term(
        lambda x, layer: layer.weights * x + layer.bias, layer=Free(init=Layer(X[:1], X[:1])), prior=priors.Fixed(1)
    )
    fit(Model(line), X, FRAME.a).save(path)
    known = stats.linregress(X, FRAME.a)
    assert_allclose(load(path).to_pandas().value[["layer.weights[0]", "layer.bias[0]"]], known[:2], rtol=1e-5)
    result = load(path, model=Model(line))
    assert_allclose(result.params["layer"].bias, result.predict([0.0]).mean)


def test_a_failed_save_leaves_the_old_file(decay, path, monkeypatch):
    path.write_text("before")

    def full(descriptor):
        raise OSError("no space left")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="no space"):
        decay.save(path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["before"]
    with pytest.raises(FileNotFoundError, match="folder"):
        decay.save(path.parent / "absent" / "result.npz")


def test_damage_is_refused(decay, path):
    decay.save(path)
    whole = path.read_bytes()
    at = whole.index(decay.theta.tobytes())
    for damaged in (whole[: len(whole) // 2], whole[:-5], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="damaged or incomplete"):
            load(path)
    archive.write(path, Document.of({"type": "Fit"}))
    with pytest.raises(ValueError, match="damaged or incomplete"):
        load(path)


def test_other_files_are_refused(path, unpickled):
    np.savez(path, theta=X)
    with pytest.raises(ValueError, match="not a result that jaxev saved"):
        load(path)
    for contents in (b"", b"x,y\n1,2\n", pickle.dumps({"theta": X})):
        with pytest.raises(ValueError, match="not a result that jaxev saved"):
            unpickled(contents)
    with pytest.raises(ValueError, match="damaged"):
        unpickled(STORED["batch"][:-40])
    with zipfile.ZipFile(path, "w") as file:
        file.writestr("jaxev.json", json.dumps({"format": "jaxev result", "version": 2}))
    with pytest.raises(ValueError, match="later jaxev, in version 2"):
        load(path)
    path.write_bytes(STORED["batch"])
    with pytest.raises(ValueError, match=r"is a pickle.*allow_pickle=True"):
        load(path)


# Pickles.


def test_a_pickle_names_one_function_of_jaxev(decay):
    assert set(re.findall(rb"jaxev[.\w]+", pickle.dumps(decay))) == {b"jaxev._unpickle"}


def test_a_pickle_keeps_its_numbers_without_the_users_module(monkeypatch, unpickled):
    module = types.ModuleType("laboratory")
    exec("import jax.numpy as jnp\ndef decay(x, lifetime): return jnp.exp(-x / lifetime)", vars(module))
    monkeypatch.setitem(sys.modules, "laboratory", module)
    with pytest.warns(UserWarning, match="1 of 3"):
        stream = pickle.dumps(fit(Model(Term(module.decay, lifetime=2.0)), X, FRAME))
    monkeypatch.delitem(sys.modules, "laboratory")
    theta = assert_is_the_decay(pickle.loads(stream))
    with pytest.raises(RuntimeError, match="needs the code of 'decay'"):
        pickle.loads(stream).predict(X)
    assert_allclose(unpickled(stream, model=DECAY)["b"].predict([2.0]).mean, theta / np.e)


def test_a_pickle_of_another_python_makes_no_code(decay, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(files, "PYTHON", "cpython-310 6f0d0d0a")
        stream = pickle.dumps(decay)
    assert_is_the_decay(pickle.loads(stream))
    with pytest.raises(RuntimeError, match="needs the code"):
        pickle.loads(stream).predict(X)


# The state.


def through_a_file(value, path):
    archive.write(path, Document.of(value))
    return archive.read(path).value()


TABLE = {"t": X**1.5, "u": 1e12 * np.arange(20), "group": np.array(list("abcd"))[np.arange(20) % 4]}
SHARED = Free(1, 5, tied=True)
PEAK = {"center": Free([0, 3], [3, 9]), "fwhm": SHARED, "count": 2, "on": "t"}
EVERY_PART = [
    Model(terms.constant(prior=priors.Fixed(2)), terms.polynomial(2, origin=3, on="t"), noise=noise.White(2)),
    Model(terms.linear(on=["t", "u"], prior=priors.ARD(mean=[1, 2])), noise=noise.Jitter("group")),
    Model(terms.gaussian_peaks(**PEAK, name="g"), terms.lorentzian_peaks(**PEAK, name="l"), noise=noise.Bernoulli()),
    Model(terms.laplace_peaks(**PEAK, prior=priors.GPrior(9)), noise=noise.Poisson("identity", fractional=True)),
    Model(terms.decays(lifetime=Free(1, 9, log=True), on="t", prior=priors.Flat()), noise=noise.AR1(on="u")),
    Model(terms.sinusoids(frequency=2, on="t", prior=priors.Gaussian(relative=True)), noise=noise.AR1(0.5, on="t")),
    Model(terms.splines(5, degree=2, order=1, on="t"), noise=noise.AR1(Free(0, 1), on="t", lag=3)),
    Model(
        terms.splines(2, degree=1, order=0, on="t", prior=priors.Penalty(np.eye(2), 3)), noise=noise.AR1(0.3, rows=True)
    ),
    Model(
        terms.groups("t", on="group", prior=priors.Covariance()), noise=noise.Varying(results.growing, on="t", slope=2)
    ),
    Model(
        terms.linear(on="t", prior=priors.Covariance([[2]])), noise=noise.Dense(results.kernel, on="t", height=Free())
    ),
    Model(Term(results.bump, on="t", center=Free(1, 9), prior=priors.Covariance(jnp.diag, v=Free(init=[1.0])))),
]


def test_every_ready_made_part_is_listed():
    parts = [part for model in EVERY_PART for term in model.terms for part in (term, term.prior, model.noise)]
    met = {
        part.fn.__name__.lstrip("_") if getattr(part, "ready_made", False) else type(part).__name__ for part in parts
    }
    assert set(PARTS) - met == {"Counts", "Noise", "NonGaussian", "Prior"}


@pytest.mark.parametrize("model", EVERY_PART)
def test_a_description_binds_to_the_same_model(model, path):
    with jax.enable_x64(True):
        data = prepare(model, TABLE, np.arange(20.0) % 2, Purpose(order=1)).kept()
    bound, reader = data.binding.model, data.binding.reader
    state = through_a_file(data_state(data, lambda: np.ones((1, bound.layout.size + bound.concentrated))), path)
    binding = restore_data(state, model).binding
    assert binding.model.layout == bound.layout == restore_data(state, None).binding.model.layout
    for found, expected in zip(jax.tree.leaves(binding.model), jax.tree.leaves(bound), strict=True):
        assert_allclose(np.abs(found), np.abs(expected), atol=1e-12)  # The signs of eigenvectors are free.
    new = {name: column[3:9] for name, column in TABLE.items()}
    jax.tree.map(assert_array_equal, binding.reader(new), reader(new))


DAYS = pd.date_range("2020-03-28", periods=3, name="day")


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(2, 8, 2, name="run"),
        pd.Index(["a", None, "β"]),
        pd.Index([1.5, np.nan, 2], name=("a", 1)),
        pd.Index([1, "a", (2, 3), datetime.date(2020, 1, 1), DAYS[0], b"x"], dtype=object),
        pd.Index([1, None], dtype="Int64"),
        pd.MultiIndex.from_product([["a", "b"], DAYS], names=["star", None]),
        pd.CategoricalIndex(["b", "a"], ["c", "b", "a"], ordered=True),
        pd.interval_range(0, 3),
        DAYS,
        DAYS.tz_localize("Europe/Paris"),
        DAYS.to_period("M"),
        DAYS - DAYS[0],
    ],
)
def test_the_labels_of_pandas(index, path):
    pd.testing.assert_index_equal(through_a_file(index, path), index)
    frame = pd.DataFrame({"t": np.arange(len(index)), 1: "a"}, index)
    pd.testing.assert_frame_equal(through_a_file(frame, path), frame)


def test_the_labels_of_xarray(path):
    coords = {
        "row": ("row", [10, 20], {"units": "mm"}),
        "day": DAYS,
        "mass": (("row", "day"), np.eye(2, 3)),
        "run": "a",
    }
    array = xr.DataArray(np.broadcast_to(False, (2, 3)), coords, ["row", "day"])
    for labelled in (array, array.stack(cell=["row", "day"]), array[0, 1]):
        xr.testing.assert_identical(through_a_file(labelled, path), labelled)


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Layer:
    weights: np.ndarray
    bias: np.ndarray


def test_objects_leave_their_numbers_or_their_names(path):
    layer, name, weights = through_a_file(
        [Layer(X, 2 * X), enum.Enum("Shape", "LINE").LINE, script.Weights(1, 2)], path
    )
    assert_array_equal(jax.tree.leaves(layer), [X, 2 * X])
    assert (list(layer), name, weights.bias) == (["weights", "bias"], "Shape.LINE", 2)
