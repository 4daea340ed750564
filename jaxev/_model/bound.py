"""A model that has met the data: names, shapes and sizes are settled, and only numbers remain to vary."""

from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxev._model.arrays import array_library
from jaxev._model.block import Block
from jaxev._model.criterion import Criterion
from jaxev._model.layout import Layout
from jaxev._model.part import Part, Values
from jaxev._model.tracing import Sealed, Traced
from jaxev.kernels.marginal import Priors
from jaxev.noise import Counts, Noise, White
from jaxev.noise.autoregressive import signed_power
from jaxev.priors import Fixed, Flat, GPrior

Kind = Literal["evidence", "area", "fake evidence", "profile"]

_MOST_BASIS, _MOST_PARAMETERS = 128, 2048
"""Beyond these counts no curvature matrix is built."""


class BoundModel(Part):
    """
    Attributes:
        layout: The parameters that are tuned numerically.
        low, high: Their bounds, with scales squared.
        level_bounds: The bounds of σ², when its optimum has a closed form and it is not in the layout.
        criterion: What is done with the flat coefficients.
        integrating: Whether that σ is integrated under 1/σ, not maximised over.
        order: Up to which order the cost must have exact derivatives, where that takes extra work.
        methods: Traces of the methods of the user's own priors and noise model. Compiled code is kept apart by them.
    """

    criterion = Criterion.INTEGRATED
    integrating = False
    order = 2
    methods: tuple[Sealed, ...] = ()

    def __init__(self, blocks: tuple[Block, ...], noise: Noise, layout: Layout, bounds: Any, level_bounds: Any):
        self.blocks, self.noise, self.layout = blocks, noise, layout
        self.low, self.high = bounds
        self.level_bounds: np.ndarray | None = level_bounds

    @property
    def concentrated(self) -> bool:
        return self.level_bounds is not None

    @property
    def size(self) -> int:
        return sum(block.size for block in self.blocks)

    @property
    def offsets(self) -> list[int]:
        """The first column of each block."""
        return np.cumsum([0] + [block.size for block in self.blocks]).tolist()

    @property
    def filled(self) -> list[Block]:
        return [block for block in self.blocks if block.size]

    @property
    def flat(self) -> int:
        return sum(block.prior.flat for block in self.filled)

    @property
    def spent(self) -> int:
        """The degrees of freedom that the cost takes from the noise."""
        return 0 if self.criterion is Criterion.PROFILE else self.flat

    @property
    def known(self) -> np.ndarray:
        """Which columns have fixed coefficients."""
        return np.repeat(np.array([isinstance(b.prior, Fixed) for b in self.blocks], bool), np.diff(self.offsets))

    @property
    def g_blocks(self) -> tuple[bool, ...]:
        return tuple(isinstance(block.prior, GPrior) for block in self.filled)

    @property
    def has_gaussian(self) -> bool:
        """Whether any coefficient has a Gaussian prior other than the g-prior."""
        return any(not isinstance(block.prior, Flat | Fixed | GPrior) for block in self.filled)

    @property
    def orthonormal(self) -> tuple[bool, ...]:
        """The blocks whose flat prior is on an orthonormal basis of their columns."""
        restricted = self.criterion is Criterion.RESTRICTED
        return tuple(bool(restricted and b.size and b.prior.flat and (b.moves or b.unitless)) for b in self.blocks)

    @property
    def drops_flat_log_det(self) -> bool:
        """Whether the log determinant of the whitened flat columns is left out of the cost.

        An orthonormal basis cancels it under white noise. A fit of counts takes that basis in the metric of the Fisher
        information, which cancels it too, so that the basis parameters are those of maximum likelihood.
        """
        if not any(self.orthonormal):
            return self.criterion.maximises and self.flat > 0
        if isinstance(self.noise, Counts):
            return not self.integrating
        return type(self.noise) is White and not self.has_gaussian

    @property
    def has_poles(self) -> bool:
        """Whether the cost falls without limit where columns merge or vanish."""
        return self.criterion is Criterion.INTEGRATED and any(b.prior.flat and b.moves for b in self.filled)

    @property
    def unheld(self) -> np.ndarray:
        """The columns whose coefficients no prior holds to a scale, so that their own scale does not matter."""
        unheld = [isinstance(block.prior, Flat | GPrior) for block in self.blocks]
        return np.repeat(np.array(unheld, bool), np.diff(self.offsets))

    @property
    def can_merge(self) -> bool:
        """Whether free parameters move columns that no prior keeps apart."""
        return any(b.moves and (b.prior.flat or isinstance(b.prior, GPrior)) for b in self.filled)

    @property
    def may_have_cusps(self) -> bool:
        return any(b.moves and isinstance(b.fn, Traced) and b.fn.may_have_cusps for b in self.filled)

    @property
    def kind(self) -> Kind:
        if not self.flat and (self.has_gaussian or any(self.g_blocks) or not self.criterion.maximises):
            return "evidence"
        if self.criterion.maximises:
            return "profile"
        return "fake evidence" if self.has_gaussian or any(self.g_blocks) else "area"

    @property
    def title(self) -> str:
        """The kind, for a printout."""
        return f"restricted {self.kind}" if any(self.orthonormal) else self.kind

    @property
    def fewest_points(self) -> int:
        """One for each flat coefficient, one for each basis parameter that no prior holds, and one for the noise."""
        g_columns = sum(block.size for block, g in zip(self.filled, self.g_blocks, strict=True) if g)
        unheld = 0 if self.has_gaussian else int(self.layout.basis.sum())
        return max(1, self.flat + g_columns + unheld + self.noise_is_free)

    @property
    def noise_is_free(self) -> bool:
        return self.concentrated or any(not parameter.terms for parameter in self.layout.parameters)

    @property
    def is_steady(self) -> bool:
        """Whether there are whitened columns, and no parameter changes them."""
        noise = [parameter.name for parameter in self.layout.parameters if not parameter.terms]
        steady_noise = not noise or (noise == ["sigma"] and self.noise.levelled)
        return bool(self.size and steady_noise and not self.layout.basis.any() and not isinstance(self.noise, Counts))

    @property
    def pointwise(self) -> bool:
        """Whether any part of the rows can be evaluated without the others."""
        return all(block.pointwise for block in self.blocks) and self.noise.pointwise

    def simplified(self) -> "BoundModel":
        """With flat priors for g-priors, and the profile likelihood unless a Gaussian prior needs the penalty term."""
        flat = [
            b.replace(prior=Flat().meet(b.size, None, "")) if isinstance(b.prior, GPrior) else b for b in self.blocks
        ]
        criterion = Criterion.RESTRICTED if self.has_gaussian else Criterion.PROFILE
        return self.replace(blocks=tuple(flat), criterion=criterion, integrating=False, order=1)

    def _is_rho(self, entries: Any) -> np.ndarray:
        rho = self.layout.mask(lambda parameter: parameter.name == "rho" and not parameter.terms)
        return np.pad(rho, (0, entries.shape[-1] - len(rho)))

    def per_step(self, entries: Any, inverse: bool = False) -> Any:
        """Entries on the last axis, with a correlation over the user's lag turned into that over a step; or back."""
        if self.noise.step is None:
            return entries
        library = array_library(entries, self.noise.step)
        moved = self._is_rho(entries) & (entries != 0)
        power = 1 / self.noise.step if inverse else self.noise.step
        return library.where(moved, signed_power(library.where(moved, entries, 1), power), entries).astype(
            entries.dtype
        )

    def per_lag_slope(self, entries: np.ndarray) -> np.ndarray:
        """The derivative of the way back, in each entry."""
        if self.noise.step is None:
            return np.ones_like(entries)
        power = 1 / self.noise.step
        with np.errstate(all="ignore"):
            return np.where(self._is_rho(entries), power * np.abs(entries) ** (power - 1), 1).astype(entries.dtype)

    def named(self, reported: Any) -> dict[str, Any]:
        """By name, from the layout's entries as users see them and then a σ in closed form, on the last axis."""
        return self.layout.unflatten(reported) | ({"sigma": reported[..., -1][()]} if self.concentrated else {})

    def values(self, flat: Array) -> Values:
        """A σ with a closed form stands at 1 here."""
        level = {"sigma": jnp.ones((), flat.dtype)} if self.concentrated else {}
        return level | self.layout.values(flat)

    def reported_values(self, reported: Array) -> Values:
        """From the entries that `named` takes."""
        named = self.named(reported)
        return self.layout.squared(named) | ({"sigma": named["sigma"] ** 2} if self.concentrated else {})

    def columns(self, values: Values, inputs: tuple, like: Array) -> list[Array]:
        pairs = zip(self.blocks, inputs, strict=True)
        return [rows for block, x in pairs if block.size for rows in block.columns(values, x, like)]

    def slopes(self, values: Values, inputs: tuple, like: Array) -> list[Array]:
        pairs = zip(self.blocks, inputs, strict=False)
        return [rows for block, x in pairs if block.size for rows in block.slopes(values, x, like)]

    def slope_indices(self) -> list[np.ndarray]:
        pairs = zip(self.blocks, self.offsets, strict=False)
        return [part for block, offset in pairs if block.size for part in block.slope_indices(self.layout, offset)]

    @property
    def slope_count(self) -> int:
        sizes = {p.name: p.size // (p.components or 1) for p in self.layout.parameters}
        return sum(block.size * sizes[ref.name] for block in self.blocks for ref in block.refs)

    @property
    def has_curvature(self) -> bool:
        return self.layout.basis.sum() <= _MOST_BASIS and self.layout.size <= _MOST_PARAMETERS

    @property
    def has_few_slopes(self) -> bool:
        """Whether the derivative of every column can be formed."""
        return self.has_curvature and self.slope_count <= max(64, 4 * self.size)

    def priors(self, values: Values, dtype: Any) -> Priors:
        """The priors in units of the noise level."""
        sigma = self.noise.resolve(values).get("sigma", 1.0) if "sigma" in self.noise.scales else 1.0
        level = self.noise.level(values)
        priors = []
        for block in self.filled:
            prior = block.prior.block(values, dtype)
            if not isinstance(block.prior, Flat | Fixed | GPrior):
                prior = prior.scaled(jnp.asarray((sigma if block.prior.relative else 1) / level, dtype))
            priors.append(prior)
        return tuple(priors)
