"""Predictions from a fit, for a whole batch."""

from typing import Any

import jax
import numpy as np

from jaxev._io.data import Data
from jaxev._io.intake import error_bars
from jaxev._io.labels import batch_first
from jaxev._model.bound import BoundModel
from jaxev._model.functions import for_points
from jaxev._model.reader import Inputs, count_rows
from jaxev._model.tables import as_table, matched
from jaxev._model.term import whole
from jaxev._runtime.batches import map_batch
from jaxev._runtime.hardware import chunk_size
from jaxev._runtime.memory import require_memory
from jaxev._runtime.precision import as_dtype, concretely
from jaxev._uncertainty.estimate import Estimate
from jaxev._uncertainty.predictive import Request, predictive
from jaxev.kernels.posterior import Prediction
from jaxev.noise.autoregressive import RowNumbers


def predict(
    data: Data,
    estimate: Estimate,
    x: Any,
    noise: bool,
    yerr: Any,
    full_cov: bool,
    given: bool,
    batched_x: bool | None,
) -> Prediction:
    conditioned = data.binding.model.noise.correlated
    with concretely():
        data = data.runnable(with_arrays=conditioned)
        rows, common, own = new_points(data, x, noise, yerr, batched_x)
    return predict_inputs(data, estimate, common, own, Request(rows, noise, full_cov, given), conditioned)


def predict_inputs(
    data: Data, estimate: Estimate, common: Any, own: tuple, request: Request, conditioned: bool
) -> Prediction:
    """At points as `new_points` gives them. Only a prediction that is `conditioned` reads the fitted data again."""
    model, rows = data.binding.model, request.rows
    fitted = ((model, data.common), data.batched) if conditioned else (None, None)
    elements = rows * (model.size + model.layout.size + 1 + rows * request.full_cov)
    elements += conditioned * data.binding.rows * max(data.binding.rows, 256)
    returned = rows * (rows if request.full_cov else 2)
    chunk = chunk_size(data.total, max(rows, 1), max(elements, 1), wide=True)
    needed = 8.0 * (3 * elements + 2 * data.total * rows * (1 + rows * request.full_cov))
    remedy = "Predict at fewer points, or for fewer data sets, at a time" + ", or without full_cov" * request.full_cov
    require_memory(needed, f"A prediction at {rows:,} points for {data.total:,} data sets", remedy + ".")
    with concretely():
        arguments = model_at(model, estimate.params, common, own[0], request.noise), common, fitted[0]
        result = map_batch(
            _predict_one, arguments, (estimate, *own, fitted[1]), request, chunk=chunk, returned=returned
        )
    return Prediction(*jax.tree.map(lambda leaf: leaf.reshape(data.shape + leaf.shape[1:]), result))


def model_at(
    model: BoundModel, params: np.ndarray, common: Inputs | None, own: Inputs | None, noise: bool
) -> BoundModel:
    """The model with functions that take the new points. `params` has a row for each data set or draw."""
    known = params[np.isfinite(params).all(axis=1)][:1]
    values = model.layout.unflatten(known[0] if len(known) else np.ones(params.shape[1]))
    first = common or jax.tree.map(lambda leaf: leaf[0] if len(leaf) else np.ones(leaf.shape[1:]), own)
    return for_points(model, values, first, noise)


def new_points(data: Data, x: Any, noise: bool, yerr: Any, batched_x: bool | None) -> tuple[int, Any, tuple]:
    """Their number; what the model reads of x if that is common; and each data set's own x and error bars."""
    model, reader = data.binding.model, data.binding.reader
    x = np.atleast_1d(x) if np.isscalar(x) else as_table(x)
    if batched_x is None:
        batched_x = data.batched.inputs is not None and _is_batched(data, x)
    batch = data.shape if batched_x else ()
    x, yerr = batch_first(x, data.labels) if batched_x else x, data.labels.arrange(yerr, "yerr")
    inputs = reader(x, batch)
    if isinstance(reader.noise, RowNumbers):
        inputs = inputs._replace(noise=reader.noise.locate(matched(x, reader.columns)))
    rows, inputs = count_rows(inputs, x, len(batch)), jax.tree.map(lambda leaf: np.asarray(leaf, float), inputs)
    if yerr is None and data.weighted and (noise or (model.noise.correlated and model.noise.levelled)):
        raise ValueError("the fit had error bars, so this prediction needs those of the new points: pass yerr")
    yerr = None if yerr is None else np.broadcast_to(error_bars(yerr, (*data.shape, rows)), (*data.shape, rows))
    yerr = None if yerr is None else yerr.reshape(data.total, rows)
    if batched_x:
        inputs = jax.tree.map(lambda leaf: leaf.reshape(data.total, *leaf.shape[len(batch) :]), inputs)
    elif data.origins.differ:
        inputs = jax.tree.map(lambda leaf: np.broadcast_to(leaf, (data.total, *leaf.shape)), inputs)
    else:
        return rows, data.origins.moved(inputs), (None, yerr)
    return rows, None, (data.origins.moved(inputs), yerr)


def _is_batched(data: Data, x: Any) -> bool:
    """Whether x has more axes than one data set's x had."""
    reader = data.binding.reader
    new = jax.tree.leaves([encode(matched(x, reader.columns)) for encode in reader.terms])
    old = jax.tree.leaves(data.batched.inputs.terms)
    return any(a.ndim >= b.ndim for a, b in zip(new, old, strict=False))


def _predict_one(common: tuple, member: tuple, request: Request) -> tuple:
    (model, inputs, fitted), (estimate, own_inputs, yerr, own_fitted) = common, member
    dtype = estimate.theta.dtype
    problem = None if fitted is None else fitted[1].merge(own_fitted).problem(fitted[0])
    return predictive(as_dtype(model, dtype), estimate, as_dtype(inputs or own_inputs, dtype), yerr, problem, request)


def draw(mean: np.ndarray, cov: np.ndarray, draws: int, seed: int) -> np.ndarray:
    """Gaussian draws of shape (..., draws, size), from a covariance that may be singular."""
    purpose = f"{whole(draws, 'draws'):,} draws of {mean.size:,} values"
    require_memory(
        24.0 * draws * mean.size + 48.0 * cov.size, f"Making {purpose}", "Take fewer at a time, with different seeds."
    )
    scale = np.sqrt(np.abs(np.diagonal(cov, axis1=-2, axis2=-1)))
    unit = np.where(scale > 0, scale, 1)
    values, vectors = np.linalg.eigh(np.nan_to_num(cov / unit[..., None] / unit[..., None, :]))
    root = scale[..., None] * vectors * np.sqrt(np.maximum(values, 0))[..., None, :]
    white = np.random.default_rng(seed).standard_normal((*mean.shape[:-1], draws, mean.shape[-1]))
    return mean[..., None, :] + white @ root.mT
