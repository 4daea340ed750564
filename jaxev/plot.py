"""The pictures behind the results' `plot` methods. They use the axes' own style, and change no setting."""

import math
from typing import Any

import numpy as np
from scipy.special import chdtri, ndtri

from jaxev._api.compare import Comparison
from jaxev._api.curve import Curve
from jaxev._api.study import Study
from jaxev._io.export import entries
from jaxev._model.arrays import numeric
from jaxev._results.fit import Fit
from jaxev._results.fitted import Fitted
from jaxev._runtime.extras import optional

pyplot = optional("matplotlib.pyplot", "plot")

_GRID, _NAMED_COMPONENTS, _HISTOGRAMS, _BINS = 512, 8, 12, 40
_DATA = {"fmt": ".", "color": "0.45", "markersize": 4, "elinewidth": 0.6, "zorder": 1}
_GUIDE = {"color": "0.45", "linewidth": 0.8}


def plot_fit(
    fit: Fit, ax: Any, x: Any, grid: Any, fold: float | None, level: float, components: bool, residuals: bool
) -> Any:
    if fit._data.total != 1:
        raise ValueError(f"this is a batch of shape {fit.shape}: index it to plot one fit, or use plot_map")
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level}")
    fit = fit[(0,) * len(fit.shape)] if fit.shape else fit
    fitted = Fitted.at_data(fit._data, fit._estimate)
    name, places, joined = _places(fitted, x)
    along, shown = _curve_places(fitted, places, grid, own_axis=x is not None or fold is not None)
    if fold is not None:
        if not 0 < fold < np.inf:
            raise ValueError(f"fold must be a positive period, not {fold}")
        name, along = "phase", numeric(places, "x") / fold % 1
        places = along
    (y, yerr), curve = fitted.observed(), shown.curve()
    if grid is None and joined and _is_aliased(along, curve.mean):
        along, shown, curve, joined = places, fitted, fitted.curve(), False
    order = np.argsort(along)

    ax = _axes(ax)
    ax.errorbar(places, y, None if yerr is None else np.abs(yerr), label="data", **_DATA)
    mean, reach = curve.mean[order], ndtri((1 + level) / 2) * curve.std[order]
    if joined:
        (line,) = ax.plot(along[order], mean, label="fit", zorder=3)
        band = {"color": line.get_color(), "alpha": 0.25, "linewidth": 0, "label": f"{100 * level:g}% band"}
        ax.fill_between(along[order], mean - reach, mean + reach, **band)
        parts = shown.components() if components else []
        for label, part in parts:
            ax.plot(
                along[order], part[order], "--", linewidth=1, label=label if len(parts) <= _NAMED_COMPONENTS else None
            )
    else:
        ax.errorbar(along[order], mean, reach, fmt="_", elinewidth=0.8, label=f"fit, {100 * level:g}% interval")
    ax.set(ylabel="y", xlabel=name)
    ax.legend(fontsize="small", title=None if fit.ok else str(fit.status))
    if residuals:
        below = _panel_below(ax)
        left = y - (curve if shown is fitted else fitted.curve()).mean
        below.errorbar(places, left, None if yerr is None else np.abs(yerr), **_DATA)
        below.axhline(0, **_GUIDE)
        below.set(ylabel="residual", xlabel=name)
    return ax


def _places(fitted: Fitted, x: Any) -> tuple[str, np.ndarray, bool]:
    """The name of the horizontal axis, where the points lie on it, and whether a line may join their fitted values."""
    abscissa = fitted.data.abscissa
    if x is not None:
        places = np.asarray(x) if getattr(getattr(x, "dtype", None), "kind", "") == "M" else numeric(x, "x")
        if places.shape != (fitted.rows,):
            raise ValueError(f"x must give a place to each of the {fitted.rows} points, but has shape {places.shape}")
        return str(getattr(x, "name", None) or "x"), places, True
    if abscissa is None:
        return "point", np.arange(fitted.rows), False
    return abscissa.name, np.ravel(abscissa.values), abscissa.alone


