"""The Gaussian posterior of θ, and of anything linear in it."""

from typing import Any, NamedTuple

import jax
import numpy as np


class Prediction(NamedTuple):
    """A Gaussian at each of several points. Batch axes lead. `cov` is None unless it was asked for."""

    mean: Any
    std: Any
    cov: Any = None


class Posterior(NamedTuple):
    """θ ~ N(mean, cov), as in Eqs. 28 and 49."""

    mean: Any
    cov: Any
    root: Any
    """`root @ root.T` is `cov`, but carries no derivative."""

    def predict(self, design: Any, *, full_cov: bool = False) -> Prediction:
        """The posterior of f = Φθ for rows of Φ, of shape (points, M): Eqs. 31–36 and 52–57."""
        traced = any(isinstance(leaf, jax.core.Tracer) for leaf in (design, self.mean, self.cov))
        design = jax.numpy.asarray(design, self.mean.dtype) if traced else np.asarray(design, self.mean.dtype)

        def products(a: Any, b: Any) -> Any:
            return a @ b.mT if full_cov else (a * b).sum(-1)

        with jax.default_matmul_precision("highest"):
            # Through the root, variances stay accurate where the columns are nearly dependent.
            spread = products(design @ self.root, design @ self.root)
            if traced:
                direct = products(design @ self.cov, design)
                spread = jax.lax.stop_gradient(spread) + (direct - jax.lax.stop_gradient(direct))
            mean = (design @ self.mean[..., None])[..., 0]
        variance = spread.diagonal(0, -2, -1) if full_cov else spread
        return Prediction(mean, variance**0.5, spread if full_cov else None)
