"""The objects of pandas and xarray as plain values, and back."""

import importlib.util
import sys
import warnings
from typing import Any

import numpy as np

from jaxev._runtime.extras import optional


def fields(value: Any) -> tuple[str, dict[str, Any]] | None:
    """The tag and the fields of an object of either library; None for any other."""
    pandas, xarray = sys.modules.get("pandas"), sys.modules.get("xarray")
    if xarray and isinstance(value, xarray.DataArray):
        return "data array", _data_array_fields(value, pandas)
    if pandas is None:
        return None
    if isinstance(value, pandas.DataFrame):
        columns = [pandas.Index(column) for _, column in value.items()]
        return "frame", {"index": value.index, "names": value.columns, "columns": columns}
    if isinstance(value, pandas.Series):
        return "series", {"index": value.index, "values": pandas.Index(value)}
    if isinstance(value, pandas.Timestamp | pandas.Timedelta | pandas.Period | pandas.Interval):
        return "label", {"index": pandas.Index([value])}
    return _index_fields(value, pandas) if isinstance(value, pandas.Index) else None


def _data_array_fields(array: Any, pandas: Any) -> dict[str, Any]:
    stacked = {dim: index for dim in array.dims if isinstance(index := array.indexes.get(dim), pandas.MultiIndex)}
    covered = {*stacked, *(level for index in stacked.values() for level in index.names)}
    coords = {
        name: (coord.dims, coord.values if isinstance(coord.dtype, np.dtype) else coord.to_index(), coord.attrs)
        for name, coord in array.coords.items()
        if name not in covered
    }
    attrs = {name: array[name].attrs for name in array.coords if name in covered}
    found = {"values": array.values, "dims": array.dims, "name": array.name}
    return found | {"coords": coords, "stacked": stacked, "stacked_attrs": attrs}


def _index_fields(index: Any, pandas: Any) -> tuple[str, dict[str, Any]]:
    if isinstance(index, pandas.MultiIndex):
        return "multi-index", {"levels": [index.get_level_values(level) for level in range(index.nlevels)]}
    named = {"name": index.name}
    if isinstance(index, pandas.RangeIndex):
        return "index", named | {"values": range(index.start, index.stop, index.step), "dtype": None}
    if isinstance(index, pandas.CategoricalIndex):
        return "categories", named | {"codes": index.codes, "categories": index.categories, "ordered": index.ordered}
    if isinstance(index, pandas.IntervalIndex):
        return "intervals", named | {"left": index.left, "right": index.right, "closed": index.closed}
    if isinstance(index, pandas.DatetimeIndex | pandas.TimedeltaIndex):
        zone = str(index.tz) if getattr(index, "tz", None) else None
        values = (index.tz_convert(None) if zone else index).to_numpy()
        return "times", named | {"values": values, "zone": zone, "frequency": index.freqstr}
    if isinstance(index.dtype, np.dtype):
        return "index", named | {"values": index.values, "dtype": str(index.dtype)}
    labels = index.astype(str) if isinstance(index, pandas.PeriodIndex) else index
    values = [None if missing else label for label, missing in zip(labels.tolist(), index.isna(), strict=True)]
    return "index", named | {"values": values, "dtype": str(index.dtype)}


def made(tag: str, fields: dict[str, Any]) -> Any:
    """The object; or None if its library is not installed, so that the numbers open all the same."""
    library = "xarray" if tag == "data array" else "pandas"
    if importlib.util.find_spec(library) is None:
        warnings.warn(f"this result's labels need {library}, which is not installed: they are left out", stacklevel=1)
        return None
    module = optional(library, "labelled")
    match tag:
        case "data array":
            array = module.DataArray(fields["values"], fields["coords"], fields["dims"], fields["name"])
            for dim, index in fields["stacked"].items():
                array = array.assign_coords(module.Coordinates.from_pandas_multiindex(index, dim))
            for name, attrs in fields["stacked_attrs"].items():
                array[name].attrs.update(attrs)
            return array
        case "frame":
            columns = {position: column.array for position, column in enumerate(fields["columns"])}
            return module.DataFrame(columns, fields["index"]).set_axis(fields["names"], axis=1)
        case "series":
            return module.Series(fields["values"], fields["index"])
        case "label":
            return fields["index"][0]
        case "multi-index":
            return module.MultiIndex.from_arrays(fields["levels"])
        case "index":
            return module.Index(fields["values"], fields["dtype"], name=fields["name"], tupleize_cols=False)
        case "categories":
            labels = module.Categorical.from_codes(fields["codes"], fields["categories"], fields["ordered"])
            return module.CategoricalIndex(labels, name=fields["name"])
        case "intervals":
            return module.IntervalIndex.from_arrays(**fields)
        case "times":
            return _times(module, **fields)
    raise ValueError(f"{tag!r} is no type of this format")


def _times(pandas: Any, values: np.ndarray, name: Any, zone: str | None, frequency: str | None) -> Any:
    """With a zone, the values are in UTC."""
    times = pandas.Index(values, name=name)
    times = times.tz_localize("UTC") if zone else times
    try:
        return type(times)(times.tz_convert(zone) if zone else times, freq=frequency)
    except (KeyError, ValueError):  # This pandas does not know the zone's or the frequency's name.
        return times