def _curve_places(fitted: Fitted, places: np.ndarray, grid: Any, own_axis: bool) -> tuple[np.ndarray, Fitted]:
    """Where the curve is drawn. A function that is not pointwise, such as a convolution, depends on the sampling."""
    abscissa = fitted.data.abscissa
    if own_axis or abscissa is None or not abscissa.alone:
        if grid is not None:
            raise ValueError("grid needs a model that reads one column of x, drawn against that column")
        return places, fitted
    if grid is None:
        if not all(block.pointwise for block in fitted.data.binding.model.blocks) or fitted.rows > 4 * _GRID:
            return places, fitted
        # Half of the grid follows the data, which may be spaced logarithmically.
        following = np.nanquantile(places, np.linspace(0, 1, 2 * _GRID))
        grid = np.concatenate([following, np.linspace(following[0], following[-1], 2 * _GRID)])
    grid = np.ravel(numeric(grid, "grid"))
    return grid, fitted.at(abscissa.as_x(grid), len(grid))


def _is_aliased(along: np.ndarray, values: np.ndarray) -> bool:
    """Whether neighbours are hardly more alike than any two points, so that a line through them would be false."""
    values = values[np.argsort(along)]
    values = values[np.isfinite(values)]
    return len(values) > 64 and bool(np.mean(np.diff(values, 2) ** 2) > np.var(values) + 1e-24 * np.mean(values**2))


def plot_map(fit: Fit, name: str, ax: Any, only_ok: bool, options: dict[str, Any]) -> Any:
    if len(fit.shape) != 2:
        raise ValueError(f"a map needs a batch with two axes, such as an image, but this one has shape {fit.shape}")
    maps = {key: values for key, values in fit._columns().items() if values.dtype.kind != "U"}
    if name not in maps:
        raise ValueError(f"there is no map of {name!r}: choose among {list(maps)}")
    values = np.where(fit.ok | (not only_ok), maps[name], np.nan)
    labels, ax = fit._data.labels, _axes(ax)
    coordinates = [np.asarray(labels.coords.get(dim, range(n))) for dim, n in zip(labels.dims, fit.shape, strict=True)]
    mesh = ax.pcolormesh(coordinates[1], coordinates[0], values, **{"shading": "nearest", "rasterized": True} | options)
    ax.figure.colorbar(mesh, ax=ax, label=name)
    if labels.source is None:
        ax.set(xlabel="column", ylabel="row", aspect="equal", ylim=(fit.shape[0] - 0.5, -0.5))
        ax.locator_params(integer=True)
    else:
        ax.set(xlabel=labels.dims[1], ylabel=labels.dims[0])
    return ax


def plot_curve(curve: Curve, ax: Any) -> Any:
    ax, names, best = _axes(ax), list(curve.grids), curve._best_values()
    orders = [np.argsort(values) for values in curve.grids.values()]
    grids = [values[order] for values, order in zip(curve.grids.values(), orders, strict=True)]
    excess, label = curve.cost[np.ix_(*orders)] - curve.best.cost, f"cost above the best fit ({curve.kind})"
    if len(names) == 1:
        (line,) = ax.plot(*grids, excess)
        ax.plot(*best, 0, "o", color=line.get_color(), label="best fit")
        ax.axhline(chdtri(1, 0.05) / 2, linestyle=":", label="95% limit", **_GUIDE)
        ax.set(xlabel=names[0], ylabel=label)
    else:
        # The root keeps the valley visible when the walls are thousands of nats high.
        norm = optional("matplotlib.colors", "plot").PowerNorm(0.5)
        mesh = ax.pcolormesh(*grids, excess.T, shading="nearest", norm=norm, rasterized=True)
        ax.figure.colorbar(mesh, ax=ax, label=label)
        limits = {chdtri(2, 1 - level) / 2: f"{level:.0%}" for level in (0.68, 0.95)}
        if min(excess.shape) > 1:
            contours = ax.contour(*grids, excess.T, levels=list(limits), colors="white", linewidths=0.8)
            ax.clabel(contours, fmt=limits, fontsize="small")
        ax.plot(*best, "+", color="C3", label="best fit")
        ax.set(xlabel=names[0], ylabel=names[1])
    ax.legend(fontsize="small")
    return ax


