"""The robust fallback: BlackJAX's tempered sequential Monte Carlo, from the proposal to the integrand."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxev._integrate.importance import Integral, Target
from jaxev._integrate.proposal import Proposal, draw, log_density, pick

_RUNS, _PARTICLES, _MOST_STAGES = 8, 1024, 100
_LARGEST_ERROR = 0.25


def temper(target: Target, proposal: Proposal, key: Array, kept: int) -> Integral:
    """Independent runs, whose scatter gives the error."""
    log_values, finished, (positions, seeds) = lax.map(
        lambda k: _run(target, proposal, k), jax.random.split(key, _RUNS)
    )
    weights = jax.nn.softmax(log_values)
    error = jnp.std(weights, ddof=1) * _RUNS**0.5
    shares = jax.random.uniform(jax.random.fold_in(key, 1), (kept,), weights.dtype)
    chosen = pick(jnp.cumsum(jnp.repeat(weights, _PARTICLES)), shares)
    return Integral(
        jax.nn.logsumexp(log_values) - jnp.log(_RUNS),
        error,
        jnp.all(finished) & (jnp.std(log_values, ddof=1) / _RUNS**0.5 < _LARGEST_ERROR),
        jnp.minimum(error**-2, _RUNS * _PARTICLES),
        -jnp.inf * jnp.ones_like(error),
        positions.reshape(_RUNS * _PARTICLES, -1)[chosen],
        seeds.ravel()[chosen],
    )


def _run(target: Target, proposal: Proposal, key: Array) -> tuple[Array, Array, tuple[Array, Array]]:
    import blackjax

    def log_parts(particle: tuple[Array, Array]) -> tuple[Array, Array]:
        """The proposal, kept to where the integrand is positive, and the integrand's ratio to it."""
        (value,), (cut,) = target.log_density(particle[0][None], particle[1][None])
        start, alive = log_density(proposal, target.groups, particle[0][None])[0], ~cut & (value > -jnp.inf)
        return jnp.where(alive, start, -jnp.inf), jnp.where(alive, value - start, 0)

    def log_start(particle: tuple[Array, Array]) -> Array:
        return log_parts(particle)[0]

    def log_ratio(particle: tuple[Array, Array]) -> Array:
        return log_parts(particle)[1]

    # Only draws where the integrand is positive start, which scales the result by their share.
    keys = jax.random.split(key, 3)
    drawn = draw(proposal, target.groups, keys[0], _PARTICLES)
    alive = (jax.vmap(log_start)(drawn) > -jnp.inf).astype(drawn[0].dtype)
    chosen = blackjax.smc.resampling.systematic(keys[1], alive / jnp.sum(alive), _PARTICLES)
    moves = 10 + 2 * drawn[0].shape[1]

    def stage(state: tuple) -> tuple:
        count, swarm, total = state
        others = swarm.particles[0]

        def jump(key: Array, particle: tuple[Array, Array]) -> tuple[Array, Array]:
            """Differential evolution: a difference of two particles, whole for a leap between modes, or shortened."""
            pair_key, size_key, seed_key = jax.random.split(key, 3)
            first, second = others[jax.random.randint(pair_key, (2,), 0, _PARTICLES)]
            size = jnp.minimum(10 ** jax.random.uniform(size_key, (), first.dtype, -1.7, 0.2), 1)
            return particle[0] + size * (first - second), jax.random.bits(seed_key, (), jnp.uint32)

        def move(key: Array, state: tuple, log_density: Callable) -> tuple:
            return blackjax.rmh.build_kernel()(key, state, log_density, jump)

        sampler = blackjax.adaptive_tempered_smc(
            log_start,
            log_ratio,
            move,
            blackjax.rmh.init,
            {},
            blackjax.smc.resampling.systematic,
            0.7,
            num_mcmc_steps=moves,
        )
        swarm, info = sampler.step(jax.random.fold_in(keys[2], count), swarm)
        return count + 1, swarm, total + info.log_likelihood_increment

    swarm = blackjax.adaptive_tempered_smc.init(jax.tree.map(lambda leaf: leaf[chosen], drawn))
    start = jnp.array(0), swarm, jnp.log(jnp.mean(alive))
    _, swarm, total = lax.while_loop(lambda s: (s[1].tempering_param < 1) & (s[0] < _MOST_STAGES), stage, start)
    chosen = blackjax.smc.resampling.systematic(jax.random.fold_in(keys[1], 1), swarm.weights, _PARTICLES)
    return total, swarm.tempering_param >= 1, jax.tree.map(lambda leaf: leaf[chosen], swarm.particles)
