"""The one loop in which every optimiser runs: evaluate the cost, keep the best point, judge it, and step."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxev._linalg.small import diagonal, once, select
from jaxev._objective.point import Point, Trial
from jaxev._objective.routes import Evaluate, Objective
from jaxev._objective.space import Box
from jaxev._optimize import termination
from jaxev._optimize.newton import damped_newton
from jaxev._optimize.termination import Distances
from jaxev._runtime.lanes import TRACED, Flags, Held

if TYPE_CHECKING:
    import optax


@dataclass(frozen=True)
class Rules:
    optimizer: "optax.GradientTransformation | None" = None
    """By default the damped Newton method, or L-BFGS where there is no curvature."""
    coarse: bool = False
    """Whether to do without secant updates, which pay only close to the optimum, and to give up early on a merger."""
    by_digits: bool = False
    """Whether to end also once the parameters, all of the basis, and θ have seven digits."""
    approach: tuple[bool, ...] | None = None
    """From a distant start S leads into its poles. So for a cost that has them, this marks the basis coordinates, and
    Newton's method first finds the basin in those alone, without the log determinant."""

    def uses_newton(self, point: Point) -> bool:
        return self.optimizer is None and point.curvature is not None

    def basis_to_approach(self, point: Point) -> np.ndarray | None:
        return np.array(self.approach) if self.approach is not None and self.uses_newton(point) else None

    def solver(self, point: Point) -> "optax.GradientTransformationExtraArgs":
        import optax

        if self.uses_newton(point):
            return damped_newton(secant=not self.coarse)
        return optax.with_extra_args_support(self.optimizer or optax.lbfgs())


class Descent(NamedTuple):
    point: Point
    """The best point met."""
    steps: Array
    converged: Array
    runaway: Array
    """Whether it ended on its way into a pole, or where components merge."""
    gradients: Array
    """The least and the greatest gradient, entry by entry, at the points near the best."""
    exhausted: Array
    """Whether the steps ran out."""
    blocked: Array
    """Whether a step near the best point met a cost or a gradient that is not finite."""

    @classmethod
    def at(cls, point: Point, steps: int, converged: bool) -> "Descent":
        no, gradients = jnp.array(False), jnp.stack([point.gradient] * 2)
        return cls(point, jnp.array(steps, jnp.int32), jnp.array(converged), no, gradients, no, no)


class Progress(NamedTuple):
    """A descent under way."""

    result: Descent
    memory: Any
    """The optimiser's."""
    approaching: Array
    box: Box
    tolerance: Array
    """In standard errors; or, where there is no curvature, on the length of the gradient."""
    max_steps: Array


class Going(NamedTuple):
    """The descents of a block between two steps."""

    progress: Held[Progress]
    z: Held[Array]
    """The next point to evaluate."""
    careful: Flags
    """Where a quick evaluation has lost digits."""


def descend(
    objective: Objective, z: Held[Array], box: Held[Box], tolerance: Any, max_steps: Any, rules: Rules, where: Flags
) -> Held[Descent]:
    """Minimise from z. Lanes that `where` leaves out get a result that any other beats."""
    lanes = objective.lanes
    progress, z = lanes.call(begin, objective.blank, z, box, tolerance, max_steps, rules=rules)
    going, _ = go_on(objective, Going(progress, z, where & ~where), rules, where)
    return lanes.view(_result_of, going.progress)


def go_on(objective: Objective, going: Going, rules: Rules, running: Flags, leaving: float = 0) -> tuple[Going, Flags]:
    """Step until the descents have ended, but for the share `leaving` of them. Also returns which have not."""
    lanes = objective.lanes
    # A line search calls the cost itself, which takes a trace that holds both.
    value_fn = _value_function(objective) if lanes is TRACED else None

    def one_step(_: Any, going: Going, running: Flags) -> tuple[Going, Flags]:
        trial = objective.at(going.z, running, going.careful)
        progress, z, flags = lanes.update(
            _step, (going.progress, going.z), trial, where=running, rules=rules, value_fn=value_fn
        )
        running, inaccurate = lanes.read(flags)
        return Going(progress, z, going.careful | inaccurate), running

    return lanes.repeat(one_step, going, running, leaving=leaving)


