"""A few numbers that the user's functions gave at the fitted x and parameters, by which they are known again.

Unlike a trace or a hash of code, these are the same under any Python and JAX, and for a function that was only renamed
or tidied.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxev._model.block import Block
from jaxev._model.bound import BoundModel
from jaxev._model.functions import is_users
from jaxev._model.part import Part, Values
from jaxev._model.reader import Inputs
from jaxev._model.tracing import Traced
from jaxev._runtime.compilation import compiled
from jaxev._runtime.precision import as_dtype, concretely

_FREQUENCIES = np.array([0.0, 0.1, 1.0, 2.0])
"""A vector is summed against cosines of these, in radians an entry."""

_MOST_ROWS = 4096
"""Of a pointwise term on more rows, an even sample is taken."""

_TOLERANCES = {np.dtype(np.float64): 1e-7, np.dtype(np.float32): 1e-3}
"""As a share of a vector's size. Devices and versions of XLA round differently."""


def fingerprint(
    model: BoundModel, params: np.ndarray, inputs: Inputs, rows: int, weighted: bool
) -> dict[str, np.ndarray]:
    """For each part with code of the user's, by its place in the model. `params` are the entries as users see them."""
    calls: dict[str, tuple] = {}
    like = np.zeros(rows, params.dtype)
    for index, (block, x) in enumerate(zip(model.blocks, inputs.terms, strict=True)):
        if block.size and _has_code(block):
            calls[f"term/{index}"] = _of_columns, block, *_sampled(block, x, like)
        if block.size and _has_code(block.prior):
            calls[f"prior/{index}"] = _of_prior, block.prior, like[:0]
    if _has_code(model.noise):
        calls["noise"] = _of_noise, model.noise, inputs.noise, like, like + 0.5 if weighted else None
    with concretely():
        values = model.reported_values(jnp.asarray(params))
        found = {name: compiled(fn, as_dtype((values, *rest), params.dtype)) for name, (fn, *rest) in calls.items()}
        for parameter in model.layout.parameters:
            if parameter.density is not None:
                value = as_dtype(model.named(params)[parameter.name], params.dtype)
                found[f"density/{parameter.name}"] = jnp.sum(parameter.density(value)).reshape(1, 1)
    return {name: np.asarray(numbers) for name, numbers in found.items()}


def first_changed(stored: dict[str, np.ndarray], found: dict[str, np.ndarray], terms: Sequence[str]) -> str | None:
    """A part whose numbers differ, in words. `terms` are the terms' names."""
    for name, numbers in stored.items():
        reach = _TOLERANCES[numbers.dtype] * np.abs(np.nan_to_num(numbers[:, :1], posinf=0, neginf=0))
        same_shape = name in found and found[name].shape == numbers.shape
        if not (same_shape and np.allclose(found[name], numbers, rtol=0, atol=reach, equal_nan=True)):
            return _in_words(name, terms)
    return None


def _in_words(place: str, terms: Sequence[str]) -> str:
    match place.partition("/"):
        case "term", _, index:
            return f"term {index} ({terms[int(index)]!r})"
        case "prior", _, index:
            return f"the prior of term {index} ({terms[int(index)]!r})"
        case "density", _, parameter:
            return f"the prior of {parameter!r}"
    return f"the {place}"


def _has_code(part: Part) -> bool:
    return is_users(part) or any(isinstance(value, Traced) for value in vars(part).values())


def _sampled(block: Block, x: Any, like: np.ndarray) -> tuple[Any, np.ndarray]:
    step = -(-len(like) // _MOST_ROWS) if block.pointwise else 1
    return jax.tree.map(lambda leaf: leaf[::step] if leaf.shape[:1] == like.shape else leaf, x), like[::step]


def _sums(vectors: Array) -> Array:
    """For each row: the sum of its absolute values, and then its sums against the cosines."""
    vectors = jnp.where(jnp.isfinite(vectors), vectors, 0)
    cosines = np.cos(np.outer(np.arange(vectors.shape[1]), _FREQUENCIES)).astype(vectors.dtype)
    return jnp.column_stack([jnp.sum(jnp.abs(vectors), axis=1), vectors @ cosines])


def _of_columns(values: Values, block: Block, x: Any, like: Array) -> Array:
    return _sums(jnp.concatenate(block.columns(values, x, like)))


def _of_prior(values: Values, prior: Any, like: Array) -> Array:
    block = prior.block(values, like.dtype)
    return jnp.concatenate([_sums(block.mean[None]), _sums(block.covariance.reshape(1, -1))])


def _of_noise(values: Values, noise: Any, x: Any, like: Array, yerr: Array | None) -> Array:
    """The likelihood of a fixed pattern of zeros and ones."""
    y = (jnp.arange(len(like)) % 2).astype(like.dtype)
    if not noise.gaussian:
        at, predictor = noise.given(values, yerr), 0.25 + y[::-1] / 2
        found = at.log_likelihood(predictor, y), at.mean(predictor), at.variance(predictor)
        return _sums(jnp.stack(jnp.broadcast_arrays(*found)).astype(like.dtype))
    present = like == 0
    for leaf in jax.tree.leaves(x):
        if leaf.shape[:1] == like.shape:
            present &= jnp.isfinite(leaf).reshape(len(like), -1).all(axis=1)
    whitening = noise.whitening(values, x, yerr, present)
    squares = jnp.nansum(whitening.whiten(y[None]) ** 2) / noise.level(values)
    return _sums(jnp.stack([squares, jnp.exp(whitening.log_det / len(like))]).astype(like.dtype)[:, None])
