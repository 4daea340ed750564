"""The axes along which bounds are searched: each parameter's value, or its logarithm."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxev._model.bound import BoundModel


def from_axis(placed: Array, logs: np.ndarray) -> Array:
    return jnp.where(logs, jnp.exp(jnp.where(logs, placed, 0)), placed) if logs.any() else placed


def to_axis(natural: Array, logs: np.ndarray) -> Array:
    return jnp.where(logs, jnp.log(natural), natural) if logs.any() else natural


def neutral(model: BoundModel, given: Array) -> Array:
    """The given starts, and for the rest a value inside the bounds, different for each component."""
    layout = model.layout
    shares = [
        np.repeat((np.arange(p.components or 1) + 0.5) / (p.components or 1), p.size // (p.components or 1))
        for p in layout.parameters
    ]
    low, high = to_axis(model.low, layout.logs), to_axis(model.high, layout.logs)
    middle = from_axis(low + np.concatenate([np.zeros(0), *shares]).astype(given.dtype) * (high - low), layout.logs)
    off_diagonal = layout.matrices & ~layout.variances
    plain = jnp.where(off_diagonal, 0, jnp.clip(1, model.low, model.high))
    return jnp.where(layout.started, given, jnp.where(jnp.isfinite(high - low) & ~layout.variances, middle, plain))
