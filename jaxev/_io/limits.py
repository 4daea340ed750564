"""The sizes that a model and its data must keep to."""

from jaxev._model.bound import BoundModel
from jaxev._runtime.memory import require_memory

_DESIGN_COPIES, _SQUARE_COPIES = 4, 12
"""How many N × M and M × M matrices a fit holds at once."""

_MOST_SEARCHED = 64
"""Components in one term, where the search has to place them."""


def check_points(model: BoundModel, rows: int) -> None:
    if rows < model.fewest_points:
        raise ValueError(
            f"y has too few points: {rows}, where the model's flat coefficients and free parameters need "
            f"{model.fewest_points}. Use fewer terms, fix sigma, or give the coefficients a Gaussian prior"
        )


def check_memory(model: BoundModel, rows: int, *, whole: bool = False) -> None:
    """For one data set. A pointwise model takes its rows a block at a time, unless the call needs them `whole`."""
    if model.noise.dense_matrices:
        remedy = "Use AR1 noise, or a basis such as splines with a Gaussian prior."
        purpose = f"{type(model.noise).__name__} noise on {rows:,} points"
        require_memory(model.noise.dense_matrices * 8.0 * rows**2, purpose, remedy, on_device=True)
    held = min(rows, 128 * model.size) if model.pointwise and not whole else rows
    needed = 8.0 * model.size * (_DESIGN_COPIES * held + _SQUARE_COPIES * model.size * (not whole))
    remedy = "Use fewer columns: each group, spline and component has its own. Or take fewer points at a time."
    require_memory(needed, f"A model of {model.size:,} columns at {rows:,} points", remedy, on_device=True)


def check_search(model: BoundModel) -> None:
    for parameter in model.layout.parameters:
        if (parameter.components or 0) > _MOST_SEARCHED and not parameter.started:
            raise ValueError(
                f"the search places at most {_MOST_SEARCHED} components of a term, but {parameter.name!r} has "
                f"{parameter.components:,}. Give them starts, or fit the data in parts"
            )


def check_results(model: BoundModel, total: int) -> None:
    """The covariances of θ and of the parameters, for each data set."""
    each = 2 * (model.size + model.layout.size * model.has_curvature + 3) ** 2 + model.layout.size
    purpose = f"Holding the results of {total:,} fits with {model.size:,} columns"
    require_memory(8.0 * total * each, purpose, "Fit the batch in parts, or use a coarser grid.")
