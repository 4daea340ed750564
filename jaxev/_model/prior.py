"""The base of priors over a term's coefficients, and the default one."""

from abc import abstractmethod
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxev._model.origins import Translation
from jaxev._model.part import Part, Values
from jaxev.kernels.marginal import BlockPrior


class Prior(Part):
    """A Gaussian prior of one term's coefficients, which may be flat in some directions. A subclass defines `block`.

    `size` and `group` are set when the term meets the data.
    """

    relative = False
    """Whether σ² multiplies its covariance."""
    size: int
    group: int | None

    is_uniform: ClassVar[bool] = False
    """Whether it is flat in every direction."""
    is_fixed: ClassVar[bool] = False
    """Whether the coefficients are known: they are the parameter "value"."""
    is_zellner: ClassVar[bool] = False
    """Whether its covariance is g times that of least squares, for the parameter "g". `block` is then flat."""

    @abstractmethod
    def block(self, values: Values, dtype: np.dtype) -> BlockPrior:
        """The mean and the covariance, at these values of the free parameters."""

    @property
    def is_scale_free(self) -> bool:
        """Whether the scale of the columns does not matter, since it holds their coefficients to none."""
        return self.is_uniform or self.is_zellner

    @property
    def is_gaussian(self) -> bool:
        """Whether it has a covariance of its own."""
        return not (self.is_scale_free or self.is_fixed)

    def is_invariant(self, translation: Translation) -> bool:
        """Whether it is the same prior, up to a constant factor, from any origin of x."""
        return self.is_scale_free

    def meet(self, size: int, group: int | None, label: str) -> "Prior":
        """The prior for a term of `size` columns, which its fixed vectors must match."""
        for keyword in {"mean", "scale", "value"} & self.params.keys():
            if keyword in self.scales or keyword != "scale":
                shape = np.shape(self.params[keyword])
                if shape not in [(), (1,), (size,)]:
                    raise ValueError(f"term {label} has {size} columns, but its prior's {keyword} is {shape}")
        return self.replace(size=size, group=group)

    def traced(self, shapes: Values, dtype: Any) -> "Prior":
        """The prior with any function of the user's replaced by its trace. `shapes` are the free values'."""
        return self

    @property
    def flat(self) -> int:
        """How many directions are flat, which makes the prior improper."""
        return 0

    @property
    def exchangeable(self) -> bool:
        """Whether the prior is the same for the components in any order."""
        return all(np.size(value) == 1 for value in self.params.values())

    def shape(self, keyword: str) -> tuple[int, ...] | None:
        """The shape of a free parameter, where the prior decides it."""
        return None

    def pool(self, per_column: Array, shape: tuple[int, ...]) -> Array:
        """A quantity of each column, averaged over the columns that each free variance governs."""
        return per_column if shape == (self.size,) else jnp.full(shape, jnp.mean(per_column)).ravel()

    def _vector(self, value: Any, dtype: np.dtype) -> Array:
        return jnp.broadcast_to(jnp.asarray(value, dtype), self.size)


class Flat(Prior):
    """The uniform improper prior of §5.3. With it alone, the cost is the area under the likelihood S."""

    relative = is_uniform = True

    def __init__(self) -> None:
        self.set_params()

    @property
    def flat(self) -> int:
        return self.size

    def block(self, values: Values, dtype: np.dtype) -> BlockPrior:
        return BlockPrior.uniform(self.size, dtype)
