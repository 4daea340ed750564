"""What a result keeps of the user's model, from which it can be described and bound again."""

from typing import Any, NamedTuple

import jax

from jaxev._model.functions import is_users
from jaxev._model.likelihood import Likelihood
from jaxev._model.term import Model, Term


class Recipe(NamedTuple):
    parts: tuple
    """The terms and then the noise: ready-made ones as they were given, and the user's own once they have met x."""
    starts: dict[str, Any]
    """Those that are pytrees, and so set the structure of their parameter."""
    seen: dict[str, Any] | None
    """The arguments of `meet`, if a class of the user's takes something from x."""

    @classmethod
    def of(cls, model: Model, met: tuple, starts: dict[str, Any], seen: dict[str, Any]) -> "Recipe":
        given: tuple = (*model.terms, model.noise)
        parts = tuple(after if is_users(before) else before for before, after in zip(given, met, strict=True))
        learns = any(is_users(part) and type(part).meet not in (Term.meet, Likelihood.meet) for part in given)
        pytrees = {name: start for name, start in starts.items() if not jax.tree_util.all_leaves([start])}
        return cls(parts, pytrees, seen if learns else None)
