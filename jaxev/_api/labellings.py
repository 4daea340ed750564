"""In how many ways a model's components can be labelled. An integral counts each of them."""

import math
from collections import Counter
from collections.abc import Hashable
from types import FunctionType
from typing import Any

import jax
import numpy as np

from jaxev._model.free import Free
from jaxev._model.part import is_number
from jaxev._model.term import Model, Term


def log_labellings(model: Model) -> float:
    """log k! for each set of k exchangeable components, whether they are one term's `count` or terms written alike."""
    counts, seen = Counter[Hashable](), set[int]()
    for term in model.terms:
        own = {id(value) for value in term.params.values() if isinstance(value, Free) and not value.tied}
        # The components of terms that share all their parameters move together, and are one set.
        if own and (term.count is None or not own & seen) and not own <= seen:
            for bounds in _bounds_of_components(term):
                counts[_function(term.fn), repr(term.on), _described(term.prior), _described(term), bounds] += 1
        seen |= own
    return sum(math.lgamma(count + 1) for count in counts.values())


def _function(fn: Any) -> Hashable:
    """Lambdas that one line of code made are the same function, unless they hold values of their own."""
    plain = isinstance(fn, FunctionType) and not (fn.__closure__ or fn.__defaults__ or fn.__kwdefaults__)
    return fn.__code__ if plain else fn


def _bounds_of_components(term: Term) -> list[tuple]:
    """Those with equal bounds are exchangeable."""
    count = 1 if term.count is None else term.count
    frees = [value for value in term.params.values() if isinstance(value, Free) and not value.tied]
    sides = [side for free in frees for side in (free.low, free.high)]
    return [
        tuple((side[i % len(side)] if side.ndim and term.count is not None else side).tobytes() for side in sides)
        for i in range(count)
    ]


def _described(part: Any) -> Hashable:
    def value_of(value: Any) -> Hashable:
        if isinstance(value, Free):
            return value.log, value.prior
        return np.asarray(value, float).tobytes() if is_number(value) or isinstance(value, int) else repr(value)

    return type(part), *((key, *map(value_of, jax.tree.leaves(value))) for key, value in sorted(part.params.items()))
