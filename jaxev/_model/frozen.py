"""Objects that cannot be changed once they are made, so that compiled code and results cannot fall out of step."""

from abc import ABCMeta
from typing import Any

import numpy as np

_OPEN = "_under_construction"


class _FreezesAfterInit(ABCMeta):
    def __call__(cls: Any, *args: Any, **kwargs: Any) -> Any:
        made: Any = object.__new__(cls)
        vars(made)[_OPEN] = True
        made.__init__(*args, **kwargs)
        del vars(made)[_OPEN]
        return made


class Frozen(metaclass=_FreezesAfterInit):
    """Attributes may be set only in `__init__`."""

    def __setattr__(self, name: str, value: Any) -> None:
        self._require_open(name)
        vars(self)[name] = value

    def __delattr__(self, name: str) -> None:
        self._require_open(name)
        del vars(self)[name]

    def _require_open(self, name: str) -> None:
        if _OPEN not in vars(self):
            raise AttributeError(f"the parts of a model are frozen: make a new one instead of changing {name!r}")


def read_only(array: Any) -> Any:
    """A view of a NumPy array through which it cannot be written."""
    if not isinstance(array, np.ndarray):
        return array
    view = array.view()
    view.flags.writeable = False
    return view