def plot_study(study: Study, names: str | list[str] | None, ax: Any) -> Any:
    if study.estimates is None:
        raise ValueError("histograms need each trial's estimates, which a study with keep=False does not hold")
    truth, bound, estimates = entries(study.truth), entries(study.bound), entries(study.estimates, 1)
    chosen = list(truth)[:_HISTOGRAMS] if names is None else []
    for name in [names] if isinstance(names, str) else names or []:
        if not (found := [key for key in truth if name in (key, key.partition("[")[0])]):
            raise ValueError(f"the study has no {name!r}: choose among {list(truth)}")
        chosen += found
    ax = _panels(len(chosen)) if ax is None else ax
    if np.size(ax) != len(chosen):
        raise ValueError(f"ax must hold one axes for each of {chosen}, but holds {np.size(ax)}")
    for panel, name in zip(np.ravel(ax), chosen, strict=True):
        _histogram(panel, estimates[name], float(truth[name]), float(np.sqrt(bound[name])))
        panel.set(xlabel=name, yticks=[])
    np.ravel(ax)[0].legend(fontsize="x-small", loc="upper right")
    return ax


def _histogram(ax: Any, estimates: np.ndarray, truth: float, deviation: float) -> None:
    """Outliers are counted, not drawn, so that they cannot squeeze the rest into one bin."""
    finite, bounded = estimates[np.isfinite(estimates)], 0 < deviation < np.inf
    first, third = np.percentile(finite, [25, 75]) if finite.size else (truth, truth)
    reach = 4 * deviation if bounded else 0
    span = min(first - 3 * (third - first), truth - reach), max(third + 3 * (third - first), truth + reach)
    counts, edges = np.histogram(finite, _BINS, span)
    ax.stairs(counts / (len(estimates) * np.diff(edges)), edges, fill=True, alpha=0.5, label="estimates")
    if bounded:
        along = np.union1d(np.linspace(*span, _GRID), truth + np.linspace(-reach, reach, _GRID))
        density = np.exp(-0.5 * ((along - truth) / deviation) ** 2) / (deviation * math.sqrt(2 * math.pi))
        ax.plot(along, density, color="C1", label="Cramér–Rao")
    ax.axvline(truth, label="truth", **_GUIDE)
    if outside := len(estimates) - counts.sum():
        ax.text(0.02, 0.97, f"{outside} outside", transform=ax.transAxes, va="top", fontsize="small")


def plot_comparison(comparison: Comparison, ax: Any) -> Any:
    ax, weights = _axes(ax), comparison._mean_weights()
    bars = ax.barh(range(len(weights)), weights, tick_label=[str(name) for name in comparison.weights])
    ax.bar_label(bars, fmt="%.3g", padding=3)
    label = "mean weight" if comparison._labels.shape else "weight"
    ax.set(xlabel=f"{label} (by {comparison.kind})", xlim=(0, 1.12), ylim=(len(weights) - 0.5, -0.5))
    return ax


def _axes(ax: Any) -> Any:
    return pyplot.subplots(layout="constrained")[1] if ax is None else ax


def _panels(count: int) -> Any:
    """New axes in rows of up to three; a single one is not in an array."""
    columns = min(count, 3)
    rows = math.ceil(count / columns)
    figure = pyplot.figure(figsize=(3.4 * columns, 2.6 * rows), layout="constrained")
    panels = [figure.add_subplot(rows, columns, i + 1) for i in range(count)]
    return np.array(panels) if count > 1 else panels[0]


def _panel_below(ax: Any) -> Any:
    """New axes in the lowest quarter of the space that `ax` has."""
    if (cell := ax.get_subplotspec()) is None:
        divider = optional("mpl_toolkits.axes_grid1", "plot").make_axes_locatable(ax)
        below = divider.append_axes("bottom", "33%", pad=0.05, sharex=ax)
    else:
        upper, lower = cell.subgridspec(2, 1, height_ratios=[3, 1], hspace=0.05)
        ax.set_subplotspec(upper)
        below = ax.figure.add_subplot(lower, sharex=ax)
    ax.tick_params(labelbottom=False)
    ax.set_xlabel("")
    return below
