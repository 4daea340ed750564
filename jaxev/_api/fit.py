"""`fit`."""

from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

from jaxev._batch.fitting import run_fit
from jaxev._io.data import Data
from jaxev._io.intake import prepare
from jaxev._model.binding import Purpose
from jaxev._model.bound import BoundModel
from jaxev._model.criterion import Criterion
from jaxev._model.layout import Role
from jaxev._model.term import Model, whole
from jaxev._optimize.method import Method
from jaxev._results.fit import Fit
from jaxev._results.messages import warn_of_failures
from jaxev._runtime.precision import concretely, float_type
from jaxev._runtime.progress import Progress, progress_bar, waiting
from jaxev._uncertainty.estimate import Estimate

if TYPE_CHECKING:
    import optax


@waiting("fitting")
def fit(
    model: Model,
    x: Any,
    y: Any,
    *,
    yerr: Any = None,
    init: dict[str, Any] | None = None,
    criterion: str = "restricted",
    optimizer: "optax.GradientTransformation | None" = None,
    max_steps: int | None = None,
    batched_x: bool = False,
    shared: bool | str | list[str] | tuple[str, ...] = False,
    dtype: Any = None,
) -> Fit:
    """Tune a model's free parameters on one data set or on many, with θ integrated out.

    Parameters without a start are searched for globally within their bounds; the others are tuned locally.

    Args:
        x: Any array, pytree or table. It is common to all data sets unless `batched_x`.
        y: Of shape (N,), or (..., N) for many data sets. NaN is a missing point.
        yerr: Error bars, which broadcast against y. The noise model says how they are used.
        init: Starts by name, each optionally with y's batch axes in front.
        criterion: "restricted" integrates the flat coefficients on an orthonormal basis of the columns that
            move, so that no estimate depends on how a column is scaled. "integrated" minimises the paper's
            −log S (Eq. 44), −log Z (Eq. 60) or a fake evidence, as the priors imply. "profile" maximises
            over the flat coefficients instead.
        optimizer: Any optax optimiser, in place of the damped Newton method.
        max_steps: The most steps of the local optimiser: 500 by default, or 5000 with `optimizer`.
        batched_x: Whether each array of x has y's batch axes in front.
        shared: The names of parameters common to all data sets; True for the basis parameters.
        dtype: `jnp.float32` for single precision, which suits cards with weak float64.

    Warns:
        FitWarning: Once a call, with counts, if any fit is not `ok`.

    Examples:
        >>> x = np.linspace(0, 10, 50)
        >>> model = Model(terms.decays(lifetime=Free(0.1, 100, log=True)))
        >>> print(fit(model, x, 3 * np.exp(-x / 2)).params["lifetime"].round(6))
        2.0
    """
    options: dict[str, Any] = {"init": init, "criterion": criterion, "optimizer": optimizer, "max_steps": max_steps}
    data, estimate = estimate_all(model, x, y, yerr=yerr, batched_x=batched_x, shared=shared, dtype=dtype, **options)
    result = Fit.of(data, estimate)
    warn_of_failures(result._failures, data.total)
    return result


def estimate_all(
    model: Model,
    x: Any,
    y: Any,
    *,
    optimizer: "optax.GradientTransformation | None" = None,
    max_steps: int | None = None,
    shared: Any = False,
    criterion: str | None = "restricted",
    progress: Progress | None = None,
    lone: bool = True,
    dtype: Any = None,
    **options: Any,
) -> tuple[Data, Estimate]:
    """The work of `fit`. The data are still the caller's."""
    if optimizer is not None:
        _require_optax(optimizer)
    names = () if isinstance(shared, bool) else (shared,) if isinstance(shared, str) else tuple(shared)
    criterion = "restricted" if criterion is None else criterion
    purpose = Purpose(Criterion.named(criterion), concentrate="sigma" not in names, order=1, dtype=float_type(dtype))
    with concretely():
        data = prepare(model, x, y, purpose, **options).concrete("fit", purpose.dtype)
        bound = data.binding.model
        names = _shared(bound, names, shared is True)
        method = Method(
            optimizer, _entries(bound, names), unpenalised=data.total > 1 and _pulls_on_shared(bound, names)
        )
        steps = step_limit(bound, method, max_steps)
        with progress_bar(data.total, "fits") if progress is None else nullcontext(progress) as bar:
            return data, run_fit(data, method, steps, bar, lone)


def _require_optax(optimizer: Any) -> None:
    import optax

    if not isinstance(optimizer, optax.GradientTransformation):
        raise TypeError(f"optimizer must be an optax optimiser, such as optax.adam(0.01), not {optimizer!r}")


def _entries(model: BoundModel, names: tuple[str, ...]) -> tuple[int, ...]:
    return tuple(entry for name in names for entry in model.layout.indices(name).tolist())


def _pulls_on_shared(model: BoundModel, shared: tuple[str, ...]) -> bool:
    """Whether a determinant is left that depends on a shared parameter, and whose pull would add up to a bias."""
    blocks = [block for block, orthonormal in zip(model.blocks, model.orthonormal, strict=True) if orthonormal]
    return not model.drops_flat_log_det and any(ref.name in shared for block in blocks for ref in block.refs)


def step_limit(model: BoundModel, method: Method, max_steps: int | None) -> int:
    if max_steps is None:
        return 500 if method.optimizer is None and model.has_curvature else 5000
    if whole(max_steps, "max_steps") < 0:
        raise ValueError(f"max_steps must not be negative, but is {max_steps}")
    return int(max_steps)


def _shared(model: BoundModel, names: tuple[str, ...], basis: bool) -> tuple[str, ...]:
    free = [parameter.name for parameter in model.layout.parameters]
    if unknown := set(names) - set(free):
        raise ValueError(
            f"shared names {sorted(unknown)}, but the free parameters are {free + ['sigma'] * model.concentrated}"
        )
    names = tuple(p.name for p in model.layout.parameters if p.name in names or (basis and p.role is Role.BASIS))
    if names and len(names) < len(free) and not model.has_curvature:
        raise ValueError("with this many parameters, shared must name all of them except a white noise's sigma")
    return names
