"""The paper's rule for comparing models (§3.2, §4.1): whatever is improper must be common to all of them."""

import functools
import operator
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxev._api.evidence import Integration, improper_parameters
from jaxev._batch.stages import for_each
from jaxev._io.data import Arrays
from jaxev._model.block import Block
from jaxev._model.bound import BoundModel
from jaxev._model.part import Ref, is_number
from jaxev._model.problem import Problem
from jaxev._model.program import contents
from jaxev._model.term import Model, Term
from jaxev._model.tracing import Traced
from jaxev._runtime.precision import concretely
from jaxev.kernels.marginal import times


class IncomparableError(ValueError):
    """The models' integrals hold different arbitrary constants, so their ratio means nothing."""


def make_comparable(models: dict[Any, Model], integrations: dict[Any, Integration]) -> None:
    """Refuse models whose improper priors differ, and mark the flat terms whose units must not count."""
    first, *others = models
    for other in others:
        pair = {name: integrations[name] for name in (first, other)}
        _require_same_likelihood(pair)
        _require_same_flat_terms({name: models[name] for name in pair}, pair)
        _require_same_improper_parameters(pair)

    flat = {name: _flat_terms(models[name], one.model, _identity) for name, one in integrations.items()}
    common = functools.reduce(operator.and_, (Counter(terms.values()) for terms in flat.values()))
    for name, integration in integrations.items():
        own = _unmatched(flat[name], common)
        blocks = tuple(b.replace(unitless=True) if i in own else b for i, b in enumerate(integration.model.blocks))
        integration.data = integration.data.with_model(integration.model.replace(blocks=blocks))


def _require_same_likelihood(pair: dict[Any, Integration]) -> None:
    noises = [integration.model.noise for integration in pair.values()]
    links = {noise.link or type(noise) for noise in noises}
    if noises[0].discrete != noises[1].discrete:
        raise IncomparableError(f"of the models {list(pair)}, one gives y a probability and the other a density")
    if len(links) > 1 and any(integration.model.flat for integration in pair.values()):
        raise IncomparableError(
            f"the models {list(pair)} have different links, so their flat coefficients mean different things. "
            "Give every term a proper prior"
        )


def _require_same_improper_parameters(pair: dict[Any, Integration]) -> None:
    def described(integration: Integration) -> set[tuple]:
        shapes = {p.name: (p.size, p.log or p.name == "sigma") for p in integration.model.layout.parameters}
        return {(name, *shapes.get(name, (1, True))) for name in improper_parameters(integration.model)}

    for owner, other in (tuple(pair), tuple(pair)[::-1]):
        for name, *_ in described(pair[owner]) - described(pair[other]):
            fix = "Free(low, high, log=True)" if name == "sigma" else "Free(low, high), or a prior"
            raise IncomparableError(
                f"the parameter {name!r} of the model {owner!r} has no bounds, so its prior is improper, and the "
                f"model {other!r} does not share it. Give it bounds, as in {fix}"
            )


def _family(term: Term, block: Block) -> Hashable:
    """What two flat terms must agree in. Numbers may differ: that is a choice within one family (Type 2)."""
    leaves = jax.tree.leaves(dict(block.params))
    structure = tuple(
        repr(v) for v in leaves if not isinstance(v, Ref | int | float | np.number | np.ndarray | jax.Array)
    )
    # Closures that one line of code made are one family too.
    code = getattr(term.fn, "__code__", term.fn)
    return code, repr(term.on), repr(getattr(term, "slopes", None)), structure, block.size, block.prior.flat


def _identity(term: Term, block: Block) -> Hashable:
    """The family, and every number that sets the flat columns or their units."""
    numbers = jax.tree.leaves((dict(block.params), block.fn.contents if isinstance(block.fn, Traced) else None))
    described = (contents(np.asarray(value)) if is_number(value) else value for value in numbers)
    prior = vars(block.prior).get("root", np.zeros(0))
    return _family(term, block), term.origin, contents(np.asarray(prior)), *described


def _flat_terms(model: Model, bound: BoundModel, describe: Callable[[Term, Block], Hashable]) -> dict[int, Hashable]:
    pairs = enumerate(zip(model.terms, bound.blocks, strict=True))
    return {index: describe(term, block) for index, (term, block) in pairs if block.size and block.prior.flat}


def _unmatched(terms: dict[int, Hashable], others: Counter) -> list[int]:
    """The terms that are left when each has been paired with one of the others, if it can be."""
    available, left = others.copy(), []
    for index, description in terms.items():
        available[description] -= 1
        if available[description] < 0:
            left.append(index)
    return left


def _require_same_flat_terms(models: dict[Any, Model], pair: dict[Any, Integration]) -> None:
    families = {name: _flat_terms(models[name], one.model, _family) for name, one in pair.items()}
    unmatched = {
        name: _unmatched(families[name], Counter(families[other].values()))
        for name, other in (tuple(pair), tuple(pair)[::-1])
    }
    if not any(unmatched.values()) or _same_columns(pair, unmatched):
        return
    owner = max(pair, key=lambda name: sum(pair[name].model.blocks[i].prior.flat for i in unmatched[name]))
    other = next(name for name in pair if name != owner)
    labels = " and ".join(models[owner].terms[index].label for index in unmatched[owner])
    raise IncomparableError(
        f"the term {labels} of the model {owner!r} has an improper (flat) prior that the model {other!r} does not "
        "share, so the comparison would depend on the units of its columns. Give the terms that differ a proper "
        "prior, such as prior=jaxev.priors.GPrior(), and keep flat only what all models have"
    )


def _same_columns(pair: dict[Any, Integration], terms: dict[Any, list[int]]) -> bool:
    """Whether differently written flat terms span the same space with the same volume."""
    blocks = [[one.model.blocks[i] for i in terms[name]] for name, one in pair.items()]
    if len({sum(b.prior.flat for b in own) for own in blocks}) > 1 or any(b.moves for own in blocks for b in own):
        return False
    with concretely():
        data = {name: one.data[np.arange(1)] for name, one in pair.items()}
        first, second = (for_each(_flat_columns, data[name], None, tuple(terms[name]))[0] for name in pair)
    scale = np.linalg.norm(first, axis=0)
    change = np.linalg.lstsq(first / scale, second)[0] / scale[:, None]
    spans = np.all(np.linalg.norm(first @ change - second, axis=0) <= 1e-9 * np.linalg.norm(second, axis=0))
    moved = [
        replace(one.origins, shifts={i: s for i, s in one.origins.shifts.items() if i in terms[name]}).log_det(
            one.binding.model, np.ones((1, one.binding.model.layout.size))
        )
        for name, one in data.items()
    ]
    return bool(spans and np.all(abs(np.linalg.slogdet(change)[1] + moved[0] - moved[1]) < 1e-7))


def _flat_columns(problem: Problem, arrays: Arrays, _: None, terms: tuple[int, ...]) -> jax.Array:
    values, parts = problem.model.values(arrays.start + 1), []
    for index in terms:
        block = problem.model.blocks[index]
        prior = block.prior.block(values, problem.y.dtype)
        columns = jnp.concatenate(block.columns(values, problem.inputs.terms[index], problem.y))
        parts.append(times([prior.root], columns.T)[:, np.array(prior.flat)])
    return jnp.where(problem.present[:, None], jnp.concatenate(parts, axis=1), 0)
