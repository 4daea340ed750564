"""Readers for reference data that several tests use."""

import jax.numpy as jnp
import numpy as np
import pandas as pd

CHANNEL = 0.02743484


def pegasi(reference):
    names = ["t", "velocity", "error", "instrument"]
    return pd.read_csv(reference / "real/51peg_birkby2017.txt", sep=r"\s+", names=names)


def atto550(reference):
    decay, response = (
        np.loadtxt(reference / f"real/atto550_{name}.txt", skiprows=10)[:, 1] for name in ("dna_decay", "irf")
    )
    return {"channel": np.arange(len(decay)), "response": response / response.sum()}, decay


def convolved_decay(x, lifetime, shift):
    channel = x["channel"]
    response = jnp.interp(channel - shift, channel, x["response"])
    decay = jnp.exp(-channel * CHANNEL / lifetime)
    size = 2 * len(channel)
    return jnp.fft.irfft(jnp.fft.rfft(response, size) * jnp.fft.rfft(decay, size))[: len(channel)]
