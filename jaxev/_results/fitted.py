"""What a picture of one fit shows: its data, its curve, and the curve's components."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxev._io.data import Data
from jaxev._model.reader import Inputs
from jaxev._results.prediction import model_at, predict_inputs
from jaxev._runtime.batches import map_batch
from jaxev._runtime.precision import concretely
from jaxev._uncertainty.estimate import Estimate
from jaxev._uncertainty.predictive import Request
from jaxev.kernels.posterior import Prediction


class Fitted(NamedTuple):
    """A fit of one data set, at its own points or at others."""

    data: Data
    estimate: Estimate
    inputs: Inputs
    rows: int

    @classmethod
    def at_data(cls, data: Data, estimate: Estimate) -> "Fitted":
        with concretely():
            data = data.runnable(with_arrays=True)
        inputs = data.common.inputs or jax.tree.map(lambda leaf: leaf[0], data.batched.inputs)
        return cls(data, estimate, inputs, data.binding.rows)

    def at(self, x: Any, rows: int) -> "Fitted":
        reader = self.data.binding.reader
        inputs = Inputs(tuple(encode(x) for encode in reader.terms), reader.noise(x) if self.has_process else None)
        moved = self.data.origins.moved(inputs).terms
        terms = jax.tree.map(lambda new, old: new.reshape(rows, *old.shape[1:]), moved, self.inputs.terms)
        return self._replace(inputs=inputs._replace(terms=terms), rows=rows)

    @property
    def has_process(self) -> bool:
        """Whether the curve includes a Gaussian process. AR1 noise is not part of it."""
        return self.data.binding.model.noise.has_process

    def observed(self) -> tuple[np.ndarray, np.ndarray | None]:
        """y and yerr, with NaN at the points that were left out."""
        own = self.data.batched
        y, yerr = np.asarray(own.y[0]), self.data.common.yerr if own.yerr is None else np.asarray(own.yerr[0])
        return (y, None) if yerr is None else (np.where(np.isinf(yerr), np.nan, y), np.asarray(yerr))

    def curve(self) -> Prediction:
        request = Request(self.rows, noise=False, full_cov=False, given_params=False)
        return predict_inputs(self.data, self.estimate, self.inputs, (None, None), request, self.has_process)

    def components(self) -> list[tuple[str, np.ndarray]]:
        """Each of several components, with its name. Those with free parameters stand on the sum of the rest."""
        model = self.data.binding.model
        if model.noise.link != "identity" or not model.size:
            return []
        with concretely():
            model = model_at(model, self.estimate.params, self.inputs, None, noise=False)
            columns = map_batch(_columns, (model, self.inputs.terms), self.estimate.params, self.rows)[0]
        weighted, labels = self.estimate.theta[0][:, None] * columns, np.array(self.data.column_labels)
        moving = np.repeat([block.moves for block in model.blocks], np.diff(model.offsets))
        baseline = np.sum(weighted[~moving], axis=0)
        firsts = [
            o + i * b.width for b, o in zip(model.blocks, model.offsets, strict=False) for i in range(b.count) if b.size
        ]
        parts = np.add.reduceat(weighted, firsts) + moving[firsts, None] * baseline
        return list(zip(labels[firsts].tolist(), parts, strict=True)) if len(parts) + self.has_process > 1 else []


def _columns(common: tuple, params: jax.Array, rows: int) -> jax.Array:
    model, terms = common
    return jnp.concatenate(model.columns(model.reported_values(params), terms, jnp.zeros(rows)))
