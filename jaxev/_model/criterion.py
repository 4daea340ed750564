"""What is done with the coefficients that have a flat prior."""

from enum import Enum


class Criterion(Enum):
    RESTRICTED = "restricted"
    """They are integrated out, on an orthonormal basis of the columns that free parameters move."""
    INTEGRATED = "integrated"
    """They are integrated out as they stand: the paper's S and Z."""
    PROFILE = "profile"
    """They are maximised over."""
    LEAST_SQUARES = "least squares"
    """They are maximised over, but take their degrees of freedom from the noise. A global fit tunes its basis so."""

    @classmethod
    def named(cls, name: str, integrating: bool = False) -> "Criterion":
        if integrating and name == "profile":
            raise ValueError('an integral needs the criterion "restricted" or "integrated": "profile" is a maximum')
        if name not in ("restricted", "integrated", "profile"):
            raise ValueError(f'criterion must be "restricted", "integrated" or "profile", not {name!r}')
        return cls(name)

    @property
    def maximises(self) -> bool:
        return self in (Criterion.PROFILE, Criterion.LEAST_SQUARES)
