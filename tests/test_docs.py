"""The examples of the README, of the manual and of the docstrings all run."""

import doctest
import importlib
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pytest

import jaxev

ROOT = Path(__file__).parents[1]
PACKAGE = Path(jaxev.__file__).parent
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
MANUAL = [page for page in PAGES[1:] if BLOCK.search(page.read_text("utf-8"))]
DOCUMENTED = [
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(PACKAGE.rglob("*.py"))
    if ">>>" in path.read_text("utf-8")
]


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    """Examples may write files, draw figures and switch on 64-bit mode."""
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    x64 = jax.config.jax_enable_x64
    yield
    jax.config.update("jax_enable_x64", x64)
    plt.close("all")


def run(page):
    text, namespace = page.read_text("utf-8"), {"__name__": "example"}
    for block in BLOCK.finditer(text):
        # Padded, so that a traceback gives the line of the page.
        source = "\n" * text.count("\n", 0, block.start(1)) + block[1]
        exec(compile(source, str(page), "exec"), namespace)


def test_the_readme_example_prints_what_it_says(capsys):
    run(PAGES[0])
    assert f"# {capsys.readouterr().out.splitlines()[-1]}\n" in PAGES[0].read_text("utf-8")


@pytest.mark.slow
@pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.name)
def test_a_page_of_the_manual_runs(page):
    run(page)


@pytest.mark.slow
@pytest.mark.parametrize("module", DOCUMENTED)
def test_docstring_examples(module):
    names = {"np": np, "jnp": jnp, "jaxev": jaxev} | {name: getattr(jaxev, name) for name in jaxev.__all__}
    failed, attempted = doctest.testmod(importlib.import_module(module), extraglobs=names, verbose=False)
    assert attempted
    assert not failed


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", BLOCK.sub("", page.read_text("utf-8")))
    assert not [target for target in targets if not (page.parent / target).exists()]


def test_the_reference_lists_every_public_name():
    listed = re.findall(r"^::: jaxev\.(\w+)$", (ROOT / "docs/api.md").read_text("utf-8"), re.MULTILINE)
    assert set(jaxev.__all__) <= set(listed)
