"""The types of results' fields. Each is one value for one data set, and an array for a batch."""

from collections.abc import Hashable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from jaxev._uncertainty.status import Status

Floats: TypeAlias = np.floating | NDArray[np.floating]
Integers: TypeAlias = np.integer | NDArray[np.integer]
Flags: TypeAlias = bool | np.bool_ | NDArray[np.bool_]
Words: TypeAlias = str | NDArray[np.str_]
Statuses: TypeAlias = Status | NDArray[np.integer]

Params: TypeAlias = dict[str, Any]
"""By name. Each is `Floats`, or a pytree of them if the parameter started from one."""

ByModel: TypeAlias = dict[Hashable, Floats]
