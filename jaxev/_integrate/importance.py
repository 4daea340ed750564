"""Adaptive importance sampling, which goes on until its error is small and no single draw dominates."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxev._integrate.proposal import Group, Proposal, adapt, draw, log_density, pick
from jaxev._linalg.small import select

BLOCK = 1024
_LARGEST_SHARE = 0.05
"""A draw with more of the weight than this shows a heavy tail (Chatterjee & Diaconis 2018)."""

_EFFICIENT = 0.5
_MOST_ROUNDS = 8


class Target(NamedTuple):
    log_density: Callable[[Array, Array], tuple[Array, Array]]
    """At positions (draws, dimensions), each with a seed for any further draws that it makes: the log of the
    integrand, and whether the position is cut out as close to a pole."""
    groups: tuple[Group, ...]


class Budget(NamedTuple):
    tolerance: Any
    """The standard error of the logarithm at which to stop."""
    most: Any
    """Draws."""


class Integral(NamedTuple):
    log_value: Any
    error: Any
    reliable: Any
    effective: Any
    """The effective number of draws."""
    log_cut: Any
    """The log of the mass that was met close to poles, and left out."""
    positions: Any
    """Equally weighted draws from the normalised integrand."""
    seeds: Any


class _Sums(NamedTuple):
    """Of the weights, each over exp(peak)."""

    draws: Array
    peak: Array
    first: Array
    second: Array
    log_cut: Array
    positions: Array
    seeds: Array

    @property
    def is_even(self) -> Array:
        return self.first * _LARGEST_SHARE > 1

    @property
    def error(self) -> Array:
        return jnp.sqrt(jnp.maximum(self.second / self.first**2 - 1 / self.draws, 0))


def importance_sample(
    target: Target, proposal: Proposal, key: Array, budget: Budget, kept: int, enabled: Array
) -> tuple[Integral, Proposal]:
    """The draws that the proposal learns from are not counted, so the estimate is unbiased."""

    def step(state: tuple[Array, Array, Proposal, _Sums]) -> tuple:
        turn, learning, proposal, sums = state
        positions, seeds = draw(proposal, target.groups, jax.random.fold_in(key, 2 * turn), BLOCK)
        values, cut = target.log_density(positions, seeds)
        ratios = jnp.where(values > -jnp.inf, values - log_density(proposal, target.groups, positions), -jnp.inf)
        log_weights = jnp.where(cut, -jnp.inf, ratios)

        def learn() -> tuple[Array, Proposal, _Sums]:
            weights = jax.nn.softmax(log_weights)
            efficient = jnp.sum(weights**2) * BLOCK * _EFFICIENT < 1
            # Truncation keeps one lucky draw from collapsing the proposal onto itself.
            weights = jnp.minimum(weights, BLOCK**-0.5)
            learnt = adapt(proposal, target.groups, positions, weights / jnp.sum(weights))
            usable = jnp.isfinite(
                sum(jnp.sum(leaf) for leaf in (*learnt[:3], *(s.log_weights for s in learnt.scatters)))
            )
            return ~efficient & (turn + 1 < _MOST_ROUNDS), select(usable, learnt, proposal), sums

        def count() -> tuple[Array, Proposal, _Sums]:
            log_cut = jax.nn.logsumexp(jnp.where(cut, ratios, -jnp.inf))
            resampling = jax.random.fold_in(key, 2 * turn + 1)
            return learning, proposal, _add(sums, log_weights, log_cut, positions, seeds, resampling)

        return turn + 1, *lax.cond(learning, learn, count)

    def unfinished(state: tuple[Array, Array, Proposal, _Sums]) -> Array:
        sums = state[-1]
        done = (sums.draws >= 2 * BLOCK) & (sums.error <= budget.tolerance) & (sums.first**2 >= 2 * kept * sums.second)
        return enabled & ~(done & sums.is_even) & (sums.draws < budget.most)

    zero = jnp.zeros((), proposal.centres.dtype)
    positions, seeds = jnp.zeros((kept, proposal.centres.shape[1]), zero.dtype), jnp.zeros(kept, jnp.uint32)
    sums = _Sums(zero, zero - 1e300, zero, zero, zero - jnp.inf, positions, seeds)
    _, _, proposal, sums = lax.while_loop(unfinished, step, (jnp.array(0), jnp.array(True), proposal, sums))
    reliable = sums.is_even & (sums.error <= jnp.maximum(0.05, budget.tolerance))
    log_value, log_cut = (v - jnp.log(sums.draws) for v in (sums.peak + jnp.log(sums.first), sums.log_cut))
    effective = sums.first**2 / sums.second
    return Integral(log_value, sums.error, reliable, effective, log_cut, sums.positions, sums.seeds), proposal


def _add(sums: _Sums, log_weights: Array, log_cut: Array, positions: Array, seeds: Array, key: Array) -> _Sums:
    peak = jnp.maximum(sums.peak, jnp.max(log_weights))
    weights, fade = jnp.exp(log_weights - peak), jnp.exp(sums.peak - peak)
    first = sums.first * fade + jnp.sum(weights)
    # Each kept draw is replaced by one of this block with the block's share of the weight so far.
    shares = jax.random.uniform(key, (len(sums.seeds),), weights.dtype) * first / jnp.sum(weights)
    chosen, replaced = pick(jnp.cumsum(weights), shares), shares < 1
    return _Sums(
        sums.draws + BLOCK,
        peak,
        first,
        sums.second * fade**2 + jnp.sum(weights**2),
        jnp.logaddexp(sums.log_cut, log_cut),
        jnp.where(replaced[:, None], positions[chosen], sums.positions),
        jnp.where(replaced, seeds[chosen], sums.seeds),
    )
