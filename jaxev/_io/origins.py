"""Move each ready-made term's x to an origin near the data, and its coefficients back to the user's origin."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxev._model.arrays import array_library
from jaxev._model.bound import BoundModel
from jaxev._model.origins import Translation
from jaxev._model.part import Ref
from jaxev._model.reader import Inputs

_FAR = 10
"""Data lie far from the origin if they are this many times their own width from it."""


class _Moved(NamedTuple):
    """A term whose x was moved."""

    term: int
    translation: Translation
    origin: Any
    """With an axis for the components."""
    value: Any
    """Of the translation's parameter, likewise."""
    columns: slice


@dataclass(frozen=True, eq=False)
class Origins:
    """For each term whose x was moved: by how much, as one number or as one for each data set.

    Below, `params` holds the layout's entries on its last axis, and its first axis runs over the data sets.
    """

    shifts: dict[int, Any]
    far: frozenset[int] = frozenset()
    kept: frozenset[int] = frozenset()
    """The terms whose θ is reported at the moved origin, since at the user's it would overflow."""

    @classmethod
    def of(cls, model: BoundModel, inputs: Inputs) -> "Origins":
        shifts, far = {}, set()
        for term, (block, x) in enumerate(zip(model.blocks, inputs.terms, strict=True)):
            if block.translation is None or not x.size:
                continue
            if isinstance(x, jax.core.Tracer):
                x = jax.lax.stop_gradient(x)
                low, high = jax.numpy.nanmin(x, axis=-1), jax.numpy.nanmax(x, axis=-1)
                shifts[term] = block.translation.origin(low, high)
                continue
            low, high = (
                np.nan_to_num(end.reduce(np.asarray(x), axis=-1), posinf=0, neginf=0) for end in (np.fmin, np.fmax)
            )
            shift = block.translation.origin(low, high)
            if np.any(shift):
                shifts[term] = np.asarray(shift, float).reshape(-1 if x.ndim > 1 else ())
                far |= {term} if np.all(np.abs(shift) > _FAR * (high - low)) else set()
        return cls(shifts, frozenset(far))

    @property
    def differ(self) -> bool:
        """Whether each data set has its own."""
        return any(shift.ndim for shift in self.shifts.values())

    def __getitem__(self, chosen: np.ndarray) -> "Origins":
        return replace(self, shifts={term: s[chosen.ravel()] if s.ndim else s for term, s in self.shifts.items()})

    def moved(self, inputs: Inputs) -> Inputs:
        """Inputs as the fit reads them. If the origins differ, their first axis must run over the data sets."""
        terms = [x - self.shifts[term][..., None] if term in self.shifts else x for term, x in enumerate(inputs.terms)]
        return inputs._replace(terms=tuple(terms))

    def _terms(self, model: BoundModel, params: Any) -> Iterator[_Moved]:
        for term, shift in self.shifts.items():
            block = model.blocks[term]
            assert block.translation is not None
            value = block.params.get(block.translation.keyword, 0.0)
            if isinstance(value, Ref):
                value = params[..., model.layout.slices[value.name]]
            library = array_library(shift, params, value)
            origin = shift.reshape(shift.shape + (1,) * (params.ndim - shift.ndim))
            shape = (*params.shape[:-1], block.count)
            origin, value = (library.broadcast_to(part, shape) for part in (origin, value))
            yield _Moved(term, block.translation, origin, value, slice(*model.offsets[term : term + 2]))

    def log_det(self, model: BoundModel, params: Any) -> Any:
        """What moving the origin has added to the cost: the determinant of flat columns that are not orthonormal."""
        counted = [
            moved
            for moved in self._terms(model, params)
            if model.blocks[moved.term].prior.is_uniform and not model.orthonormal[moved.term]
        ]
        total = sum(moved.translation.log_det(moved.origin, moved.value).sum(-1) for moved in counted)
        return 0 if model.criterion.maximises else total

    def overflows(self, model: BoundModel, params: np.ndarray) -> dict[int, np.ndarray]:
        """For each term whose θ is reported at the user's origin: which components' cannot be."""
        terms = (moved for moved in self._terms(model, params) if moved.term not in self.kept)
        return {moved.term: moved.translation.overflows(moved.origin, moved.value) for moved in terms}

    def keeping_overflows(self, model: BoundModel, params: np.ndarray, ok: np.ndarray) -> "Origins":
        """A few odd fits do not change what θ means for a whole batch, unless the data are far from the origin."""
        shares = {term: flags.any(axis=-1)[ok] for term, flags in self.overflows(model, params).items()}
        kept = {term for term, flags in shares.items() if flags.sum() > (0 if term in self.far else flags.size / 2)}
        return replace(self, kept=frozenset(kept))

    def translated(self, model: BoundModel, params: Any, vectors: Any) -> Any:
        """Vectors like θ, of shape (..., vectors, M), at the user's origin."""
        for moved in self._terms(model, params):
            if moved.term not in self.kept:
                with np.errstate(all="ignore"):
                    own = _apply(moved.translation.matrix(moved.origin, moved.value), vectors[..., moved.columns])
                before, after = vectors[..., : moved.columns.start], vectors[..., moved.columns.stop :]
                vectors = array_library(own).concatenate([before, own.astype(vectors.dtype), after], axis=-1)
        return vectors

    def slopes(self, model: BoundModel, params: np.ndarray, theta: np.ndarray) -> np.ndarray:
        """How the translated θ follows each entry of the layout while θ itself stands still: (..., entries, M)."""
        slopes = np.zeros((*theta.shape[:-1], model.layout.size, model.size), theta.dtype)
        for moved in self._terms(model, params):
            block = model.blocks[moved.term]
            ref = block.params.get(moved.translation.keyword)
            if isinstance(ref, Ref) and moved.term not in self.kept:
                entries = np.broadcast_to(model.layout.indices(ref.name), block.count).repeat(block.width)
                with np.errstate(all="ignore"):
                    own = _apply(moved.translation.slope(moved.origin, moved.value), theta[..., None, moved.columns])
                    slopes[..., entries, np.arange(model.size)[moved.columns]] = own[..., 0, :]
        return slopes


def _apply(matrices: Any, vectors: Any) -> Any:
    """Each component's matrix (..., count, m, m) on its part of the vectors (..., vectors, count × m)."""
    parts = vectors.reshape(*vectors.shape[:-1], *matrices.shape[-3:-1])
    return (matrices[..., None, :, :, :] * parts[..., None, :]).sum(-1).reshape(vectors.shape)
