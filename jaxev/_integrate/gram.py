"""The cost at one of many draws, from the inner products of the columns and y alone.

It equals `integrate_out`'s, but takes one elimination, and compiles to a fraction of the kernels. Inner products
square the condition number, so it says where they have lost too many digits for an integral.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxev._linalg.small import diagonal, epsilon, matmul, once
from jaxev._linalg.vectors import Blocks, dot
from jaxev._model.bound import BoundModel
from jaxev._model.part import Values
from jaxev._model.problem import Problem
from jaxev._objective.cost import fixed_log_det, flat_log_det, neg_log_at
from jaxev.kernels import gprior
from jaxev.kernels.marginal import Priors, dense, flat_mask, prior_mean

ACCURACY = 1e-4
"""In nats: the most that rounding may do to the cost, by a bound that is seldom reached."""

_MOST_COLUMNS = 16
_NODES = 40
"""For the integral over g. They keep its error below `ACCURACY`."""


class GramCost(NamedTuple):
    cost: Array
    lossy: Array
    """Whether rounding may have spoilt it."""
    singular: Array
    """Whether, to the digits that are left, the columns may be dependent or may fit y exactly."""
    norms: Array
    """The length of each whitened column."""


def has_gram_cost(model: BoundModel) -> bool:
    """Poles lie just where digits are lost; and beside other Gaussian priors, g has no closed form."""
    mixed = model.has_gaussian and (any(model.g_blocks) or model.drops_flat_log_det)
    return model.noise.gaussian and 0 < model.size <= _MOST_COLUMNS and not (model.has_poles or mixed)


def gram_cost(problem: Problem, values: Values) -> GramCost:
    model = problem.model
    columns, y, shift, _ = problem.system(values)
    sizes = [block.size for block in model.filled]
    under_g = np.repeat(model.g_blocks, sizes)
    products = _products(columns, y, np.repeat([block.moves for block in model.filled], sizes))
    norms = jnp.sqrt(diagonal(products))
    products, magnitudes = _under_priors(products, norms, model.priors(values, y.dtype))

    # With the g-prior's columns last, the elimination passes through the fit without them.
    order, others = np.append(np.argsort(under_g, kind="stable"), model.size), int(np.sum(~under_g))
    if np.any(np.diff(order) < 0):
        products, magnitudes = products[np.ix_(order, order)], magnitudes[order]
    table, magnitudes = _eliminate(products, magnitudes)
    pivots, rss = diagonal(table), table[-1, -1]

    shift += fixed_log_det(problem, values)
    if not model.drops_flat_log_det:
        shift += jnp.sum(jnp.log(pivots[:others])) / 2
        if any(model.orthonormal):
            shift -= flat_log_det(problem, values, [True] * len(model.blocks))
    cost, variance = neg_log_at(problem, values, rss, shift)
    if under_g.any():
        explained, size = jnp.sum(table[others:-1, -1] ** 2 / pivots[others:-1]), model.size - others
        g = model.filled[model.g_blocks.index(True)].prior.params["g"]
        nodes, log_weights = gprior.quadrature(g, explained / (size * variance), size, problem.points, _NODES)
        costs, _ = neg_log_at(problem, values, rss + explained / (1 + nodes), shift + size / 2 * jnp.log1p(nodes))
        cost = -jax.nn.logsumexp(log_weights - costs)

    least = epsilon(y) / ACCURACY * magnitudes**2
    lossy = jnp.any(least[:-1] > pivots[:-1]) | (least[-1] > variance)
    return GramCost(cost, lossy, ~jnp.all(least < pivots), norms[:-1])


def _products(columns: Blocks, y: Array, moves: np.ndarray) -> Array:
    """The Gram matrix of [Φ | y]. The rows that all draws share are kept apart, so that `vmap` does not copy them."""
    blocks = [*columns, y[None]]
    indices = np.split(np.arange(len(moves) + 1), np.cumsum([len(block) for block in columns]))
    moving = [bool(np.append(moves, False)[own].any()) for own in indices]
    kinds = [[i for i, found in enumerate(moving) if found == kind] for kind in (True, False) if kind in moving]
    rows = [once(jnp.concatenate([blocks[i] for i in kind])) for kind in kinds]
    own = [dot(part[:, None], part) for part in rows]
    if len(rows) == 1:
        return own[0]
    mixed = dot(rows[0][:, None], rows[1])
    table = jnp.block([[own[0], mixed], [mixed.T, own[1]]])
    place = np.argsort(np.concatenate([indices[i] for kind in kinds for i in kind]))
    return table[np.ix_(place, place)]


def _under_priors(products: Array, norms: Array, priors: Priors) -> tuple[Array, Array]:
    """The Gram matrix in u, where θ = mean + root u, with a unit for each Gaussian u; and the size of its terms."""
    gaussian = np.append(~flat_mask(priors), False)
    if not gaussian.any():
        return products, norms
    change = dense([*(prior.root for prior in priors), jnp.ones(1, products.dtype)])
    change = change.at[:-1, -1].set(-prior_mean(priors, products))
    return matmul(change.T, matmul(products, change)) + np.diag(gaussian), matmul(norms, jnp.abs(change))


def _eliminate(products: Array, magnitudes: Array) -> tuple[Array, Array]:
    """Gaussian elimination, which leaves the pivots on the diagonal, and each pivot's row to the right of it.

    A pivot is a squared residual, whose rounding error is ε times the squared magnitude of the terms that cancelled.
    """
    index = np.arange(len(products))

    def step(k: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        table, magnitudes = state
        row = table[k]
        multipliers = jnp.where(index > k, row / row[k], 0)
        return table - multipliers[:, None] * row, magnitudes + jnp.abs(multipliers) * magnitudes[k]

    return lax.fori_loop(0, len(products) - 1, step, (products, magnitudes))
