"""Bring a model and its x together: fix the sizes, and refuse what is wrong."""

from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import jax
import numpy as np

from jaxev._model.arrays import row_count
from jaxev._model.block import Block
from jaxev._model.bound import BoundModel
from jaxev._model.criterion import Criterion, Integrated
from jaxev._model.free import as_start
from jaxev._model.functions import is_users, trace_methods, trace_noise, trace_term
from jaxev._model.likelihood import Likelihood
from jaxev._model.names import Names
from jaxev._model.part import Ref
from jaxev._model.prior import Prior
from jaxev._model.reader import Inputs, Reader, count_rows
from jaxev._model.recipe import Recipe
from jaxev._model.tables import as_table, column_names, is_pandas, is_table, units_of, without_rows
from jaxev._model.term import Model, Term


class Binding(NamedTuple):
    model: BoundModel
    reader: Reader
    inputs: Inputs
    rows: int
    starts: dict[str, Any]
    """The starts that were given, with any batch axes."""
    recipe: Recipe | None = None
    """None once a result has been stored and opened, since its description then serves."""


class Purpose(NamedTuple):
    """What a call will do with the model."""

    criterion: Criterion = Integrated()
    concentrate: bool = True
    """Whether σ leaves the layout if it has a closed form."""
    order: int = 2
    """Up to which order the cost must have exact derivatives."""
    dtype: Any = np.dtype(float)
    weighted: bool = False
    """Whether there are error bars."""

    @property
    def integrating(self) -> bool:
        """Whether the free parameters are integrated. Those with bounds are then searched whatever their starts."""
        return self.criterion.integrating


def bind(
    model: Model,
    x: Any,
    rows: int | None,
    purpose: Purpose,
    *,
    batch: tuple[int, ...] = (),
    used: np.ndarray | None = None,
    init: dict[str, Any] | None = None,
) -> Binding:
    """`batch` is the batch shape of x. `used` marks the rows of x that have a y, if some have none."""
    if not isinstance(model, Model):
        raise TypeError(f"model must be a Model, such as Model(Term(...)), not {type(model).__name__}")
    x = as_table(x)
    terms, noise, reader, inputs = meet(model, x, batch, used)
    rows = count_rows(inputs, x, len(batch)) if rows is None else rows
    one = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[len(batch) :], purpose.dtype), inputs)
    if init or purpose.integrating or terms != model.terms or noise is not model.noise or _has_users_code(model):
        bound, starts = settle(terms, noise, one, rows, purpose, init or {})
    else:
        shapes, structure = jax.tree.flatten(one)
        known, key = _SETTLED.setdefault(model, {}), (tuple(shapes), structure, rows, purpose)
        bound, starts = known.get(key) or known.setdefault(key, settle(terms, noise, one, rows, purpose, {}))
    recipe = Recipe.of(model, (*terms, noise), starts, {"x": x, "batch": batch, "used": used})
    return Binding(bound, reader, inputs, rows, starts, recipe)


_SETTLED: WeakKeyDictionary = WeakKeyDictionary()
"""For a model that takes nothing from x or from the call, binding costs as much as a small fit, and is done once."""


def _has_users_code(model: Model) -> bool:
    parts = [model.noise, *(term.prior for term in model.terms)]
    return any(part.has_function or is_users(part) for part in parts) or not all(t.ready_made for t in model.terms)


def meet(
    model: Model, x: Any, batch: tuple[int, ...], used: np.ndarray | None
) -> tuple[tuple[Term, ...], Likelihood, Reader, Inputs]:
    """A row without a y counts as deleted, except to a function that may need every row, such as a convolution."""
    in_use = x if used is None else without_rows(x, used)
    # A user's own `meet` may call the methods of a pandas object, which masks would take from it.
    deleted = x.loc[used] if used is not None and used.ndim == 1 and is_pandas(x) and len(x) == len(used) else in_use
    met = [term.meet(deleted if is_users(term) else in_use) for term in model.terms]
    noise, read_noise = model.noise.meet(x if model.noise.on is None or is_users(model.noise) else in_use)
    columns = column_names(x) if is_table(x) else None
    reader = Reader.of(met, read_noise, columns, units_of(x))
    of_terms = tuple(read(in_use if term.pointwise and not is_users(term) else x) for term, read in met)
    of_noise = read_noise(in_use if (noise.pointwise or noise.correlated) and not is_users(noise) else x)
    single = [t.on for t in model.terms if t.group is None and (t.univariate or isinstance(t.on, str | int))]
    noise.check_rows(in_use, single, batch)
    return tuple(term for term, _ in met), noise, reader, reader.checked(Inputs(of_terms, of_noise), batch)


