"""Imports go one way between the layers, and the engine knows no ready-made part by its class."""

import ast
from collections.abc import Iterator
from pathlib import Path

import pytest

import jaxev

PACKAGE = Path(jaxev.__file__).parent

LAYERS = [
    "_runtime",
    "_linalg",
    "kernels",
    "_model",
    "extend",
    "noise",
    "priors",
    "terms",
    "_objective",
    "_optimize",
    "_search",
    "_uncertainty",
    "_io",
    "_unpickle",
    "_batch",
    "_integrate",
    "_results",
    "_api",
    "formulas",
    "__init__",
    "_storage",
    "plot",
    "sklearn",
    "paper",
    "__main__",
]
"""Lowest first. Each may import only those before it. Results load `_storage` and `plot` by name, when first used."""

CATALOGUES = {"noise", "priors", "terms"}
ENGINE = ["_objective", "_optimize", "_search", "_uncertainty", "_integrate", "_batch", "_api"]


def layer_of(name: str) -> str:
    """Of a dotted name. A public name that is no module comes from the package itself."""
    first = [*name.split("."), "__init__"][1]
    return first if (PACKAGE / first).is_dir() or (PACKAGE / f"{first}.py").exists() else "__init__"


def files_of(layer: str) -> list[Path]:
    return sorted([*PACKAGE.glob(f"{layer}.py"), *PACKAGE.glob(f"{layer}/**/*.py")])


def imports_of(layer: str) -> Iterator[tuple[str, str]]:
    """Each place in the layer that imports from jaxev, inside functions too, and the layer that it imports."""
    for path in files_of(layer):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path} has a relative import"
                names = [f"{node.module}.{alias.name}" for alias in node.names]
            else:
                names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            for name in names:
                if name.split(".")[0] == "jaxev":
                    yield f"{path.relative_to(PACKAGE)}:{node.lineno} imports {name}", layer_of(name)


def test_every_module_has_a_layer():
    assert {path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in PACKAGE.rglob("*.py")} <= set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_lower_ones(layer):
    higher = LAYERS[LAYERS.index(layer) + 1 :]
    assert not [place for place, imported in imports_of(layer) if imported in higher]


@pytest.mark.parametrize("layer", ENGINE)
def test_the_engine_imports_no_catalogue(layer):
    assert not [place for place, imported in imports_of(layer) if imported in CATALOGUES]
