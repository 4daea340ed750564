"""Noise models. Each works with missing points, and the Gaussian ones with `yerr`."""

from jaxev.noise.autoregressive import AR1
from jaxev.noise.counts import Bernoulli, Counts, Poisson
from jaxev.noise.gaussian import Dense, Jitter, Noise, Varying, White

__all__ = ["AR1", "Bernoulli", "Counts", "Dense", "Jitter", "Noise", "Poisson", "Varying", "White"]
