"""What is done with the coefficients that have a flat prior.

Every cost is RSS/2σ² + a log determinant + ν/2 log 2πσ². A criterion decides the degrees of freedom ν and the log
determinant, and with them whether the cost has poles and what it is called.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Literal

if TYPE_CHECKING:
    from jaxev._model.block import Block
    from jaxev._model.bound import BoundModel

Kind = Literal["evidence", "area", "fake evidence", "profile"]


@dataclass(frozen=True)
class Criterion(ABC):
    integrating: bool = False
    """Whether the free parameters are integrated too. A σ in closed form is then integrated under 1/σ."""

    name: ClassVar[str]
    maximises: ClassVar[bool] = False
    """Whether the flat coefficients are maximised over, not integrated."""
    has_poles: ClassVar[bool] = False
    """Whether the cost follows the size of moving flat columns, and so falls without limit as they merge or vanish."""

    @abstractmethod
    def absorbed_dof(self, flat: int) -> int:
        """The degrees of freedom that so many flat coefficients take from the noise."""

    @abstractmethod
    def drops_flat_log_det(self, model: "BoundModel") -> bool:
        """Whether the log determinant of the whitened flat columns is left out of the cost."""

    @abstractmethod
    def kind(self, flat: bool, proper: bool) -> Kind:
        """What the cost is called, given whether any coefficient is flat and whether any has a proper prior."""

    def is_orthonormal(self, block: "Block") -> bool:
        """Whether the block's flat prior is on an orthonormal basis of its columns."""
        return False

    @staticmethod
    def named(name: str, integrating: bool = False) -> "Criterion":
        if integrating and name == "profile":
            raise ValueError('an integral needs the criterion "restricted" or "integrated": "profile" is a maximum')
        if name not in ("restricted", "integrated", "profile"):
            raise ValueError(f'criterion must be "restricted", "integrated" or "profile", not {name!r}')
        return _NAMED[name, integrating]


@dataclass(frozen=True)
class Integrated(Criterion):
    """They are integrated out as they stand: the paper's S and Z."""

    name = "integrated"
    has_poles = True

    def absorbed_dof(self, flat: int) -> int:
        return flat

    def drops_flat_log_det(self, model: "BoundModel") -> bool:
        return False

    def kind(self, flat: bool, proper: bool) -> Kind:
        if not flat:
            return "evidence"
        return "fake evidence" if proper else "area"


@dataclass(frozen=True)
class Restricted(Integrated):
    """They are integrated out, on an orthonormal basis of the columns that free parameters move."""

    name = "restricted"
    has_poles = False

    def is_orthonormal(self, block: "Block") -> bool:
        return bool(block.size and block.prior.flat and (block.moves or block.unitless))

    def drops_flat_log_det(self, model: "BoundModel") -> bool:
        """An orthonormal basis cancels it under white noise.

        Under a likelihood that is not Gaussian, a fit takes that basis in the metric of the Fisher information. That
        cancels it too, so that the basis parameters are those of maximum likelihood.
        """
        if not any(model.orthonormal):
            return False
        if not model.noise.gaussian:
            return not self.integrating
        return model.noise.is_white and not model.has_gaussian


@dataclass(frozen=True)
class Profile(Criterion):
    """They are maximised over."""

    name = "profile"
    maximises = True

    def absorbed_dof(self, flat: int) -> int:
        return 0

    def drops_flat_log_det(self, model: "BoundModel") -> bool:
        return model.flat > 0

    def kind(self, flat: bool, proper: bool) -> Kind:
        return "evidence" if proper and not flat else "profile"


@dataclass(frozen=True)
class LeastSquares(Profile):
    """They are maximised over, but take their degrees of freedom from the noise. A global fit tunes its basis so."""

    name = "least squares"

    def absorbed_dof(self, flat: int) -> int:
        return flat


_NAMED = {
    (kind.name, integrating): kind(integrating)
    for kind in (Restricted, Integrated, Profile)
    for integrating in (False, True)
}
