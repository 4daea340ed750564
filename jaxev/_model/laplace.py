"""Likelihoods that are not Gaussian, by Laplace's approximation: a Gaussian problem matches them at the mode of θ."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxev._linalg.small import epsilon
from jaxev._linalg.vectors import Blocks, combine
from jaxev._model.likelihood import Design, Likelihood, Observations
from jaxev._model.part import Ref, Values
from jaxev._model.whitening import Independent, Whitening
from jaxev.kernels.marginal import Priors, solve

_STEPS = 100
"""Of Newton's method. If θ still moves after them, it has no mode."""

_TOLERANCE_POWER = 0.4
"""Newton's method stops at a step of this power of the rounding error, since the next step squares it."""

_SIMULATED_POINTS = 2**17
"""The information in a likelihood's own parameters is averaged over about this many simulated points."""

LEAST_MEAN = 1e-12
"""A mean count under the identity link is kept above this."""

_NEGLIGIBLE_COUNT = 1e-3

_FASTEST_FALL = 5
"""A step divides a mean count by at most this."""

_ROUNDINGS = 16
"""A count may be this many roundings from a whole number, as after a gain has been divided out."""


class NonGaussian(Likelihood):
    """Points that are independent given the predictor η = Φθ, with any smooth distribution.

    A subclass defines `log_likelihood`, `mean`, `variance` and `initial`; and `draw`, for `simulate` and `study`.
    Each works point by point on arrays. In them, `self.params[keyword]` is the current value of each parameter, fixed
    or free. If the class sets `takes_yerr`, `self.yerr` holds the error bars, or None.
    """

    gaussian = False
    link = ""
    """Its name. "identity" says that η is in the units of y, and any other that η is like a logarithm."""
    takes_yerr: ClassVar[bool] = False
    yerr: Array | None = None

    @abstractmethod
    def log_likelihood(self, predictor: Array, y: Array) -> Array:
        """log p(y | η), with all its constants."""

    @abstractmethod
    def mean(self, predictor: Array) -> Array:
        """The mean of y, which is the inverse of the link."""

    @abstractmethod
    def variance(self, predictor: Array) -> Array:
        """The variance of y."""

    @abstractmethod
    def initial(self, y: Array) -> Array:
        """A finite predictor close to the data."""

    def draw(self, key: Array, predictor: Array) -> Array:
        """A random y."""
        raise NotImplementedError(f"to be simulated, {type(self).__name__} must define draw(key, predictor)")

    def information(self, predictor: Array) -> Array:
        """The Fisher information in η. The default, mean′²/variance, is exact for an exponential family."""
        slope, variance = _slope(self.mean, predictor), self.variance(predictor)
        return slope * (slope / jnp.where(variance > 0, variance, 1))

    def derivatives(self, predictor: Array, y: Array) -> tuple[Array, Array]:
        """The first derivative of each log likelihood in η, and the positive weight by which Newton's step divides it.

        That weight is minus the second derivative, or the Fisher information where the likelihood is not concave.
        """

        def score(predictor: Array) -> Array:
            return _slope(lambda predictor: self.log_likelihood(predictor, y), predictor)

        first, second = jax.jvp(score, (predictor,), (jnp.ones_like(predictor),))
        return first, jnp.where(second < 0, -second, self.information(predictor))

    def unit(self, predictor: Array) -> Array | float:
        """The change in η over which a quadratic is a fair guide."""
        return self.information(predictor) ** -0.5 if self.link == "identity" else 1.0

    def towards(self, predictor: Array, target: Array, y: Array) -> Array:
        """As far towards Newton's target as the step is trusted: a link is taken to be like the logarithm."""
        if self.link == "identity":
            return target
        return jnp.clip(target, predictor - 2 - jnp.abs(predictor), jnp.maximum(predictor, 0) + 2)

    def given(self, values: Values, yerr: Array | None) -> Self:
        """The distribution at these values of its free parameters."""

        def current(keyword: str, value: Any) -> Any:
            if not isinstance(value, Ref):
                return value
            return jnp.sqrt(values[value.name]) if keyword in self.scales else values[value.name]

        return self.replace(params={keyword: current(keyword, v) for keyword, v in self.params.items()}, yerr=yerr)

    def _encode(self, x: Any) -> None:
        return None

    def linearise(self, values: Values, data: Observations, design: Design, order: int) -> "Working":
        return at_mode(self.given(values, data.yerr), _without_gaps(data), data.present, *design(), order)

    def near_data(self, values: Values, data: Observations) -> "Working":
        """The Gaussian problem about the `initial` predictor, which needs no columns."""
        distribution, y = self.given(values, data.yerr), _without_gaps(data)
        return Working(distribution, distribution.initial(y), y, data.present)

    def moments(self, values: Values, predictor: Array, x: Any, yerr: Array | None) -> tuple[Array, Array]:
        distribution = self.given(values, yerr)
        return distribution.mean(predictor), jnp.broadcast_to(distribution.variance(predictor), predictor.shape)

    def simulate(self, key: Array, values: Values, predictor: Array, data: Observations) -> Array:
        return jnp.asarray(self.given(values, data.yerr).draw(key, predictor), predictor.dtype)

    def fisher_whitening(self, values: Values, predictor: Array, data: Observations) -> tuple[Whitening, Any]:
        return Independent(self.given(values, data.yerr).information(predictor) ** -0.5, data.present), 1.0

    def expected_cost(self, truth: Values, predictor: Array, data: Observations) -> Callable[[Values], Array]:
        keys = jax.random.split(jax.random.key(0), max(_SIMULATED_POINTS // len(predictor), 1))
        draws = jax.vmap(lambda key: self.simulate(key, truth, predictor, data))(keys)

        def cost(values: Values) -> Array:
            logs = jax.vmap(self.given(values, data.yerr).log_likelihood, (None, 0))(predictor, draws)
            return -jnp.sum(jnp.where(data.present, jnp.mean(logs, axis=0), 0))

        return cost

    def outputs(self, values: Values, data: Observations) -> Any:
        at, y = self.given(values, data.yerr), data.y
        of_both = [method(y, y) for method in (at.log_likelihood, at.derivatives)]
        of_one = [method(y) for method in (self.allows, at.mean, at.variance, at.information, at.initial, at.unit)]
        return of_both, of_one, at.towards(y, y, y)


class Counts(NonGaussian):
    """A `NonGaussian` likelihood of whole numbers that are not negative."""

    discrete = True

    def allows(self, y: Array) -> Array:
        return (y >= 0) & (jnp.abs(y - jnp.round(y)) <= _ROUNDINGS * jnp.finfo(y.dtype).eps * y)

    def unit(self, predictor: Array) -> Array | float:
        return predictor + _NEGLIGIBLE_COUNT if self.link == "identity" else super().unit(predictor)

    def towards(self, predictor: Array, target: Array, y: Array) -> Array:
        if self.link != "identity":
            return super().towards(predictor, target, y)
        # Only an empty bin has a likelihood that stays finite as its mean falls to zero.
        trusted = jnp.where((y == 0) & (target > 0), target, jnp.maximum(target, predictor / _FASTEST_FALL))
        return jnp.maximum(trusted, LEAST_MEAN)

    @property
    def variance_can_vanish(self) -> bool:
        return self.link == "identity"

    @property
    def no_mode_advice(self) -> str:
        return (
            "θ has no finite estimate, as when a column covers only counts of zero (separation). Give the coefficients "
            "a proper prior, such as priors.Gaussian(2.5), or remove that column."
        )


def _without_gaps(data: Observations) -> Array:
    """y with a value that is present at each missing point, since an impossible one would spoil derivatives."""
    return jnp.where(data.present, data.y, lax.stop_gradient(data.y[jnp.argmax(data.present)]))


def _slope(fn: Callable[[Array], Array], predictor: Array) -> Array:
    """The derivative of a function that works point by point."""
    return jax.jvp(fn, (predictor,), (jnp.ones_like(predictor),))[1]


class Working(Independent):
    """The working problem of iteratively reweighted least squares about the predictor η.

    With the score s = ∂ log p/∂η and the weight w, the response is η + s/w and its variance is 1/w. `log_det` also
    holds what the true log likelihood at η has beyond the Gaussian one, so that the two costs agree there.
    """

    def __init__(self, distribution: NonGaussian, predictor: Array, y: Array, present: Array, *, newton: bool = False):
        """The weights are Fisher's or, with `newton`, the observed ones."""
        score, curvature = distribution.derivatives(predictor, y)
        weights = curvature if newton else distribution.information(predictor)
        weights = jnp.maximum(weights, float(jnp.finfo(y.dtype).tiny) ** 0.5)
        super().__init__(lax.rsqrt(weights), present)
        self.distribution, self.predictor = distribution, predictor
        self.working_response = predictor + score / weights
        gaussian = -(score**2) / (2 * weights) - jnp.log(2 * jnp.pi) / 2
        self.log_det = jnp.sum(jnp.where(present, gaussian - distribution.log_likelihood(predictor, y), 0))

    def response(self, y: Array) -> Array:
        return self.working_response

    def excess(self, predictor: Array, y: Array) -> Array:
        """The true log likelihood at any predictor, less the Gaussian one that stands for it."""
        points = jnp.sum(self.present, dtype=y.dtype)
        misfit = jnp.sum(self.whiten(self.working_response - predictor) ** 2) + points * jnp.log(2 * jnp.pi)
        true = jnp.sum(jnp.where(self.present, self.distribution.log_likelihood(predictor, y), 0))
        return jnp.nan_to_num(true, nan=-jnp.inf, neginf=-jnp.inf) + misfit / 2 + self.log_det


def at_mode(
    distribution: NonGaussian, y: Array, present: Array, columns: Blocks, priors: Priors, order: int
) -> Working:
    """Newton's method in θ. The result has exact derivatives up to `order`."""

    def target(predictor: Array, distribution: NonGaussian, y: Array, columns: Blocks, priors: Priors) -> Array:
        working = Working(distribution, predictor, y, present, newton=True)
        whitened = [working.whiten(block) for block in columns]
        theta = solve(whitened, working.whiten(working.response(y)), priors).mean
        return jnp.where(present, combine(theta, columns), 1)

    frozen = lax.stop_gradient((distribution, y, columns, priors))
    frozen_distribution, frozen_y = frozen[:2]
    tolerance = epsilon(y) ** _TOLERANCE_POWER

    def step(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        count, predictor, _ = state
        aim = target(predictor, *frozen)
        change = jnp.max(jnp.abs(aim - predictor) / frozen_distribution.unit(predictor))
        return count + 1, frozen_distribution.towards(predictor, aim, frozen_y), change

    def unfinished(state: tuple[Array, Array, Array]) -> Array:
        count, _, change = state
        return (count < _STEPS) & (change > tolerance)

    start = jnp.where(present, frozen_distribution.initial(frozen_y), 1)
    _, predictor, change = lax.while_loop(unfinished, step, (jnp.array(0), start, jnp.array(jnp.inf, y.dtype)))
    # At the mode a Newton step goes nowhere, but each doubles the order to which derivatives are right.
    for _ in range(order):
        predictor = distribution.towards(predictor, target(predictor, distribution, y, columns, priors), y)
    return Working(distribution, predictor, y, present).replace(has_mode=change <= tolerance)