def begin(
    blank: Evaluate, z: Array, box: Box, tolerance: Any, max_steps: Any, *, rules: Rules
) -> tuple[Progress, Array]:
    z = box.clip(z)
    point = blank(z)
    approaching = jnp.array(rules.basis_to_approach(point) is not None)
    limits = jnp.asarray(tolerance, z.dtype), jnp.asarray(max_steps, jnp.int32)
    return Progress(Descent.at(point, -1, False), rules.solver(point).init(z), approaching, box, *limits), z


def _result_of(progress: Progress) -> Descent:
    return progress.result


def _step(progress: Progress, z: Array, trial: Trial, *, rules: Rules, value_fn: Callable | None) -> tuple:
    """The progress, the next z, and two flags: whether to go on, and whether to evaluate z again with care."""
    point = _usable(trial.point, progress.result.point, progress.box)
    result, approaching, slack, running = _judge(progress, point, trial.rounding, rules)
    memory, updates = _update(progress, point, result.point, approaching, slack, rules, value_fn)
    stepped = progress._replace(result=result, memory=memory, approaching=approaching), progress.box.clip(z + updates)
    inaccurate = jnp.logical_not(trial.accurate)
    return *select(inaccurate, (progress, z), stepped), [running | inaccurate, inaccurate]


def _judge(progress: Progress, point: Point, rounding: Array, rules: Rules) -> tuple[Descent, Array, Array, Array]:
    """The result so far; whether it is still approaching the basin; the slack in the cost; and whether to go on."""
    last, box, tolerance = progress.result.point, progress.box, progress.tolerance
    basis, is_first = rules.basis_to_approach(point), progress.result.steps < 0
    value, lowest = (_as_seen(p, progress.approaching, basis).value for p in (point, last))
    slack = jnp.where(is_first, 0, termination.slack_of(last) + 2 * rounding)
    kept, slack = once((is_first | (value <= lowest + slack), slack))
    best = select(kept, point, last)

    length = termination.step_length(best, point.z - last.z, box)
    gradients, blocked = progress.result.gradients, progress.result.blocked
    if not rules.coarse:
        gradients, blocked = _note_surroundings(progress.result, point, ~is_first & termination.is_near(length), kept)

    distances = Distances.at(best, gradients, box, basis)
    stalled = ~is_first & termination.is_short(length, tolerance, distances, fell=value < lowest - slack, kept=kept)
    approaching = progress.approaching & ~(termination.is_in_basin(best, distances) | stalled)
    if not rules.coarse:
        # Short steps end a descent only at a stationary point: a user's optimiser may choose them, as in a warm-up.
        hopeless = (rules.optimizer is None) & termination.is_hopeless(best, length, distances)
        stalled &= termination.is_stationary(best, distances.to_stationary) | hopeless
    approaching, stalled = once((approaching, stalled & ~progress.approaching))

    close = termination.is_close(best, distances, tolerance, falling=value < lowest)
    if rules.by_digits:
        close |= termination.has_its_digits(best, distances, box)
    reached = ~approaching & close
    wary = ~is_first if rules.coarse else rules.approach is not None
    diverging = wary & ~approaching & distances.is_diverging(coarse=rules.coarse)
    runaway = ~reached & ((stalled & distances.is_steep) | diverging)
    broken = jnp.isnan(best.value)
    converged = (reached | (stalled & ~runaway)) & ~broken
    steps = progress.result.steps + 1
    exhausted = steps >= progress.max_steps
    running = ~(reached | stalled | runaway | broken | exhausted)
    return Descent(best, steps, converged, runaway, gradients, exhausted, blocked), approaching, slack, running


