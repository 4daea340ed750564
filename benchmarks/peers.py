"""Peers that several benchmarks use, at their best settings."""

import math

import blackjax
import jax
import jax.numpy as jnp
import lineax
import optimistix
from harness import fastest, threaded

GAUSS_NEWTON = optimistix.GaussNewton(1e-3, 1e-3, linear_solver=lineax.Normal(lineax.Cholesky()))
"""With the loosest tolerance that keeps its answers."""


def least_squares(residual, start, *data, solver=GAUSS_NEWTON):
    return optimistix.least_squares(lambda p, data: residual(p, *data), solver, start, data, throw=False).value


def batched_at_its_best(one, *arrays, chunks=(4, 16), widths=(512,)):
    """`one` of each row of the arrays, on every core, at the fastest chunk size and vector width."""

    def setting(chunk, width):
        run = jax.jit(
            lambda *arrays: jax.lax.map(lambda row: one(*row), arrays, batch_size=chunk),
            compiler_options={"xla_cpu_prefer_vector_width": width},
        )
        return lambda: threaded(run, *arrays)

    if jax.default_backend() != "cpu":
        whole = jax.jit(jax.vmap(one))
        return lambda: jax.device_get(whole(*arrays))
    return fastest({(chunk, width): setting(chunk, width) for chunk in chunks for width in widths})


def nested_sampling(log_likelihood, low, high, areas, live=500):
    """log Z by seed, compiled. BlackJAX's nested slice sampling runs until the live points hold under 1% of Z.

    The parameters are uniform between `low` and `high`, and then come `areas` more, each normal with deviation 10.
    """
    size = len(low)

    def log_prior(p):
        inside = jnp.all((p[:size] > low) & (p[:size] < high))
        return jnp.where(inside, jnp.sum(jax.scipy.stats.norm.logpdf(p[size:], 0, 10)), -jnp.inf)

    sampler = blackjax.nss(log_prior, log_likelihood, num_inner_steps=2 * (size + areas), num_delete=live // 10)

    def run(key):
        keys = jax.random.split(key, 3)
        uniform = jax.random.uniform(keys[0], (live, size), minval=low, maxval=high)
        state = sampler.init(jnp.hstack([uniform, 10 * jax.random.normal(keys[1], (live, areas))]))
        _, state = jax.lax.while_loop(
            lambda s: s[1].integrator.logZ_live - s[1].integrator.logZ > math.log(0.01),
            lambda s: (s[0] + 1, sampler.step(jax.random.fold_in(keys[2], s[0]), s[1])[0]),
            (0, state),
        )
        return jnp.logaddexp(state.integrator.logZ, state.integrator.logZ_live)

    compiled = jax.jit(run).lower(jax.random.key(0)).compile()
    return lambda seed: float(compiled(jax.random.key(seed)))
