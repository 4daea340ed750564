"""The labels of pandas and xarray objects: checked on the way in, and kept for the results."""

import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxev._model.arrays import numeric
from jaxev._model.tables import as_table, is_pandas, is_table
from jaxev._runtime.extras import optional


@dataclass(frozen=True, eq=False)
class Labels:
    """What the data sets of a batch are called."""

    shape: tuple[int, ...]
    source: Any = None
    """The columns of a DataFrame, an empty DataArray with the batch's coordinates, or None."""

    @property
    def dims(self) -> tuple[Hashable, ...]:
        if _is_xarray(self.source):
            return self.source.dims
        return (getattr(self.source, "name", None) or "dataset",) if len(self.shape) == 1 else _numbered(self.shape)

    @property
    def coords(self) -> dict[Hashable, Any]:
        if _is_xarray(self.source):
            return dict(self.source.coords)
        return {} if self.source is None else {self.dims[0]: self.source.to_flat_index().rename(self.dims[0])}

    def index(self) -> Any:
        """A pandas index with an entry for each data set."""
        pandas = optional("pandas", "labelled")
        if self.source is not None and self.shape:
            return self.source.coords.to_index() if _is_xarray(self.source) else self.source
        if len(self.shape) > 1:
            return pandas.MultiIndex.from_product([range(size) for size in self.shape], names=self.dims)
        return pandas.RangeIndex(self.shape[0] if self.shape else 1, name="dataset")

    def position(self, index: Any) -> Any:
        """The position of the data set that a string names. Any other index is a position already."""
        if not isinstance(index, str):
            return index
        if self.source is None or len(self.shape) != 1 or index not in self.index():
            raise KeyError(f"no data set is called {index!r}; the parameters are in .params")
        return self.index().get_loc(index)

    def select(self, index: Any, chosen: np.ndarray) -> Any:
        """The `source` of the part that a NumPy index selects, whose flat positions are `chosen`."""
        if not _is_xarray(self.source):
            return self.source[chosen] if self.source is not None and chosen.ndim == 1 else None
        parts = index if isinstance(index, tuple) else (index,)
        if all(isinstance(part, int | np.integer | slice) or part is ... for part in parts):
            return self.source[index]
        dims = self.dims if len(self.shape) == chosen.ndim == 1 else Labels(chosen.shape).dims
        positions = zip(self.dims, np.unravel_index(chosen, self.shape), strict=True)
        return self.source.isel({dim: optional("xarray", "labelled").Variable(dims, at) for dim, at in positions})

    def arrange(self, value: Any, name: str) -> Any:
        """A DataFrame or a DataArray that has entries for each data set, with the batch's axes first."""
        if _is_frame(value):
            if self.source is not None and not _is_xarray(self.source):
                _require_same_order(value.columns, self.source, name)
            return value.T
        if not (_is_xarray(value) and _is_xarray(self.source) and set(value.dims) & set(self.dims)):
            return value
        _require_same_coordinates(value, self.source, name)
        return value.broadcast_like(self.source).transpose(*self.dims, ...)

    def arrange_start(self, value: Any, name: str) -> Any:
        """As `arrange`, but a start has a row for each data set."""
        if not is_pandas(value):
            return self.arrange(value, name)
        _require_same_order(value.index, self.index(), name)
        return value.to_numpy()


def points_last(x: Any, y: Any, yerr: Any, batched_x: bool) -> tuple[Any, Any, Any, Any]:
    """x, y and yerr with the batch's axes before that of the points, and the `source` of the batch's `Labels`."""
    if type(y) is np.ndarray and not y.dtype.names and yerr is None:
        return x, y, yerr, None
    if _is_xarray(y) and isinstance(y, Mapping):
        raise TypeError(f"y is a Dataset: choose one of {list(y)}, or stack them with to_dataarray()")
    y, yerr = _as_frame(y), _as_frame(yerr)
    columns = {f"x[{key!r}]": column for key, column in x.items()} if isinstance(x, Mapping) else {"x": x}
    _require_aligned({"y": y, "yerr": yerr} | columns)
    axis, source = -1, None
    if _is_frame(y):
        axis, source, y = 0, y.columns, y.T
    elif _is_xarray(y) and y.ndim:
        axis = _points_axis(y, [] if batched_x else list(columns.values()))
        y = y.transpose(..., y.dims[axis])
        coords = {name: coord.variable for name, coord in y.coords.items() if y.dims[-1] not in coord.dims}
        source = type(y)(np.broadcast_to(False, y.shape[:-1]), coords, y.dims[:-1])
    labels = Labels(y.shape[:-1] if source is not None else (), source)
    if _is_xarray(yerr) and _is_xarray(y):
        if not set(yerr.dims) <= set(y.dims):
            raise ValueError(f"yerr has the dimensions {yerr.dims}, which are not all among y's {y.dims}")
        yerr = labels.arrange(yerr, "yerr")
        yerr = yerr if y.dims[-1] in yerr.dims else np.asarray(yerr)[..., None]
    elif _is_frame(yerr):
        yerr = labels.arrange(yerr, "yerr")
    elif source is not None and axis != -1 and np.ndim(yerr) == y.ndim > 1:
        yerr = np.moveaxis(np.asanyarray(yerr), axis, -1)
    x = batch_first(x, labels) if batched_x else x
    return x, y.variable if _is_xarray(y) else y, yerr, source


