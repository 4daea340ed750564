"""Packages that only some features need."""

import importlib
from typing import Any


def optional(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise ImportError(
            f'this needs {package}: install jaxev\'s extra "{extra}", as in pip install ".[{extra}]"'
        ) from error
