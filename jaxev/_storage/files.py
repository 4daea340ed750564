"""The ways in and out: a file, and a pickle."""

import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxev import _unpickle
from jaxev._storage import archive, first_state
from jaxev._storage.binding import model_of
from jaxev._storage.code import PYTHON, dump_code, load_code
from jaxev._storage.description import Node
from jaxev._storage.document import Document
from jaxev._storage.first_release import unpickle
from jaxev._storage.results import result_of, state_of

_PICKLE_START = pickle.PROTO


def save(result: Any, path: Path) -> None:
    archive.write(path, Document.of(state_of(result, for_file=True)))


def reduce(result: Any) -> tuple[Callable[..., Any], tuple]:
    """A pickle holds what a file does, and beside it the user's code."""
    tree, arrays, objects = Document.of(state_of(result, for_file=False))
    return _unpickle.restore, (archive.to_json(tree), arrays, dump_code(list(objects)), PYTHON)


class Pickled(NamedTuple):
    text: str
    arrays: dict[str, np.ndarray]
    code: bytes
    python: str

    def result(self, model: Any = None) -> Any:
        tree = archive.from_json(self.text, "this pickle")
        return _result(Document(tree, self.arrays, load_code(self.code, self.python)), model, "this pickle")


def _result(document: Document, model: Any, source: str) -> Any:
    try:
        return result_of(document.value(), model)
    except (AttributeError, IndexError, KeyError) as error:
        raise archive.damaged(source, error) from error


def load(path: Path, model: Any, allow_pickle: bool) -> Any:
    if archive.is_archive(path):
        return _result(archive.read(path), model, str(path))
    with path.open("rb") as file:
        if file.read(1) != _PICKLE_START:
            raise archive.foreign(str(path))
    if not allow_pickle:
        raise ValueError(
            f"{path} is a pickle, which can run any code when it is opened. If you trust it, pass allow_pickle=True; "
            "the result's save method then writes a file that is safe to open"
        )
    try:
        contents = unpickle(path.read_bytes(), Pickled)
    except pickle.UnpicklingError as error:
        raise archive.damaged(str(path), error.__cause__ or error) from error
    opener = _Opener(model)
    opened = opener.opened(contents)
    if not opener.results:
        raise archive.foreign(str(path))
    return opened


class _Opener:
    """Makes the results in a pickle, which may hold them in lists, tuples and dicts, or in a fitted regressor."""

    def __init__(self, model: Any):
        self.model, self.results = model, 0

    def opened(self, value: Any) -> Any:
        if isinstance(value, Pickled) or first_state.is_result(value):
            self.results += 1
            if isinstance(value, Pickled):
                return value.result(self.model)
            return result_of(self._first_state(value), self.model)
        if type(value) in (list, tuple):
            return type(value)(map(self.opened, value))
        if isinstance(value, dict):
            value.update({key: self.opened(item) for key, item in value.items()})
        if type(value).__module__ == "jaxev.sklearn" and hasattr(value, "result_"):
            is_old = first_state.is_result(value.result_)
            value.result_ = self.opened(value.result_)
            if is_old and value.model is not None:
                value.model = model_of(value.result_._data.description, value.result_._data.refusal is None)
        return value

    @staticmethod
    def _first_state(old: Any) -> Node:
        try:
            return first_state.state_of(old)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise ValueError(
                "this pickle holds a result that release a2c7506 did not write. Open it with the jaxev that wrote it"
            ) from error
