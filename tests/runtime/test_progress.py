"""A long wait is explained in a terminal and in a notebook, and nowhere else; and a forked worker never hangs."""

import io
import os
import subprocess
import sys
import threading

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient

from jaxev import FitWarning, Model, Term, fit, terms
from jaxev._runtime import progress
from jaxev._runtime.progress import compiling, progress_bar, waiting


class Terminal(io.StringIO):
    def __init__(self):
        super().__init__()
        self.written = threading.Condition()

    def isatty(self):
        return True

    def flush(self):
        with self.written:
            self.written.notify_all()

    @property
    def line(self):
        """As it appears, where each carriage return writes over what is there."""
        line = ""
        for text in self.getvalue().split("\r"):
            line = text + line[len(text) :]
        return line.rstrip()

    def comes_to_show(self, text):
        with self.written:
            return self.written.wait_for(lambda: text in self.line, timeout=60)


def attach(monkeypatch, stream, silent_seconds):
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setenv("COLUMNS", "120")
    monkeypatch.setattr(progress, "SILENT_SECONDS", silent_seconds)
    monkeypatch.setattr(progress, "_REFRESH_SECONDS", 0.01)
    return stream


def test_one_line_tells_of_compiling_and_of_a_batch_and_then_goes(monkeypatch):
    terminal = attach(monkeypatch, Terminal(), 0)
    with waiting("comparing models"), waiting("fitting"), progress_bar(4000, "fits") as batch:
        with compiling():
            pass
        with compiling():
            assert terminal.comes_to_show("jaxev is comparing models, and compiling program 2")
        worker = threading.Thread(target=batch.update, args=(1000,))
        worker.start()
        assert terminal.comes_to_show("jaxev is comparing models: 25% of 4,000 fits")
    assert terminal.line == ""
    assert "\n" not in terminal.getvalue()


def test_the_wait_counts_from_the_start_of_the_call_and_ends_with_an_error(monkeypatch):
    terminal = attach(monkeypatch, Terminal(), 0)

    def slow(x):
        assert terminal.comes_to_show("jaxev is fitting")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(Model(Term(slow)), np.arange(5.0), np.arange(5.0))
    assert terminal.line == ""


def test_a_short_wait_and_a_pipe_are_silent(monkeypatch):
    for stream, silent_seconds in ((Terminal(), 3600), (io.StringIO(), 0)):
        attach(monkeypatch, stream, silent_seconds)
        with waiting("fitting"), compiling():
            threading.Event().wait(0.05)
        assert stream.getvalue() == ""


def test_a_warning_points_at_the_users_call():
    with pytest.warns(FitWarning) as caught:
        fit(Model(terms.polynomial(1)), np.arange(8), np.full(8, np.nan))
    assert caught[0].filename == __file__


IN_A_CELL = """
import time
from jaxev._runtime import progress
progress.SILENT_SECONDS = 0
with progress.waiting("fitting") as wait:
    while not wait.shown:
        time.sleep(0.01)
"""


@pytest.mark.slow
def test_a_notebook_shows_the_line_and_does_not_keep_it():
    shown = []

    class Client(NotebookClient):
        def process_message(self, message, *arguments):
            shown.append(message["content"].get("data", {}).get("text/plain", ""))
            return super().process_message(message, *arguments)

    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(IN_A_CELL)])
    Client(notebook, timeout=120).execute()
    assert any(text.startswith("jaxev is fitting") for text in shown)
    assert [output["data"] for output in notebook.cells[0].outputs] == [{"text/plain": ""}]


FORKED = """
import multiprocessing, numpy as np, jax, jaxev

def mean(_):
    try:
        result = jaxev.fit(jaxev.Model(jaxev.terms.constant()), np.arange(4), [1.0, 2, 3, 6])
    except RuntimeError as error:
        return str(error)
    return f"{result.theta[0]:.3f} on {jax.device_count()}"

for _ in range(2):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        print(pool.apply_async(mean, (0,)).get(200))
    jax.numpy.ones(3).block_until_ready()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forking is safe only on Linux")
def test_a_forked_worker_works_until_jax_has_started_and_then_says_why_not():
    variables = os.environ | {"JAX_PLATFORMS": "cpu"}
    done = subprocess.run([sys.executable, "-c", FORKED], env=variables, capture_output=True, text=True, timeout=500)
    assert done.returncode == 0, done.stderr
    before, after = done.stdout.splitlines()
    assert before == "3.000 on 1"
    assert 'get_context("spawn")' in after
