"""What the engine asks of a likelihood. `Noise` answers for Gaussian ones, and `NonGaussian` for the others."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from jax import Array

from jaxev._linalg.vectors import Blocks
from jaxev._model.arrays import Encoder, chosen, numeric_tree
from jaxev._model.part import Part, Values
from jaxev._model.tables import Selector
from jaxev._model.whitening import Whitening
from jaxev.kernels.marginal import Priors


class Observations(NamedTuple):
    """One data set, as its likelihood sees it."""

    x: Any
    """What the encoder from `meet` returned."""
    y: Array
    """Zero at missing points."""
    yerr: Array | None
    present: Array


Design = Callable[[], tuple[Blocks, Priors]]
"""Gives the columns of Φ and the priors of θ. Only a likelihood that needs them pays for them."""


class Likelihood(Part):
    """The distribution of y given the predictor η = Φθ.

    The engine solves only weighted least squares. A likelihood joins it by giving, in `linearise`, the Gaussian
    problem that stands for it.
    """

    on: Selector = None

    gaussian: ClassVar[bool]
    """Whether that problem is exact. It then depends on neither θ nor the columns."""
    discrete: ClassVar[bool] = False
    """Whether y has a probability, not a density."""
    link: str = "identity"
    """The name of the function that takes the mean of y to η."""
    takes_yerr: ClassVar[bool] = True
    levelled: ClassVar[bool] = False
    """Whether σ² multiplies the whole covariance. The other methods then leave that factor out."""
    correlated: ClassVar[bool] = False
    pointwise: ClassVar[bool] = False
    """Whether any part of the rows can be whitened without the others."""
    dense_matrices: ClassVar[int] = 0
    """How many N × N matrices a gradient holds at once."""

    @abstractmethod
    def linearise(self, values: Values, data: Observations, design: Design, order: int) -> Whitening:
        """The weights and the response of the Gaussian problem, with derivatives that are exact up to `order`."""

    @abstractmethod
    def moments(self, values: Values, predictor: Array, x: Any, yerr: Array | None) -> tuple[Array, Array]:
        """The mean of y at each point, and the variance of the part that is independent from point to point."""

    @abstractmethod
    def simulate(self, key: Array, values: Values, predictor: Array, data: Observations) -> Array:
        """One draw of y at the points of `data`."""

    @abstractmethod
    def fisher_whitening(self, values: Values, predictor: Array, data: Observations) -> tuple[Whitening, Any]:
        """W and σ² such that WᵀW/σ² is the Fisher information in the predictor."""

    @abstractmethod
    def expected_cost(self, truth: Values, predictor: Array, data: Observations) -> Callable[[Values], Array]:
        """The mean of −log p(y) over draws at the truth, up to a constant, as a function of its own parameters."""

    @abstractmethod
    def outputs(self, values: Values, data: Observations) -> Any:
        """The result of each method that a subclass may override. Its trace keeps compiled code apart."""

    # When it meets the data.

    def meet(self, x: Any) -> tuple["Likelihood", Encoder]:
        """The likelihood with whatever it takes from the fitted x fixed, and how it reads any x."""
        return self, self._encode

    def _encode(self, x: Any) -> Any:
        return numeric_tree(chosen(x, self.on), "the noise's x")

    def check_rows(self, x: Any, columns: Sequence[Selector], batch: tuple[int, ...]) -> None:
        """Refuse rows that it cannot use. `columns` are the single columns of x that the terms read."""

    def traced(self, shapes: Values, x: Any, dtype: Any) -> "Likelihood":
        """The likelihood with any function of the user's replaced by its trace. `shapes` are the free values'."""
        return self

    def allows(self, y: Array) -> Array | bool:
        """Which values of y are possible."""
        return True

    # Its own free parameters.

    def shape(self, keyword: str) -> tuple[int, ...] | None:
        """The shape of a free parameter, where the likelihood decides it."""
        return () if keyword in self.scales else None

    def level(self, values: Values) -> Any:
        """The factor σ² of the whole covariance."""
        return self.resolve(values)["sigma"] if self.levelled else 1.0

    def lower_limits(self, x: Any, present: Array) -> dict[str, Array]:
        """For free parameters whose range one data set narrows: the least value, by name."""
        return {}

    def seed(self, spread: Array, yerr: Array | None, present: Array) -> tuple[Any, Any, Any]:
        """For a free variance: a start, the size below which it is as good as zero, and the least it may be.

        `spread` is the variance of a pilot fit's residuals, over yerr² if there are error bars.
        """
        return spread, 1e-10 * spread, 1e-16 * spread

    def scale_width(self, spread: Array, mean_yerr: Array | float) -> Array | float:
        """The width of the default prior of a scale without bounds, from the spread of y; zero for the prior 1/σ."""
        return 0 if self.levelled else spread

    # What follows for the cost and the error bars.

    @property
    def is_white(self) -> bool:
        """Whether the covariance is σ² yerr² and nothing else."""
        return False

    @property
    def has_process(self) -> bool:
        """Whether its correlated part is a process that belongs to the fitted curve, with white noise beside it."""
        return self.correlated and not self.levelled

    @property
    def variance_can_vanish(self) -> bool:
        """Whether a fitted mean of zero has a variance of zero, and so would claim an error of zero."""
        return False

    @property
    def level_is_reciprocal(self) -> bool:
        """Whether 1/σ², not σ², is close to linear in its other free parameters."""
        return False

    # Words for messages.

    @property
    def requirement(self) -> str:
        """What `allows` asks of y."""
        return f"it is not a possible value under {type(self).__name__}"

    @property
    def no_mode_advice(self) -> str:
        """Why θ may have no finite estimate, and what to do."""
        return "θ has no finite estimate. Give the coefficients a proper prior, such as priors.Gaussian(2.5)."

    def bound_advice(self, keyword: str, bound: float) -> str | None:
        """What to do about one of its parameters that ended on this bound, if the usual advice does not fit."""
        return None

    def notes(self, params: Mapping[str, Any]) -> list[str]:
        """Remarks for a printout, given the tuned parameters of a batch."""
        return []
