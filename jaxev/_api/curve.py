"""`curve` and `profile`: the cost along one or two parameters, with the rest tuned."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxev._api.fit import fit, step_limit
from jaxev._batch.fitting import run_fit
from jaxev._io.export import dataset, frame, joined, plots, variables
from jaxev._io.intake import prepare
from jaxev._io.limits import check_results
from jaxev._io.storable import Storable
from jaxev._io.table import Table, Tabulated
from jaxev._model.arrays import numeric
from jaxev._model.binding import Purpose
from jaxev._model.bound import Kind
from jaxev._model.criterion import Criterion
from jaxev._model.layout import Role
from jaxev._model.term import Model
from jaxev._optimize.method import Method
from jaxev._results.fit import Fit
from jaxev._runtime.extras import optional
from jaxev._runtime.precision import concretely
from jaxev._runtime.progress import waiting

_POINTS, _REACH = 161, 8


@dataclass(frozen=True, eq=False, repr=False)
class Curve(Tabulated, Storable):
    """The cost over a grid, with an axis for each parameter of the grid.

    Attributes:
        grids: The values along each axis, by name.
        cost: The least cost with those parameters held; NaN where the columns are dependent.
        best: The fit with nothing held.
        fits: The fit at each point, as a batch.
    """

    grids: dict[str, np.ndarray]
    cost: np.ndarray
    best: Fit
    fits: Fit

    @property
    def kind(self) -> Kind:
        return self.best.kind

    @property
    def likelihood(self) -> np.ndarray:
        """exp(−cost), normalised to 1 at the best fit, as in §4.3."""
        return np.exp(self.best.cost - self.cost)

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """The outermost values whose likelihood ratio is within the χ² limit; NaN for an end beyond the grid."""
        from scipy.interpolate import PchipInterpolator
        from scipy.special import ndtri

        if len(self.grids) != 1 or not 0 < level < 1:
            raise ValueError("an interval needs a curve along one parameter, and a level between 0 and 1")
        values, first = np.unique(next(iter(self.grids.values())), return_index=True)
        # The root of the deviance is close to a straight line, so it interpolates well.
        roots = np.sqrt(2 * np.maximum(self.cost[first] - self.best.cost, 0))
        known, limit = np.isfinite(roots), ndtri((1 + level) / 2)
        ends = PchipInterpolator(values[known], roots[known]).solve(limit, extrapolate=False)
        outside = (roots[known][[0, -1]] > limit) & bool(len(ends))
        return (float(ends[0]) if outside[0] else np.nan, float(ends[-1]) if outside[1] else np.nan)

    def _exported(self) -> dict[str, np.ndarray]:
        return {"cost": self.cost, "likelihood": self.likelihood}

    def to_pandas(self) -> Any:
        """A DataFrame of "cost" and "likelihood", indexed by the grid. The rest is in `fits.to_pandas()`."""
        index = optional("pandas", "labelled").MultiIndex.from_product(
            list(self.grids.values()), names=list(self.grids)
        )
        columns = joined(self._exported(), taken=self.grids)
        return frame(index if index.nlevels > 1 else index.get_level_values(0), columns)

    def to_xarray(self) -> Any:
        """A Dataset of "cost" and "likelihood", with the grids as coordinates."""
        return dataset(self.grids, variables(self._exported(), tuple(self.grids)), kind=self.kind)

    def plot(self, *, ax: Any = None) -> Any:
        """Draw the cost above that of the best fit: a line, or for two parameters a surface. Returns the axes."""
        return plots().plot_curve(self, ax)

    def _best_values(self) -> list[float]:
        """Of the grid's parameters, at the best fit."""
        values = self.best._columns()
        return [float(values[name]) for name in self.grids]

    def _table(self) -> Table:
        over = ", ".join(f"{len(values)} values of {name}" for name, values in self.grids.items())
        ends = {"from": [np.min(v) for v in self.grids.values()], "to": [np.max(v) for v in self.grids.values()]}
        return Table(f"Curve of the {self.kind} over {over}", list(self.grids), ends | {"best": self._best_values()})


@waiting("computing a curve")
def curve(
    model: Model, x: Any, y: Any, grids: str | dict[str, Any], *, yerr: Any = None, criterion: str = "restricted"
) -> Curve:
    """The cost of one data set over a grid of one or two parameters. The rest are tuned, starting from the best fit.

    Args:
        grids: Values by name, where a name is as in `Fit.names`, such as "center[0]"; or one name, for
            values that reach eight standard errors to each side.

    Examples:
        >>> curve(Model(terms.constant()), None, [1, 3, 2, 5], {"sigma": [1, 2, 3]}).cost.round(2)
        array([7.82, 6.62, 7.23])
    """
    with concretely():
        if prepare(model, x, y, Purpose(), with_starts=False).shape:
            raise ValueError(f"a curve is for one data set, so y must have shape (N,), not {np.shape(y)}")
    best, names = fit(model, x, y, yerr=yerr, criterion=criterion), [grids] if isinstance(grids, str) else list(grids)
    with concretely():
        init = {
            name: value
            for name, value in best.params.items()
            if name != "sigma" or name in names or not best._data.binding.model.concentrated
        }
        data = prepare(model, x, y, Purpose(Criterion.named(criterion), "sigma" not in names), yerr=yerr, init=init)
        bound, layout = data.binding.model, data.binding.model.layout
        labels = [label for p in layout.parameters for label in p.labels]
        allowed = [label for p in layout.parameters if p.role is not Role.MATRIX for label in p.labels]
        if not 1 <= len(names) <= 2 or not set(names) <= set(allowed):
            raise ValueError(f"grids must name one or two of {allowed + ['sigma'] * bound.concentrated}, not {names}")
        entries = [labels.index(name) for name in names]
        sides = bound.stated(np.stack([bound.low, bound.high]))
        low, high = np.where(layout.scales, np.abs(sides) ** 0.5, sides)[:, entries]
        if isinstance(grids, str):
            centre = float(best._columns()[grids])
            reach = _REACH * np.sqrt(np.diag(best.cov)[best.names.index(grids)])
            grids = {grids: np.linspace(max(centre - reach, low[0]), min(centre + reach, high[0]), _POINTS)}
        grids = {
            name: np.array(numeric(values, f"the grid of {name}"), float).ravel() for name, values in grids.items()
        }
        check_results(bound, math.prod(map(len, grids.values())))
        points = np.stack(np.meshgrid(*grids.values(), indexing="ij"), axis=-1)
        if not np.all((points >= low) & (points <= high)):
            raise ValueError(f"the grids of {names} must lie within their bounds, {low} to {high}")
        held = np.zeros((points[..., 0].size, layout.size))
        held[:, entries] = points.reshape(-1, len(names)) ** (1 + layout.scales[entries])
        starts = np.where(np.isin(np.arange(layout.size), entries), bound.from_stated(held), data.common.start)
        batch = replace(data, shape=points.shape[:-1], y_labels=None).with_own(
            y=np.broadcast_to(data.batched.y, (len(starts), data.binding.rows)), start=starts
        )
        method = Method(held=tuple(entries))
        estimate = run_fit(batch, method, step_limit(bound, method, None))
    fits = Fit.of(batch, estimate)
    return Curve(grids, np.asarray(fits.cost), best, fits)


def profile(model: Model, x: Any, y: Any, grids: str | dict[str, Any], *, yerr: Any = None) -> Curve:
    """`curve` of the profile likelihood (§4.3), whose `likelihood` and `interval` are the frequentist's."""
    return curve(model, x, y, grids, yerr=yerr, criterion="profile")
