"""Predictions from a fit, for a whole batch."""

from typing import Any

import jax
import numpy as np

from jaxev.drivers.data import Data
from jaxev.drivers.intake import error_bars
from jaxev.drivers.labels import batch_first
from jaxev.inference.estimate import Estimate
from jaxev.inference.predictive import Request, predictive
from jaxev.kernels.posterior import Prediction
from jaxev.model.reader import count_rows
from jaxev.model.term import whole
from jaxev.noise.gaussian import RowNumbers
from jaxev.runtime.batches import chunk_size, map_batch
from jaxev.runtime.precision import as_dtype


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
    with jax.enable_x64(True):
        rows, common, own = new_points(data, x, noise, yerr, batched_x)
    request = Request(rows, noise, full_cov, given)
    return predict_inputs(data, estimate, common, own, request, conditioned=data.binding.model.noise.correlated)


def predict_inputs(
    data: Data, estimate: Estimate, common: Any, own: tuple, request: Request, conditioned: bool
) -> Prediction:
    """At points as `new_points` gives them. Only a prediction that is `conditioned` reads the fitted data again."""
    model, rows = data.binding.model, request.rows
    fitted = (data.common, data.batched) if conditioned else (None, None)
    elements = rows * (model.size + model.layout.size + 1 + rows * request.full_cov)
    elements += conditioned * data.binding.rows * max(data.binding.rows, 256)
    chunk = chunk_size(data.total, max(rows, 1), max(elements, 1))
    with jax.enable_x64(True):
        result = map_batch(_predict_one, (model, common, fitted[0]), (estimate, *own, fitted[1]), request, chunk=chunk)
    return Prediction(*jax.tree.map(lambda leaf: leaf.reshape(data.shape + leaf.shape[1:]), result))


def new_points(data: Data, x: Any, noise: bool, yerr: Any, batched_x: bool | None) -> tuple[int, Any, tuple]:
    """Their number; what the model reads of x if that is common; and each data set's own x and error bars."""
    model, reader = data.binding.model, data.binding.reader
    x = np.atleast_1d(x) if np.isscalar(x) else x
    if batched_x is None:
        batched_x = data.batched.inputs is not None and _is_batched(data, x)
    batch = data.shape if batched_x else ()
    x, yerr = batch_first(x, data.labels) if batched_x else x, data.labels.arrange(yerr, "yerr")
    inputs = reader(x, batch)
    if isinstance(reader.noise, RowNumbers):
        inputs = inputs._replace(noise=reader.noise.locate(x))
    rows, inputs = count_rows(inputs, x, len(batch)), jax.tree.map(lambda leaf: np.asarray(leaf, float), inputs)
    weighted = data.common.merge(data.batched).yerr is not None
    if yerr is None and weighted and (noise or (model.noise.correlated and model.noise.levelled)):
        raise ValueError("the fit had error bars, so this prediction needs those of the new points: pass yerr")
    yerr = None if yerr is None else np.broadcast_to(error_bars(yerr, (*data.shape, rows)), (*data.shape, rows))
    own, common = (inputs, None) if batched_x else (None, inputs)
    return (
        rows,
        common,
        jax.tree.map(lambda leaf: leaf.reshape(data.total, *leaf.shape[len(data.shape) :]), (own, yerr)),
    )


def _is_batched(data: Data, x: Any) -> bool:
    """Whether x has more axes than one data set's x had."""
    new = jax.tree.leaves((*(encode(x) for encode in data.binding.reader.terms),))
    old = jax.tree.leaves(data.batched.inputs.terms)
    return any(a.ndim >= b.ndim for a, b in zip(new, old, strict=False))


def _predict_one(common: tuple, member: tuple, request: Request) -> tuple:
    (model, inputs, fitted), (estimate, own_inputs, yerr, own_fitted) = common, member
    dtype = estimate.theta.dtype
    problem = None if fitted is None else fitted.merge(own_fitted).problem(model)
    return predictive(as_dtype(model, dtype), estimate, as_dtype(inputs or own_inputs, dtype), yerr, problem, request)


def draw(mean: np.ndarray, cov: np.ndarray, draws: int, seed: int) -> np.ndarray:
    """Gaussian draws of shape (..., draws, size), from a covariance that may be singular."""
    scale = np.sqrt(np.abs(np.diagonal(cov, axis1=-2, axis2=-1)))
    unit = np.where(scale > 0, scale, 1)
    values, vectors = np.linalg.eigh(np.nan_to_num(cov / unit[..., None] / unit[..., None, :]))
    root = scale[..., None] * vectors * np.sqrt(np.maximum(values, 0))[..., None, :]
    white = np.random.default_rng(seed).standard_normal((*mean.shape[:-1], whole(draws, "draws"), mean.shape[-1]))
    return mean[..., None, :] + white @ root.mT
