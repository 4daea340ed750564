"""Terms and models, as users describe them."""

import operator
from collections.abc import Callable
from typing import Any

from jaxev._model.arrays import Encoder, chosen, numeric_tree
from jaxev._model.likelihood import Likelihood
from jaxev._model.noise import White
from jaxev._model.origins import Translation
from jaxev._model.part import Part
from jaxev._model.prior import Flat, Prior
from jaxev._model.tables import Selector

MOST_COMPONENTS = 1000


class Term(Part):
    """A block of columns of Φ: `fn(x, **params)`, of shape (N,) or (N, m), written with `jax.numpy`.

    Args:
        fn: One component. It sees every row, so it may convolve; missing points are masked afterwards.
        on: The term's part of x: a key, a column index, or a list of them.
        count: The number of exchangeable components, each with its own value of each free
            parameter that is not `tied`. They are reported sorted by their first free parameter.
        prior: The prior of the term's coefficients; flat by default.
        name: With a name, parameters are known as "name.keyword".
        pointwise: A promise that each row of the result depends only on that row of x. A tall
            problem is then taken a block of rows at a time.
        **params: `Free` objects to tune, and fixed values.

    Examples:
        >>> bumps = Term(lambda x, center: jnp.exp(-jnp.abs(x - center)), count=2, center=Free(-10, 10))
    """

    group: int | None = None
    """How many consecutive columns belong to one group, in a term that has groups."""
    univariate = False
    """Whether its x must be one column."""
    ready_made = False
    """Whether `fn` is jaxev's own, which reads nothing but its arguments and need not be traced at each call."""
    origin = 0.0
    """The value of x to which its coefficients refer."""
    translation: Translation | None = None
    """How its columns follow the origin of x, if their span does not depend on it."""

    def __init__(
        self,
        fn: Callable[..., Any],
        *,
        on: Selector = None,
        count: int | None = None,
        prior: Prior | None = None,
        name: str | None = None,
        pointwise: bool = False,
        **params: Any,
    ):
        if not callable(fn):
            raise TypeError(f"fn must be a function of x, not {type(fn).__name__}")
        if count is not None and not 0 <= whole(count, "count") <= MOST_COMPONENTS:
            raise ValueError(
                f"count must not be negative, nor above {MOST_COMPONENTS}, but is {count:,}. For more, write one "
                "function that returns a column for each component, at fixed positions"
            )
        if not isinstance(prior, Prior | None):
            raise TypeError(f"prior must be an object from jaxev.priors, such as Gaussian(), not {prior!r}")
        self.fn, self.name, self.pointwise = fn, name, pointwise
        self.on = list(on) if isinstance(on, tuple) else on
        self.count = None if count is None else int(count)
        self.prior = prior or Flat()
        self.set_params(**params)
        # Pytrees sort their keys, and the first free keyword orders the components.
        self.keywords = tuple(params)

    @property
    def label(self) -> str:
        return repr(self.name or getattr(self.fn, "__name__", "term").lstrip("_"))

    def meet(self, x: Any) -> tuple["Term", Encoder]:
        """The term with whatever it takes from the fitted x fixed, and how it reads any x.

        Rows at which no data set has a y are masked in x.
        """
        return self, self._encode

    def _encode(self, x: Any) -> Any:
        return numeric_tree(chosen(x, self.on), "x" if self.on is None else f"x[{self.on!r}]")


class Model(Part):
    """y = Φ(x, α)θ + noise. θ holds the terms' coefficients in order, and is unconstrained.

    Examples:
        >>> model = Model(terms.constant(), terms.decays(count=2, lifetime=Free(0.1, 10, log=True)))
    """

    def __init__(self, *terms: Term, noise: Likelihood | None = None):
        for term in terms:
            if not isinstance(term, Term):
                raise TypeError(f"Model takes Term objects, one an argument, not {term!r}")
        if not isinstance(noise, Likelihood | None):
            raise TypeError(f"noise must be an object from jaxev.noise, such as White(), not {noise!r}")
        self.terms = terms
        self.noise = noise or White()


def whole(value: Any, name: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be a whole number, not {value!r}") from None