def _as_frame(value: Any) -> Any:
    """Another library's table of data sets, which are its columns, as a pandas one."""
    if is_pandas(value) or not is_table(table := as_table(value)) or table is value:
        return value
    return optional("pandas", "labelled").DataFrame({name: numeric(column, name) for name, column in table.items()})


def batch_first(x: Any, labels: Labels) -> Any:
    """An x that each data set has its own of, with the batch's axes in front."""
    if isinstance(x, Mapping):
        return {key: batch_first(column, labels) for key, column in x.items()} if labels.source is not None else x
    arranged = labels.arrange(x, "x")
    return arranged.to_numpy(na_value=np.nan) if _is_frame(arranged) else arranged


def _points_axis(y: Any, columns: list) -> int:
    """That of x's first dimension, unless it only has the name that xarray gives by default."""
    for dim in (column.dims[0] for column in columns if _is_xarray(column) and column.dims):
        if dim in y.dims and not re.fullmatch(r"dim_\d+", str(dim)):
            return y.dims.index(dim)
    return -1


def _require_aligned(named: dict[str, Any]) -> None:
    """Points are paired by position, which is only right if their labels agree."""
    frames = [(name, value) for name, value in named.items() if is_pandas(value)]
    if frames and frames[0][0] in ("y", "yerr"):
        first, reference = frames[0]
        for name, value in frames[1:]:
            if not value.index.equals(reference.index) and (name == "yerr" or len(value) == len(reference)):
                raise ValueError(
                    f"the indexes of {name} and {first} are misaligned, so their points would be paired wrongly: "
                    f"use {name}.reindex({first}.index), or .to_numpy() to pair them by position"
                )
    for name, value in named.items():
        indexes = [_point_labels(v) for v in (value, named["y"])]
        if _is_xarray(value) != _is_xarray(named["y"]) and _are_shuffled(*indexes):
            raise ValueError(
                f"{name} and y have the same labels in different orders, so their points would be paired wrongly: "
                "sort them alike, or use .to_numpy() to pair them by position"
            )
    if _is_xarray(named["y"]):
        for name, value in named.items():
            if name != "y" and _is_xarray(value) and "dim_0" not in value.dims:
                _require_same_coordinates(value, named["y"], name)


def _point_labels(value: Any) -> Any:
    if _is_xarray(value) and value.dims and not isinstance(value, Mapping):
        return value.indexes.get(value.dims[-1])
    return value.index if is_pandas(value) else None


def _are_shuffled(first: Any, second: Any) -> bool:
    if first is None or second is None or len(first) != len(second):
        return False
    return bool(not first.equals(second) and first.isin(second).all())


def _require_same_coordinates(value: Any, y: Any, name: str) -> None:
    try:
        optional("xarray", "labelled").align(value, y, join="exact", copy=False)
    except ValueError as error:
        raise ValueError(
            f"the coordinates of {name} and y are misaligned: use {name}.reindex_like(y), "
            f"or .values to pair them by position ({error})"
        ) from None


def _require_same_order(given: Any, names: Any, name: str) -> None:
    """Labels that are all different, such as "flux" and "flux_error", are paired by position."""
    if not given.equals(names) and given.isin(names).any():
        raise ValueError(
            f"the data sets of {name} and y are misaligned: {name} has {given[:8].tolist()}, "
            f"but y has {names[:8].tolist()}. Put them in the same order"
        )


def _numbered(shape: tuple[int, ...]) -> tuple[str, ...]:
    return tuple(f"dataset_{axis}" for axis in range(len(shape)))


def _is_frame(value: Any) -> bool:
    return is_pandas(value) and value.ndim == 2


def _is_xarray(value: Any) -> bool:
    return hasattr(type(value), "coords")
