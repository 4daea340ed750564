"""The marker of a parameter to tune."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxev._model.arrays import numeric, numeric_tree
from jaxev._model.frozen import Frozen, read_only


class Free(Frozen):
    """A parameter to tune. Any other value given to a term, a prior or a noise model is fixed.

    Args:
        low, high: The bounds, which are also the range of the global search. In a term with
            `count`, arrays give each component its own.
        init: A start: a number, an array or a pytree. The parameter is then tuned locally.
            In a term with `count`, its first axis runs over the components.
        log: Tune and search the logarithm.
        tied: One value for all of a term's components.
        prior: A normalised log density in the parameter, which `fit` ignores.

    Examples:
        >>> Free(0.1, 100, log=True)
        Free(0.1, 100.0, log=True)
    """

    def __init__(
        self,
        low: Any = -np.inf,
        high: Any = np.inf,
        *,
        init: Any = None,
        log: bool = False,
        tied: bool = False,
        prior: Callable[[jax.Array], jax.Array] | None = None,
    ):
        low, high = numeric(low, "Free's low"), numeric(high, "Free's high")
        if not np.all(np.asarray(low) < np.asarray(high)):
            raise ValueError(f"Free's bounds must have low < high, but low={low} and high={high}")
        if log and (np.any((low < 0) & np.isfinite(low)) or np.any(high <= 0)):
            raise ValueError(f"Free(log=True) needs positive bounds, but low={low} and high={high}")
        self.low = read_only(np.array(np.maximum(low, 0.0) if log else low))
        self.high = read_only(np.array(high))
        self.log, self.tied, self.prior = log, tied, prior
        self.init = None if init is None else as_start(init, "Free's init")
        for leaf in jax.tree.leaves(self.init):
            self.check(leaf, "Free's init")

    def check(self, start: Any, name: str) -> None:
        """Refuse a start outside the bounds."""
        if isinstance(start, jax.core.Tracer):
            return
        start = np.asarray(start)
        try:
            outside = (start < self.low) | (start > self.high) | (self.log & (start <= 0))
        except ValueError as error:
            raise ValueError(f"{name} has shape {start.shape}, which does not match its bounds") from error
        if outside.any():
            value = np.broadcast_to(start, outside.shape)[outside][0]
            raise ValueError(f"{name} is {value}, outside the bounds {self.low} to {self.high}")

    def __repr__(self) -> str:
        options = {"init": "..." if self.init is not None else False, "log": self.log, "tied": self.tied}
        shown = "".join(f", {name}={value}" for name, value in options.items() if value)
        return f"Free({self.low.tolist()}, {self.high.tolist()}{shown})"


def as_start(init: Any, name: str) -> Any:
    """A list of numbers is an array; a list of anything else, such as a network's layers, is a pytree."""
    if isinstance(init, list | tuple) and not all(np.isscalar(leaf) for leaf in jax.tree.leaves(init)):
        return jax.tree.map(lambda leaf: numeric(leaf, name), init)
    if isinstance(init, dict):
        kind = type(init) if hasattr(init, "tree_unflatten") else dict  # Its own class may not sort the keys.
        return kind({key: as_start(value, f"{name}[{key!r}]") for key, value in init.items()})
    return numeric_tree(init, name)
