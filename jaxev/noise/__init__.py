"""Noise models. Each works with missing points, and the Gaussian ones with `yerr`."""

from jaxev.noise.counts import Bernoulli, Counts, Poisson
from jaxev.noise.gaussian import AR1, Dense, Jitter, Noise, Varying, White

__all__ = ["AR1", "Bernoulli", "Counts", "Dense", "Jitter", "Noise", "Poisson", "Varying", "White"]
