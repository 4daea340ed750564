"""One data set under a bound model: the whitened linear problem at given parameter values."""

from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxev._linalg.tall import absorb, block_rows, fold_rows, is_tall, shorten, shorten_smoothly
from jaxev._linalg.vectors import Blocks
from jaxev._model.bound import BoundModel
from jaxev._model.laplace import NonGaussian, Working
from jaxev._model.likelihood import Observations
from jaxev._model.part import Values
from jaxev._model.reader import Inputs
from jaxev._model.whitening import Independent, Whitening
from jaxev.kernels.criteria import neg_log
from jaxev.kernels.marginal import Priors

T = TypeVar("T")

_THINNED = 2**16


class Flaw(IntEnum):
    """What is wrong at a point that is present."""

    NONE = 0
    Y_IMPOSSIBLE = 1
    YERR_NOT_POSITIVE = 2
    X_NOT_FINITE = 3
    Y_INFINITE = 4


class System(NamedTuple):
    columns: Blocks
    y: Array
    log_det: Array | float
    """Half the log determinant of the noise covariance, less its level."""
    has_mode: Array | bool = True
    """Whether θ has one, as it always does under Gaussian noise."""


class Reduced(NamedTuple):
    """What a fit needs of data whose whitened columns no parameter changes."""

    vectors: Any
    """Shorter vectors with the inner products of the columns and y."""
    log_det: Any
    points: Any
    flaw: Any