def settle(
    terms: tuple[Term, ...], noise: Likelihood, one: Inputs, rows: int, purpose: Purpose, init: dict
) -> tuple[BoundModel, dict]:
    """The bound model and the starts, from the shapes of one data set's inputs."""
    starts = {name: as_start(value, f"init[{name!r}]") for name, value in init.items()}
    names = Names(starts, purpose.integrating, ignore_needless_starts=purpose.integrating)
    blocks = tuple(_block(term, index, one.terms[index], rows, names, purpose) for index, term in enumerate(terms))
    noise = names.refer(noise, "", ())
    if "theta" in names.found:
        raise ValueError('"theta" names the coefficients: give the parameter another keyword')
    if unknown := names.starts.keys() - names.found.keys():
        raise ValueError(f"init names {sorted(unknown)}, but the free parameters are {list(names.found)}")
    if one.noise is not None and row_count(one.noise) != rows:
        raise ValueError(f"the noise's x has {row_count(one.noise)} points, but y has {rows}")
    noise = trace_noise(noise, names.shapes(), one.noise, rows, purpose.dtype)

    priors = [block.prior for block in blocks if block.size]
    methods = trace_methods(priors, noise, names.shapes(), one.noise, rows, purpose.weighted, purpose.dtype)
    level_bounds = names.remove("sigma") if _level_is_closed(priors, noise, names, purpose) else None
    layout, *bounds = names.layout(purpose.dtype)
    order = 0 if purpose.integrating else purpose.order
    bound = BoundModel(blocks, noise, layout, bounds, level_bounds).replace(
        criterion=purpose.criterion, order=order, methods=methods
    )
    return bound.replace(low=bound.from_stated(bound.low), high=bound.from_stated(bound.high)), names.starts


def _level_is_closed(priors: list[Prior], noise: Likelihood, names: Names, purpose: Purpose) -> bool:
    """Whether σ's optimum, or its integral, is taken in closed form."""
    g = [prior.params["g"] for prior in priors if prior.is_zellner]
    if len({None if value is None else float(value) for value in g if not isinstance(value, jax.core.Tracer)}) > 1:
        raise ValueError("the g-prior is joint over all terms that have it, so they must have the same g")
    if noise.levelled and "sigma" not in noise.scales:
        raise TypeError('a noise model that is `levelled` must call its level "sigma", and list that in `scales`')
    free_level = noise.levelled and isinstance(noise.params["sigma"], Ref)
    if not (purpose.concentrate and free_level and all(prior.relative for prior in priors)):
        return False
    if not purpose.integrating:
        return all(value is not None for value in g)
    sigma = names.found["sigma"][1]
    return bool(sigma.prior is None and sigma.low <= 0 and sigma.high == np.inf)


def _block(term: Term, index: int, x: Any, rows: int, names: Names, purpose: Purpose) -> Block:
    prefix = f"{term.name}." if term.name else ""
    referred = names.refer(term, prefix, (index,))
    block = trace_term(referred, names.shapes(), x, rows, purpose.dtype)
    if not block.size:
        return block.replace(prior=term.prior.meet(0, term.group, term.label).replace(params={}))
    prior = names.refer(term.prior.meet(block.size, term.group, term.label), prefix, (index,))
    scalars = not any(np.shape(value) for value in referred.resolve(names.shapes()).values())
    translation = term.translation if scalars and _ignores_origin(term, purpose.criterion) else None
    return block.replace(prior=prior.traced(names.shapes(), purpose.dtype), translation=translation)


def _ignores_origin(term: Term, criterion: Criterion) -> bool:
    """Whether the term is the same model from any origin of x, which its prior and the criterion decide."""
    if term.translation is None or not term.prior.is_invariant(term.translation):
        return False
    return not (term.prior.is_uniform and term.translation.scales and criterion.has_poles)
