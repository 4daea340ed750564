"""`integrate`: the evidence of any log likelihood."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxev.drivers.evidence import MESSAGES, TOLERANCE, Evidence, budget_of
from jaxev.drivers.fit import warn_of_failures
from jaxev.drivers.values import flat_start
from jaxev.inference.integration.axes import Axes, is_proper
from jaxev.inference.integration.generic import generic_proposal, generic_target
from jaxev.inference.integration.importance import importance_sample
from jaxev.inference.integration.marginalise import Outcome, conclude
from jaxev.inference.integration.proposal import Proposal
from jaxev.inference.integration.tempering import temper
from jaxev.inference.status import Status, count_statuses
from jaxev.model.bound import Kind
from jaxev.model.captured import fingerprint
from jaxev.model.names import Names
from jaxev.model.term import Term, whole
from jaxev.model.tracing import trace
from jaxev.runtime.batches import map_batch


def integrate(
    log_likelihood: Callable[..., Any], *, seed: int = 0, tolerance: float = TOLERANCE, **params: Any
) -> Evidence:
    """Integrate exp(log_likelihood(**params)), written with `jax.numpy`, over the `Free` ones among `params`.

    The priors are as in `evidence`. The result is the "evidence" if all are proper, the "area" if all are
    unbounded and flat, and otherwise a "fake evidence", as under `Free(log=True)`, whose prior is 1/value.

    Examples:
        >>> found = integrate(lambda mean: -0.5 * (mean - 3) ** 2, mean=Free())
        >>> print(found.kind, np.exp(found.log_value).round(1))
        area 2.5
    """
    names = Names({})
    term = Term(log_likelihood).with_params(params)
    function = names.refer(term.replace(captured=fingerprint(term)), "", ())
    layout, low, high = names.layout()
    if not layout.size:
        raise ValueError("there is nothing to integrate over: give at least one parameter as Free(...)")
    with jax.enable_x64(True):
        trace(function, _call, names.shapes(), None, "log_likelihood", scalar=True)
        start = np.where(layout.started, flat_start(layout, names.starts, ()), np.clip(layout.logs, low, high))
        common = function, (low, high, start), np.int64(whole(seed, "seed")), budget_of(tolerance, 0)
        outcome, proposal = map_batch(_sample, common, None, layout)
        tempered = outcome.status == Status.NOT_CONVERGED
        if tempered.any():
            outcome = map_batch(_temper, common, proposal, layout)
    proper = [is_proper(parameter) for parameter in layout.parameters]
    flat = not any(proper) and not layout.logs.any()
    kind: Kind = "evidence" if all(proper) else "area" if flat else "fake evidence"
    warn_of_failures(count_statuses(outcome.status), MESSAGES)
    return Evidence.of(outcome, tempered, (), kind, truncated=False)


def _call(function: Term, values: dict, _: None = None) -> Any:
    return function.fn(**function.resolve(values))


def _set_up(common: tuple, layout: Any) -> tuple[Callable, Axes]:
    function, (low, high, start), *_ = common
    return lambda **values: _call(function, values), Axes(layout, low, high, jnp.zeros_like(start))


def _sample(common: tuple, _: None, layout: Any) -> tuple[Outcome, Proposal]:
    (log_likelihood, axes), (_, (*_, start), seed, budget) = _set_up(common, layout), common
    proposal, valid = generic_proposal(log_likelihood, axes, axes.position(start)), jnp.array(True)
    integral, proposal = importance_sample(
        generic_target(log_likelihood, axes), proposal, jax.random.key(seed), budget, 0, valid
    )
    return conclude(integral, axes, valid, ~valid), proposal


def _temper(common: tuple, proposal: Proposal, layout: Any) -> Outcome:
    log_likelihood, axes = _set_up(common, layout)
    integral = temper(generic_target(log_likelihood, axes), proposal, jax.random.key(common[2]), 0)
    return conclude(integral, axes, jnp.array(True), jnp.array(False))
