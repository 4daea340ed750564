"""`fit`."""

import warnings
from contextlib import nullcontext
from typing import Any

import jax
import optax
from tqdm import tqdm

from jaxev.drivers.fitting import run_fit
from jaxev.drivers.intake import prepare
from jaxev.drivers.result import Fit
from jaxev.inference.method import Method
from jaxev.inference.status import Status
from jaxev.model.bound import BoundModel
from jaxev.model.layout import Role
from jaxev.model.term import Model, whole
from jaxev.runtime.batches import progress_bar
from jaxev.runtime.precision import float_type


class FitWarning(UserWarning):
    """Some fits of a call are not `ok`."""


def fit(
    model: Model,
    x: Any,
    y: Any,
    *,
    yerr: Any = None,
    init: dict[str, Any] | None = None,
    criterion: str | None = None,
    optimizer: optax.GradientTransformation | None = None,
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
        criterion: "integrated" minimises −log S (Eq. 44), −log Z (Eq. 60) or a fake evidence, as the
            priors imply. "profile" maximises over the flat coefficients instead: least squares.
            The default is "integrated", but with `shared` basis parameters it leaves out the flat columns'
            determinant, whose pull on them would add up over the data sets to a bias.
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
    result = fit_quietly(model, x, y, yerr=yerr, batched_x=batched_x, shared=shared, dtype=dtype, **options)
    warn_of_failures(result.counts)
    return result


def fit_quietly(
    model: Model,
    x: Any,
    y: Any,
    *,
    optimizer: optax.GradientTransformation | None = None,
    max_steps: int | None = None,
    shared: Any = False,
    criterion: str | None = None,
    progress: tqdm | None = None,
    lone: bool = True,
    dtype: Any = None,
    **options: Any,
) -> Fit:
    """`fit` without its warning."""
    if optimizer is not None and not isinstance(optimizer, optax.GradientTransformation):
        raise TypeError(f"optimizer must be an optax optimiser, such as optax.adam(0.01), not {optimizer!r}")
    names = () if isinstance(shared, bool) else (shared,) if isinstance(shared, str) else tuple(shared)
    with jax.enable_x64(True):
        options |= {"criterion": "integrated" if criterion is None else criterion, "concentrate": "sigma" not in names}
        data = prepare(model, x, y, order=1, **options).concrete("fit", float_type(dtype))
        names = _shared(data.binding.model, names, shared is True)
        moved = any(ref.name in names for block in data.binding.model.filled if block.prior.flat for ref in block.refs)
        method = Method(optimizer, names, unpenalised=criterion is None and moved and data.total > 1)
        steps = step_limit(data.binding.model, method, max_steps)
        with progress_bar(data.total, "fits") if progress is None else nullcontext(progress) as bar:
            return Fit(data, run_fit(data, method, steps, bar, lone))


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


def warn_of_failures(counts: dict[Status, int], messages: dict[Status, str] | None = None, note: str = "") -> None:
    failures = {status: count for status, count in counts.items() if count and not status.ok}
    if failures:
        lines = [
            f"{count} {status.name}: {(messages or {}).get(status, status.message)}"
            for status, count in failures.items()
        ]
        headline = (
            f"{sum(failures.values())} of {sum(counts.values())} {'integrals' if messages else 'fits'} are not ok."
        )
        warnings.warn("\n".join([headline + note, *lines]), FitWarning, stacklevel=3)
