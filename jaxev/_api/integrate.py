"""`integrate`: the evidence of any log likelihood."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxev._api.evidence import TOLERANCE, Evidence, budget_of
from jaxev._integrate.axes import Axes, is_proper
from jaxev._integrate.generic import integrate_function
from jaxev._integrate.marginalise import generator
from jaxev._io.values import flat_start
from jaxev._model.bound import Kind
from jaxev._model.names import Names
from jaxev._model.part import as_leaf
from jaxev._model.term import Term, whole
from jaxev._model.tracing import Source, Traced
from jaxev._results.messages import warn_of_failures
from jaxev._runtime.precision import concretely
from jaxev._runtime.progress import waiting


@waiting("integrating")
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
    names = Names({}, integrating=True)
    term = Term(log_likelihood).replace(params={k: as_leaf(v, k) for k, v in params.items()}, keywords=tuple(params))
    function = names.refer(term, "", ())
    with concretely():
        layout, low, high = names.layout(np.float64)
        if not layout.size:
            raise ValueError("there is nothing to integrate over: give at least one parameter as Free(...)")
        traced = Traced.of(
            Source.of(log_likelihood, "log_likelihood", (), function.resolve(names.shapes()), np.float64)
        )
        if traced.shape not in [(), (1,)]:
            raise ValueError(f"log_likelihood must return one number, but returns shape {traced.shape}")
        start = np.where(layout.started, flat_start(layout, names.starts, ()), np.clip(layout.logs, low, high))
        axes, budget = Axes(layout, low, high, np.zeros(layout.size)), budget_of(tolerance, 0)
        rng = generator(whole(seed, "seed"), np.zeros(0))
        outcome, tempered = integrate_function(function.replace(fn=traced), axes, axes.position(start), rng, budget)
    proper = [is_proper(parameter) for parameter in layout.parameters]
    flat = not any(proper) and not layout.logs.any()
    kind: Kind = "evidence" if all(proper) else "area" if flat else "fake evidence"
    result = Evidence.of(outcome, tempered, (), kind, None)
    warn_of_failures(result._failures, 1, "integrals")
    return result