def _update(
    progress: Progress,
    point: Point,
    best: Point,
    approaching: Array,
    slack: Array,
    rules: Rules,
    value_fn: Callable | None,
) -> tuple[Any, Array]:
    """The optimiser's new state, and its step from the point."""
    memory, box, basis = progress.memory, progress.box, rules.basis_to_approach(point)
    point = _as_seen(point, approaching, basis)
    extra: dict[str, Any]
    if not rules.uses_newton(point):
        assert value_fn is not None
        extra = {"grad": point.gradient, "value_fn": value_fn(box)}
    elif basis is None:
        extra = {"curvature": point.curvature, "slack": slack, "box": box}
    else:
        # The cost changes as the approach ends, so the optimiser's best point must be valued anew.
        anchor = _as_seen(progress.result.point, approaching, basis)
        memory = memory._replace(value=anchor.value, gradient=anchor.gradient)
        extra = {"curvature": point.curvature, "slack": slack, "box": box.holding(approaching & ~basis, best.z)}
    updates, memory = rules.solver(point).update(point.gradient, memory, point.z, value=point.value, **extra)
    return memory, updates


def _as_seen(point: Point, approaching: Array, basis: np.ndarray | None) -> Point:
    """During the approach: without the log determinant, and in the basis coordinates alone."""
    if basis is None:
        return point
    return point._replace(
        value=jnp.where(approaching, point.value - point.log_det, point.value),
        gradient=jnp.where(approaching, (point.gradient - point.log_det_gradient) * basis, point.gradient),
    )


def _usable(point: Point, last: Point, box: Box) -> Point:
    """The point, with NaN as its value if no step could leave it.

    That is so if its gradient is not finite; or if a parameter has come to a bound and lost its slope there, as
    the argument of a root does at zero.
    """
    usable = jnp.isfinite(point.value + jnp.sum(point.gradient))
    if point.curvature is not None:
        on_bound = ((point.z <= box.lower) | (point.z >= box.upper)) & (point.z != last.z)
        usable &= point.exact | ~jnp.any(on_bound & (diagonal(point.curvature) == 0) & (diagonal(last.curvature) > 0))
    point = point._replace(value=jnp.where(usable, point.value, jnp.nan))
    return once(point._replace(details=None))._replace(details=point.details)


def _note_surroundings(result: Descent, trial: Point, near: Array, better: Array) -> tuple[Array, Array]:
    """`gradients` and `blocked` after a trial. A long step to a better point leaves the old surroundings behind."""
    finite, (least, greatest) = ~jnp.isnan(trial.value), result.gradients
    widened = jnp.stack([jnp.minimum(least, trial.gradient), jnp.maximum(greatest, trial.gradient)])
    gradients = jnp.where(near & finite, widened, jnp.where(better, trial.gradient, result.gradients))
    return gradients, jnp.where(near, result.blocked | ~finite, result.blocked & ~better)


def _value_function(objective: Objective) -> Callable[[Box], Callable[[Array], Array]]:
    """For a box, the cost as line searches want it: flat beyond the box, and differentiable."""

    @jax.jit
    def evaluate(z: Array) -> Point:
        return objective.at(z, TRACED.everywhere, TRACED.everywhere).point

    def within(box: Box) -> Callable[[Array], Array]:
        @jax.custom_jvp
        def value(z: Array) -> Array:
            return evaluate(box.clip(z)).value

        @value.defjvp
        def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
            point = evaluate(box.clip(primals[0]))
            inside = (point.z == primals[0]) & box.free(point.z, point.gradient)
            return point.value, jnp.sum(jnp.where(inside, point.gradient, 0) * tangents[0])

        # In 64-bit mode optax's line searches take double-precision steps, whatever the parameters' type.
        return lambda z: value(z.astype(box.lower.dtype))

    return within