class Problem(NamedTuple):
    model: BoundModel
    inputs: Inputs
    y: Array
    yerr: Array | None
    present: Array
    points: Array
    flaw: Array
    """The worst `Flaw` of any point."""
    compressed: System | None = None
    """The system in M + 1 rows, when no parameter changes it."""

    @classmethod
    def of(
        cls,
        model: BoundModel,
        inputs: Any,
        y: Array,
        yerr: Array | None,
        *,
        complete: bool = False,
        finite_x: bool = False,
    ) -> "Problem":
        """`complete` promises that no point is missing, so that a `vmap` over y can share one factorisation.

        `finite_x` promises that x has no gaps, which saves compiling what fills them.
        """
        present = jnp.ones(y.shape, bool) if complete else ~jnp.isnan(y)
        inputs, known = (inputs, True) if finite_x else _without_gaps(model, inputs, len(y))
        flaws = jnp.zeros(y.shape, jnp.int8)
        flaws = jnp.where(model.noise.allows(y), flaws, Flaw.Y_IMPOSSIBLE.value)
        if yerr is not None:
            present &= yerr != jnp.inf
            flaws = jnp.where(yerr > 0, flaws, Flaw.YERR_NOT_POSITIVE.value)
            yerr = jnp.where(present, yerr, 1)
        flaws = jnp.where(known, flaws, Flaw.X_NOT_FINITE.value)
        flaws = jnp.where(jnp.isfinite(y), flaws, Flaw.Y_INFINITE.value)
        flaw, points = jnp.max(jnp.where(present, flaws, 0), initial=0), jnp.sum(present, dtype=y.dtype)
        return cls(model, inputs, jnp.where(present, y, 0), yerr, present, points, flaw)

    @classmethod
    def of_reduced(cls, model: BoundModel, reduced: Reduced) -> "Problem":
        short = shorten([reduced.vectors[:-1]], reduced.vectors[-1])
        system = System([short[:-1]], short[-1], reduced.log_det)
        return cls.without_points(model, reduced.points, reduced.flaw, system)

    @classmethod
    def without_points(cls, model: BoundModel, points: Array, flaw: Array, compressed: System | None) -> "Problem":
        y = jnp.zeros(0, points.dtype) if compressed is None else compressed.y
        return cls(model, Inputs((), None), y, None, jnp.ones(len(y), bool), points, flaw, compressed)

    @property
    def valid(self) -> Array:
        return (self.flaw == Flaw.NONE.value) & (self.points >= self.model.fewest_points)

    @property
    def dof(self) -> Array:
        return self.points - self.model.absorbed_dof

    @property
    def is_tall(self) -> bool:
        """Whether the rows are taken a block at a time."""
        return is_tall(len(self.y), self.model.size) and self.model.pointwise

    def _cut(self, take: Callable[[Array], Array]) -> "Problem":
        inputs, y, yerr, present = jax.tree.map(take, (self.inputs, self.y, self.yerr, self.present))
        return self._replace(inputs=inputs, y=y, yerr=yerr, present=present)

    def thinned(self) -> "Problem":
        """An even sample of the rows of a tall problem, for judging the shapes of columns."""
        return self._cut(lambda leaf: leaf[:: len(leaf) // _THINNED + 1]) if self.is_tall else self

    def fold(self, step: Callable[[T, "Problem"], T], state: T) -> T:
        """`step(state, part)` for each block of rows of a tall problem."""
        size = block_rows(self.model.size)

        def on_block(state: T, start: Array, fresh: Array) -> T:
            part = self._cut(lambda leaf: lax.dynamic_slice_in_dim(leaf, start, size))
            return step(state, part._replace(present=part.present & fresh))

        return fold_rows(on_block, state, len(self.y), size)

    def total(self, products: Callable[["Problem"], T]) -> T:
        """`products(problem)`, for anything that is a sum over the rows."""
        if not self.is_tall:
            return products(self)
        shapes = jax.eval_shape(lambda: products(self._cut(lambda leaf: leaf[: block_rows(self.model.size)])))
        zeros = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, self.y.dtype), shapes)
        return self.fold(lambda total, part: jax.tree.map(jnp.add, total, products(part)), zeros)

    def shortened(self, vectors: Callable[["Problem"], list[Array]]) -> list[Array]:
        """`vectors(problem)` or, if it is tall, short blocks with the same inner products. Not differentiable."""
        if not self.is_tall:
            return vectors(self)
        shapes = jax.eval_shape(lambda: vectors(self._cut(lambda leaf: leaf[: block_rows(self.model.size)])))
        ends = np.cumsum([shape.shape[0] for shape in shapes])
        blank = jnp.zeros((ends[-1],) * 2, self.y.dtype)
        return jnp.split(self.fold(lambda short, part: absorb(short, jnp.concatenate(vectors(part))), blank), ends[:-1])

    @property
    def observations(self) -> Observations:
        return Observations(self.inputs.noise, self.y, self.yerr, self.present)

    def whitening(self, values: Values) -> Whitening:
        if self.compressed is not None and not self.inputs.terms:
            return Independent(None, self.present)

        def design() -> tuple[Blocks, Priors]:
            return self.columns(values), self.model.priors(values, self.y.dtype)

        return self.model.noise.linearise(values, self.observations, design, self.model.order)

    def gaussian(self, values: Values | None = None) -> "Problem":
        """The problem with Gaussian noise that matches this one at these values, or else near the data."""
        model = self.model
        if model.noise.gaussian:
            return self
        if values is None:
            ones = jnp.clip(jnp.ones(model.layout.size, self.y.dtype), model.low, model.high).astype(self.y.dtype)
            working = cast(NonGaussian, model.noise).near_data(model.values(ones), self.observations)
        else:
            working = cast(Working, self.whitening(values))
        return self.weighted(working.deviation)._replace(y=jnp.where(self.present, working.response(self.y), 0))

    def weighted(self, deviations: Array | None) -> "Problem":
        """The problem with independent Gaussian noise of these standard deviations."""
        return self._replace(model=self.model.with_unit_noise(), yerr=deviations)

    def columns(self, values: Values) -> list[Array]:
        return self.model.columns(values, self.inputs.terms, self.y)

    def system(self, values: Values, whitening: Whitening | None = None) -> System:
        if self.compressed is not None:
            return self.compressed
        if self.is_tall:
            return self._short_system(values)
        whitening = whitening or self.whitening(values)
        columns = [whitening.whiten(block) for block in self.columns(values)]
        y = whitening.whiten(whitening.response(self.y)[None])[0]
        return System(columns, y, whitening.log_det, whitening.has_mode)

    def _short_system(self, values: Values) -> System:
        def vectors(part: Problem) -> Array:
            system = part.system(values)
            return jnp.concatenate([*system.columns, system.y[None]])

        blank = jnp.zeros((self.model.size + 1,) * 2, self.y.dtype)
        short = shorten_smoothly(lambda step, state: self.fold(lambda s, part: step(s, vectors(part)), state), blank)
        return System([short[:-1]], short[-1], self.total(lambda part: part.whitening(values).log_det))

    def compress(self, values: Values) -> "Problem":
        """The problem with its data reduced once, if only priors and the noise level are left to tune."""
        if self.compressed is not None or not self.model.has_fixed_design or self.model.size + 1 >= len(self.y):
            return self
        columns, y, log_det, _ = self.system(values)
        short = shorten(columns, y)
        return self._replace(compressed=System([short[:-1]], short[-1], log_det))

    def variance(self, rss: Array, values: Values) -> Array:
        """The noise level σ²: given, or at its optimum (Eq. 45)."""
        if self.model.level_bounds is None:
            return jnp.asarray(self.model.noise.level(values), rss.dtype)
        return jnp.clip(rss / self.dof, *self.model.level_bounds)

    def basin_cost(self, rss: Array, values: Values) -> Array:
        """The cost without its determinants."""
        rss = jnp.maximum(rss, jnp.finfo(rss.dtype).tiny ** 0.6)
        return neg_log(rss, jnp.zeros_like(rss), self.dof, self.variance(rss, values))


def _without_gaps(model: BoundModel, inputs: Inputs, rows: int) -> tuple[Inputs, Array]:
    """x with a finite stand-in for each NaN that is read, which would spoil derivatives; and which rows needed none."""
    (leaves, structure), known = jax.tree.flatten(inputs), jnp.ones(rows, bool)
    for i, read in enumerate(read for part in (*model.blocks, model.noise) for read in part.read):
        if read and leaves[i].shape[:1] == (rows,):
            finite = jnp.all(jnp.isfinite(leaves[i].reshape(rows, -1)), axis=1)
            stand_in = lax.stop_gradient(leaves[i][jnp.argmax(finite)])
            leaves[i] = jnp.where(finite.reshape(-1, *[1] * (leaves[i].ndim - 1)), leaves[i], stand_in)
            known &= finite
    return jax.tree.unflatten(structure, leaves), known
