"""The supported base classes, for what a function passed to `Term`, `Covariance`, `Varying` or `Dense` cannot say.

| To add | Subclass | Define |
|---|---|---|
| Columns that take something from the fitted x | `Term` | `meet` |
| A prior | `Prior` | `block`, which returns a `BlockPrior` |
| Independent Gaussian noise | `Noise` | `deviation` |
| Correlated Gaussian noise | `Noise` | `covariance`, and `whitening`, which returns a `Whitening` |
| A likelihood of counts | `Counts` | `log_likelihood`, `mean`, `variance`, `initial`; and `draw`, to simulate |
| Any other likelihood of independent points | `NonGaussian` | The same |

Each is frozen after `__init__`, takes its fixed and `Free` parameters through `set_params`, and is written with
`jax.numpy`. The manual's page on extending gives the contract, with an example of each kind.
"""

from jaxev._model.laplace import Counts, NonGaussian
from jaxev._model.noise import Noise
from jaxev._model.prior import Prior
from jaxev._model.term import Term
from jaxev._model.whitening import Whitening
from jaxev.kernels.marginal import BlockPrior

__all__ = ["BlockPrior", "Counts", "Noise", "NonGaussian", "Prior", "Term", "Whitening"]
