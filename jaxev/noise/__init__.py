"""Noise models. Each works with missing points, and the Gaussian ones with `yerr`."""

from jaxev._model.laplace import Counts, NonGaussian
from jaxev._model.noise import Noise, White
from jaxev.noise.autoregressive import AR1
from jaxev.noise.counts import Bernoulli, Poisson
from jaxev.noise.gaussian import Dense, Jitter, Varying

__all__ = ["AR1", "Bernoulli", "Counts", "Dense", "Jitter", "Noise", "NonGaussian", "Poisson", "Varying", "White"]
