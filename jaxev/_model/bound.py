"""A model that has met the data: names, shapes and sizes are fixed, and only numbers remain to vary."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxev._model.arrays import array_library
from jaxev._model.block import Block
from jaxev._model.criterion import Criterion, Integrated, Kind, Profile, Restricted
from jaxev._model.layout import Layout
from jaxev._model.likelihood import Likelihood
from jaxev._model.noise import White
from jaxev._model.part import Part, Ref, Values
from jaxev._model.prior import Flat
from jaxev._model.tracing import Sealed, Traced
from jaxev._model.transforms import Transform
from jaxev.kernels.marginal import Priors

_MOST_BASIS, _MOST_PARAMETERS = 128, 2048
"""Beyond these counts no curvature matrix is built."""


class BoundModel(Part):
    """
    Attributes:
        layout: The parameters that are tuned numerically.
        low, high: Their bounds, with scales squared.
        level_bounds: The bounds of σ², when its optimum has a closed form and it is not in the layout.
        criterion: What is done with the flat coefficients.
        order: Up to which order the cost must have exact derivatives, where that takes extra work.
        methods: Traces of the methods of the user's own priors and noise model. Compiled code is kept apart by them.
    """

    criterion: Criterion = Integrated()
    order = 2
    methods: tuple[Sealed, ...] = ()

    def __init__(self, blocks: tuple[Block, ...], noise: Likelihood, layout: Layout, bounds: Any, level_bounds: Any):
        self.blocks, self.noise, self.layout = blocks, noise, layout
        self.low, self.high = bounds
        self.level_bounds: np.ndarray | None = level_bounds

    @property
    def concentrated(self) -> bool:
        """Whether σ is solved in closed form."""
        return self.level_bounds is not None

    @property
    def integrating(self) -> bool:
        return self.criterion.integrating

    @property
    def size(self) -> int:
        return sum(block.size for block in self.blocks)

    @property
    def offsets(self) -> list[int]:
        """The first column of each block."""
        return np.cumsum([0] + [block.size for block in self.blocks]).tolist()

    @property
    def filled(self) -> list[Block]:
        """The blocks that have columns."""
        return [block for block in self.blocks if block.size]

    @property
    def flat(self) -> int:
        """How many directions of θ have a flat prior."""
        return sum(block.prior.flat for block in self.filled)

    @property
    def absorbed_dof(self) -> int:
        """The degrees of freedom that the cost takes from the noise."""
        return self.criterion.absorbed_dof(self.flat)

    @property
    def known(self) -> np.ndarray:
        """Which columns have fixed coefficients."""
        return np.repeat(np.array([b.prior.is_fixed for b in self.blocks], bool), np.diff(self.offsets))

    @property
    def g_blocks(self) -> tuple[bool, ...]:
        """Which of the filled blocks have the g-prior."""
        return tuple(block.prior.is_zellner for block in self.filled)

    @property
    def has_gaussian(self) -> bool:
        """Whether any coefficient has a Gaussian prior other than the g-prior."""
        return any(block.prior.is_gaussian for block in self.filled)

    @property
    def orthonormal(self) -> tuple[bool, ...]:
        """The blocks whose flat prior is on an orthonormal basis of their columns."""
        return tuple(map(self.criterion.is_orthonormal, self.blocks))

    @property
    def drops_flat_log_det(self) -> bool:
        """Whether the log determinant of the whitened flat columns is left out of the cost."""
        return self.criterion.drops_flat_log_det(self)

    @property
    def has_poles(self) -> bool:
        """Whether the cost falls without limit where columns merge or vanish."""
        return self.criterion.has_poles and any(b.prior.flat and b.moves for b in self.filled)

    @property
    def scale_free(self) -> np.ndarray:
        """The columns whose coefficients no prior holds to a scale, so that their own scale does not matter."""
        return np.repeat(np.array([block.prior.is_scale_free for block in self.blocks], bool), np.diff(self.offsets))

    @property
    def can_merge(self) -> bool:
        """Whether free parameters move columns that no prior keeps apart."""
        return any(b.moves and (b.prior.flat or b.prior.is_zellner) for b in self.filled)

    @property
    def may_have_cusps(self) -> bool:
        return any(b.moves and isinstance(b.fn, Traced) and b.fn.may_have_cusps for b in self.filled)

    @property
    def kind(self) -> Kind:
        return self.criterion.kind(flat=self.flat > 0, proper=self.has_gaussian or any(self.g_blocks))

    @property
    def title(self) -> str:
        """The kind, for a printout."""
        return f"restricted {self.kind}" if any(self.orthonormal) else self.kind

    @property
    def fewest_points(self) -> int:
        """One for each flat coefficient, one for each basis parameter that no prior holds, and one for the noise."""
        g_columns = sum(block.size for block, g in zip(self.filled, self.g_blocks, strict=True) if g)
        basis = 0 if self.has_gaussian else int(self.layout.basis.sum())
        return max(1, self.flat + g_columns + basis + self.noise_is_free)

    @property
    def noise_is_free(self) -> bool:
        """Whether the variance of Gaussian noise is estimated, so that errors follow Student's t."""
        return self.concentrated or (self.noise.gaussian and any(not p.terms for p in self.layout.parameters))

    @property
    def has_fixed_design(self) -> bool:
        """Whether there are whitened columns, and no parameter changes them."""
        noise = [parameter.name for parameter in self.layout.parameters if not parameter.terms]
        fixed_weights = self.noise.gaussian and (not noise or (noise == ["sigma"] and self.noise.levelled))
        return bool(self.size and fixed_weights and not self.layout.basis.any())

    @property
    def pointwise(self) -> bool:
        """Whether any part of the rows can be evaluated without the others."""
        return all(block.pointwise for block in self.blocks) and self.noise.pointwise

    def with_unit_noise(self) -> "BoundModel":
        return self.replace(noise=White(np.ones((), self.low.dtype)))

    def outline(self) -> "BoundModel":
        """Without its terms' functions, fixed parameters and names, so that models of one shape are equal."""
        parts = (self.noise, *(block.prior for block in self.blocks))
        kept = frozenset(value.name for part in parts for value in part.params.values() if isinstance(value, Ref))
        layout, names = _anonymous(self.layout, kept)
        return self.replace(blocks=tuple(block.outline(names) for block in self.blocks), layout=layout)

    def simplified(self) -> "BoundModel":
        """With flat priors for g-priors, and the profile likelihood unless a Gaussian prior needs the penalty term."""
        flat = [b.replace(prior=Flat().meet(b.size, None, "")) if b.prior.is_zellner else b for b in self.blocks]
        criterion = Restricted() if self.has_gaussian else Profile()
        return self.replace(blocks=tuple(flat), criterion=criterion, order=1)

    def stated(self, reported: Any) -> Any:
        """Reported entries, on the last axis, in the units in which users give and get them."""
        return self._restate(reported, reported, lambda transform: transform.stated)

    def from_stated(self, stated: Any) -> Any:
        return self._restate(stated, stated, lambda transform: transform.from_stated)

    def stated_slope(self, reported: np.ndarray) -> np.ndarray:
        """The derivative of `stated`, in each entry."""
        return self._restate(reported, np.ones_like(reported), lambda transform: transform.stated_slope)

    def _restate(self, entries: Any, result: Any, method: Callable[[Transform], Callable]) -> Any:
        """`result`, with a method of their transforms applied to the entries of the parameters that are restated."""
        for parameter in self.layout.restated:
            own = self.layout.slices[parameter.name]
            changed = method(parameter.transform)(entries[..., own], self.noise).astype(entries.dtype)
            parts = result[..., : own.start], changed, result[..., own.stop :]
            result = array_library(*parts).concatenate(parts, axis=-1)
        return result

    def stated_values(self, params: dict[str, Any]) -> Values:
        """The values that the model reads, from parameters by name as users give them."""
        restated = {p.name: p.transform.from_stated(params[p.name], self.noise) for p in self.layout.restated}
        return self.layout.squared(params | restated)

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
            if block.prior.is_gaussian:
                prior = prior.scaled(jnp.asarray((sigma if block.prior.relative else 1) / level, dtype))
            priors.append(prior)
        return tuple(priors)


@lru_cache(maxsize=64)
def _anonymous(layout: Layout, kept: frozenset[str]) -> tuple[Layout, dict[str, str]]:
    """The layout with numbers for names, but for those that are kept; and each parameter's name in it."""
    names = {p.name: p.name if p.name in kept else f"#{i}" for i, p in enumerate(layout.parameters)}
    return Layout(tuple(replace(p, name=names[p.name], density=None) for p in layout.parameters)), names
