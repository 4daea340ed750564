"""The arithmetic that a function did when JAX traced it, as a list of steps that can be compared and run again.

Whatever the function read from globals, closures, classes or helpers is in those steps or among their constants. So
two equal programs compute the same thing, and compiled code is kept by program, never by the function's identity.
"""

import itertools
from collections.abc import Callable, Hashable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Primitive, primitives

from jaxev._linalg.guarded import guarded, quotient_slope
from jaxev._linalg.radians import cos_sin
from jaxev._runtime.hardware import on_cpu

_ARITHMETIC = {"mul", "div", "pow", "integer_pow", "square", "sqrt", "rsqrt", "cbrt"}
_EXPONENTIAL = {"exp", "exp2", "expm1", "log", "log1p", "logistic", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"}
_CIRCULAR = {"sin", "cos", "tan", "asin", "acos", "atan", "atan2"}
_SPECIAL = {"erf", "erfc", "erf_inv", "lgamma", "digamma", "igamma", "igammac", "bessel_i0e", "bessel_i1e"}
_GUARDED = _ARITHMETIC | _EXPONENTIAL | _CIRCULAR | _SPECIAL
"""The operations whose slope can be infinite or NaN at a point that the result does not depend on."""

_PLAIN = {"add", "sub", "neg", "abs", "max", "min", "sign", "select_n", "convert_element_type", "broadcast_in_dim"}
_PLAIN |= {"eq", "ne", "lt", "le", "gt", "ge", "and", "or", "not", "is_finite"}
"""The other operations that take each entry on its own."""

_BODIES = {"scan": "jaxpr", "while": "body_jaxpr", "cond": "branches"}
"""Where a loop or a branch holds its body."""

_JAX = str(Path(jax.__file__).parent)
_JAX_FUNCTIONS = [
    str(Path(_JAX, "_src", part))
    for part in ("numpy", "nn", "scipy/special.py", "lax/other.py", "lax/lax.py", "lax/erf.py")
]
"""Where JAX defines functions whose custom derivatives call nothing of the user's."""

_OCCASION, _OCCASIONS = jax.make_user_context(), itertools.count()
"""JAX remembers no trace from a context with another value."""


class Step(NamedTuple):
    equation: JaxprEqn
    operands: tuple
    """Each is the number of a slot, or a `Literal`."""
    results: tuple[int, ...]
    nested: bool
    """Whether it comes from within `jax.jit`, a loop or a custom derivative."""


class Program:
    """Values stand in numbered slots. The arguments fill the first ones.

    Attributes:
        constants: The slot of each array that the function captured.
        results: The shapes and types of what it returns.
        reads: Whether the result depends on each argument.
        calls_back: Whether JAX may have supplied a part of the user's code from its memory of an earlier trace.
    """

    def __init__(self, closed: ClosedJaxpr, captured: list, nested: bool = False):
        """The values of the constants are appended to `captured`, and not kept."""
        self.steps: list[Step] = []
        self.constants: list[int] = []
        self.calls_back = False
        self._slots = len(closed.in_avals)
        self.outputs = self._inline(closed, range(self._slots), captured, nested)
        self.types = [value.dtype for value in (*closed.in_avals, *captured)]
        self.results = closed.out_avals
        needed = self._prune()
        self.reads = tuple(slot in needed for slot in range(len(closed.in_avals)))
        shapes = tuple((value.shape, value.dtype) for value in (*closed.in_avals, *captured))
        self._key = shapes, tuple(self.constants), tuple(map(_step_key, self.steps)), _operands_key(self.outputs)
        self._hash = hash(self._key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Program) and self._key == other._key

    def __repr__(self) -> str:
        return f"Program{self._key}"

    @property
    def cache_key(self) -> tuple:
        """Stands for it on disk. A primitive that runs code which the key does not show leaves it no fingerprint."""
        return self._key, [step.equation.primitive for step in self.steps if _hides_code(step)]

    def _new_slots(self, count: int) -> tuple[int, ...]:
        self._slots += count
        return tuple(range(self._slots - count, self._slots))

    def _inline(self, closed: ClosedJaxpr, arguments: Sequence, captured: list, nested: bool) -> list:
        jaxpr, constants = closed.jaxpr, self._new_slots(len(closed.consts))
        self.constants += constants
        captured += [value if isinstance(value, jax.Array) else np.asarray(value) for value in closed.consts]
        slots: dict[Any, Any] = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

        def find(variables: Sequence) -> list:
            return [variable if isinstance(variable, Literal) else slots[variable] for variable in variables]

        for equation in jaxpr.eqns:
            results: Sequence
            self.calls_back |= _calls_back(equation)
            if equation.primitive.name == "jit":
                results = self._inline(equation.params["jaxpr"], find(equation.invars), captured, nested=True)
            else:
                results = self._new_slots(len(equation.outvars))
                self.steps.append(Step(equation, tuple(find(equation.invars)), results, nested))
            slots.update(zip(equation.outvars, results, strict=True))
        return find(jaxpr.outvars)

    def _prune(self) -> set[int]:
        """Drop the steps that nothing depends on. Returns the slots that the rest need."""
        needed, kept = {slot for slot in self.outputs if isinstance(slot, int)}, []
        for step in reversed(self.steps):
            if step.equation.effects or needed.intersection(step.results):
                needed.update(slot for slot in step.operands if isinstance(slot, int))
                kept.append(step)
        self.steps = kept[::-1]
        return needed

    @property
    def operations(self) -> set[str]:
        return {step.equation.primitive.name for step in self.steps}

    def run(self, arguments: Sequence, constants: Sequence) -> list[Array]:
        """The results, with finite derivatives. An argument that is not read may be None."""
        numbers = [*range(len(arguments)), *self.constants]
        given = zip(numbers, [*arguments, *constants], self.types, strict=True)
        slots = {slot: _as_type(value, dtype) for slot, value, dtype in given if value is not None}

        def read(operand: Any) -> Any:
            return slots[operand] if isinstance(operand, int) else operand.val

        for step in self.steps:
            results = _operation(step)(*map(read, step.operands))
            results = results if step.equation.primitive.multiple_results else [results]
            slots.update(zip(step.results, results, strict=True))
        return [jnp.asarray(read(output)) for output in self.outputs]


def record(fn: Callable[..., Any], arguments: Sequence[jax.ShapeDtypeStruct]) -> tuple[Program, tuple]:
    """Trace the function afresh. Returns its program, and the arrays that it captured."""

    def trace() -> tuple[Program, tuple]:
        captured: list = []
        # JAX remembers the traces of a function that it has seen, so it is given a new one. Nothing is compiled.
        with jax.log_compiles(False), jax.default_matmul_precision("highest"):
            return Program(jax.make_jaxpr(lambda *values: fn(*values))(*arguments), captured), tuple(captured)

    program, captured = trace()
    if not program.calls_back:
        return program, captured
    # This traces all of jax.numpy's own functions again too, which takes several times as long.
    with _OCCASION(next(_OCCASIONS)):
        return trace()


def _calls_back(equation: JaxprEqn) -> bool:
    """Whether it is a loop, a branch or a `jax.jit` that may hold a function of the user's."""
    name, params = equation.primitive.name, equation.params
    if name == "jit":
        return "piecewise" in params["name"] or _JAX not in params["jaxpr"].jaxpr.debug_info.func_src_info
    return name in ("scan", "while", "cond", "checkpoint", "remat", "remat2")


def contents(array: Any) -> Hashable:
    """Equal for equal arrays. A traced one has no values, and equals no other."""
    if isinstance(array, jax.core.Tracer):
        return object()
    if jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
        array = jax.random.key_data(array)
    return np.asarray(array).tobytes()


def _apply(equation: JaxprEqn, *operands: Any) -> Any:
    return equation.primitive.bind(*operands, **equation.primitive.get_bind_params(equation.params))


def _operation(step: Step) -> Callable:
    name, operation = step.equation.primitive.name, partial(_apply, step.equation)
    if name in _BODIES:
        bodies = jax.tree.map(_guarded_body, step.equation.params[_BODIES[name]])
        return partial(_apply, step.equation.replace(params=step.equation.params | {_BODIES[name]: bodies}))
    if name == "custom_jvp_call" and _is_elementwise(step.equation):
        return lambda *operands: [guarded(lambda *values: operation(*values)[0])(*operands)]
    if name in ("sin", "cos") and _shape_of(step.equation.outvars[0]).dtype == np.float64 and on_cpu():
        return guarded(lambda angle: cos_sin(angle)[name == "sin"])
    if name not in _GUARDED or not jnp.issubdtype(_shape_of(step.equation.outvars[0]).dtype, jnp.inexact):
        return operation
    factors = {"mul": step.operands, "div": step.operands[1:]}.get(name, ())
    if any(isinstance(factor, Literal) and 0 < abs(factor.val) < np.inf for factor in factors):
        return operation
    return guarded(operation, quotient_slope if name == "div" else None)


def _guarded_body(closed: ClosedJaxpr) -> ClosedJaxpr:
    """The body of a loop or a branch, with finite derivatives."""
    captured: list = []
    program = Program(closed, captured, nested=True)
    shapes = [jax.ShapeDtypeStruct(v.shape, v.dtype, weak_type=v.weak_type) for v in closed.in_avals]
    body = jax.make_jaxpr(lambda *arguments: program.run(arguments, captured))(*shapes)
    # A body takes its constants as arguments, so one that has its own cannot stand in.
    return closed if len(body.consts) else body


def _is_elementwise(equation: JaxprEqn) -> bool:
    """Whether a function with a custom derivative, such as xlogy, takes each entry on its own."""
    inner = Program(equation.params["call_jaxpr"], [], nested=True)
    shapes = [_shape_of(variable) for variable in (*equation.invars, *equation.outvars)]
    alike = all(s.shape in ((), shapes[-1].shape) and jnp.issubdtype(s.dtype, jnp.floating) for s in shapes)
    return (
        alike
        and len(equation.outvars) == 1
        and inner.operations <= _GUARDED | _PLAIN
        and not equation.params["num_consts"]
    )


def _as_type(value: Any, dtype: Any) -> Array:
    return value if isinstance(value, jax.Array) and value.dtype == dtype else jnp.asarray(value, dtype)


def _shape_of(variable: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(variable.aval.shape, variable.aval.dtype)


def _step_key(step: Step) -> Hashable:
    return step.equation.primitive.name, _operands_key(step.operands), step.results, _settings(step)


def _operands_key(operands: Sequence) -> Hashable:
    return tuple(o if isinstance(o, int) else (o.aval.dtype, *_array_key(np.asarray(o.val))) for o in operands)


def _array_key(array: np.ndarray) -> tuple:
    return array.dtype, array.shape, array.tobytes()


def _hides_code(step: Step) -> bool:
    """Whether it is a primitive from outside JAX, or has a derivative that is neither JAX's own nor in the key."""
    primitive = step.equation.primitive
    if primitive.name == "custom_jvp_call" and step.nested:
        return not _has_rule_of_jax(step.equation.params)
    return primitive.name.startswith("custom_vjp") or primitive not in _jax_primitives()


def _has_rule_of_jax(params: dict[str, Any]) -> bool:
    """`defjvps` hides where a rule was written, but a function private to JAX has no rule of the user's."""
    holders = params.get("jvp_jaxpr_fun"), params["call_jaxpr"].jaxpr
    rule, function = (getattr(getattr(holder, "debug_info", None), "func_src_info", "") for holder in holders)
    return any(place in rule or (place in function and function.startswith("_")) for place in _JAX_FUNCTIONS)


@cache
def _jax_primitives() -> set[Primitive]:
    modules = jax.lax, jax.lax.linalg, primitives
    return {value for module in modules for value in vars(module).values() if isinstance(value, Primitive)}


def _settings(step: Step) -> Hashable:
    """What an operation depends on besides its operands."""
    name, params = step.equation.primitive.name, step.equation.params
    if name == "custom_jvp_call" and not step.nested:
        return _setting_key(_custom_derivative(step.equation))
    if name in ("custom_jvp_call", "custom_vjp_call"):
        return _setting_key(params["call_jaxpr"])
    return _setting_key(params)


def _setting_key(value: Any) -> Hashable:
    if isinstance(value, ClosedJaxpr | Jaxpr):
        captured: list = []
        program = Program(value if isinstance(value, ClosedJaxpr) else ClosedJaxpr(value, ()), captured, nested=True)
        return program, *map(contents, captured)
    if isinstance(value, tuple | list):
        return tuple(map(_setting_key, value))
    if isinstance(value, dict):
        return tuple((name, _setting_key(item)) for name, item in value.items())
    if isinstance(value, np.ndarray):
        return _array_key(value)
    return value if isinstance(value, Hashable) else _Printed(repr(value))


class _Printed(str):
    """A setting that is known only as it prints, which is too little to find code on disk by."""


def _custom_derivative(equation: JaxprEqn) -> ClosedJaxpr:
    """A rule from `jax.custom_jvp` is the user's code too, so it is traced with the value."""
    shapes = list(map(_shape_of, equation.invars))
    first = equation.params["num_consts"]
    smooth = [i for i, shape in enumerate(shapes) if i >= first and jnp.issubdtype(shape.dtype, jnp.inexact)]

    def with_derivative(*operands: Array) -> Any:
        def of(moving: dict[int, Array]) -> Any:
            return _apply(equation, *(moving.get(i, operand) for i, operand in enumerate(operands)))

        moving = {i: operands[i] for i in smooth}
        return jax.jvp(of, (moving,), (moving,))

    return jax.make_jaxpr(with_derivative)(*shapes)
