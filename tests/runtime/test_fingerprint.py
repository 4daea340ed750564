"""Keys that differ have different fingerprints, and what cannot be recognised in another process has none."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import lax
from jax.extend.core import Primitive

from jaxev import Free, Model, Term, fit, noise, priors, terms
from jaxev._model.criterion import Criterion
from jaxev._model.layout import Role
from jaxev._model.part import Ref
from jaxev._model.program import record
from jaxev._runtime.fingerprint import OpaqueError, fingerprint

LONG = np.arange(5000.0)


def program(fn):
    return record(fn, [jax.ShapeDtypeStruct((4,), np.float32)])[0]


def test_values_that_python_finds_equal_or_prints_alike_are_told_apart():
    values = [
        *(
            None,
            0,
            0.0,
            -0.0,
            False,
            1,
            1.0,
            True,
            1 + 0j,
            "1",
            b"1",
            "None",
            np.float32(1),
            np.float64(1),
            np.int64(1),
        ),
        *((), [], {}, frozenset(), (1,), [1], ((1,),), (1, 2), ((1,), 2), (1, (2,)), ("a", "b"), ("a', 'b",), {1: 2}),
        *(np.dtype("f4"), np.dtype("f8"), np.dtype("i8"), np.dtype(">f8"), float, np.float64, jnp.float64, "float64"),
        *(LONG, np.where(LONG == 2500, 0, LONG), LONG.reshape(50, 100), LONG.view(np.int64), np.array(1.0)),
        *(
            Ref("a"),
            Ref("a", True),
            ("a", False),
            Role.BASIS,
            Role.SCALE,
            Criterion.named("profile"),
            Criterion.named("restricted"),
            "profile",
            slice(1),
            range(1),
        ),
        *(fit, terms.constant, functools.partial(fit, 1), functools.partial(fit, x=1), noise.White, noise.Poisson),
        *(jax.ShapeDtypeStruct((2,), "f4"), jax.ShapeDtypeStruct((2,), "f4", weak_type=True), jax.devices()[0]),
        *map(jax.tree.structure, [0, None, (0,), [0], {"a": 0}, {"b": 0}, (0, None), (None, 0), noise.White(1.0)]),
    ]
    assert len(set(map(fingerprint, values))) == len(values)


def test_equal_models_have_one_fingerprint():
    def structure(power):
        return jax.tree.structure(
            Model(terms.constant(prior=priors.Gaussian(2.0)), Term(jnp.power, power=power), noise=noise.White(1.0))
        )

    assert fingerprint(structure(2.0)) == fingerprint(structure(3.0))
    assert len({fingerprint(structure(power)) for power in (1, True, 1.0, 2)}) == 4


class Pair(NamedTuple):
    first: int


@dataclass(frozen=True)
class Keyed:
    cache_key: int


class OwnNoise(noise.White):
    pass


@pytest.mark.parametrize(
    "value",
    [
        lambda x: x,
        program,
        functools.wraps(fit)(lambda: None),
        functools.partial(program, 1),
        Pair(1),
        Keyed(1),
        jax.tree.structure(OwnNoise(1.0)),
        jax.tree.structure(Pair(1)),
        optax.adam(0.1),
        np.array([program]),
        Free(0, 1),
        object(),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_belongs_to_the_user_has_no_fingerprint(value):
    with pytest.raises(OpaqueError):
        fingerprint(("step", value))


def with_rule(slope):
    fn = jax.custom_jvp(lambda x: jnp.sin(x))
    fn.defjvp(lambda values, tangents: (jnp.sin(values[0]), slope * tangents[0]))
    return fn


def with_backward_rule(x):
    fn = jax.custom_vjp(lambda x: jnp.sin(x))
    fn.defvjp(lambda x: (jnp.sin(x), None), lambda _, cotangent: (cotangent,))
    return fn(x)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (lambda x: x * 2, lambda x: x * 2.0000002),
        (lambda x: x**2, lambda x: x**3),
        (lambda x: lax.cumsum(x), lambda x: lax.cumsum(x, reverse=True)),
        (lambda x: lax.broadcast(np.float32(1), (4,)), lambda x: lax.broadcast(np.float32(1).view(np.int32), (4,))),
        # The same steps and the same last slot, which is the sort's first result in one and its second in the other.
        (lambda x: lax.sort((x * x, x, lax.neg(x))[:2])[0], lambda x: lax.sort((x * x, x))[1]),
        (with_rule(1.0), with_rule(2.0)),
        (lambda x: lax.cond(x[0] > 0, jnp.sin, jnp.cos, x), lambda x: lax.cond(x[0] > 0, jnp.sin, jnp.tan, x)),
    ],
)
def test_programs_that_differ_are_told_apart(first, second):
    assert program(first) != program(second)
    assert fingerprint(program(first)) != fingerprint(program(second))
    assert fingerprint(program(first)) == fingerprint(program(first))


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: jnp.where(x > 0, jnp.exp(-x), 0) / jnp.sqrt(x).sum(),
        lambda x: jnp.convolve(x, jnp.ones(3), "same") @ jnp.eye(4),
        lambda x: jnp.sort(x)[jnp.array([0, 2])],
        lambda x: jnp.stack([jnp.tanh(x), jax.nn.softplus(x), jax.nn.sigmoid(x), jax.scipy.special.erfc(x)], axis=1),
        lambda x: jnp.hypot(x, jax.scipy.special.ndtr(x)),
        lambda x: jnp.fft.irfft(jnp.fft.rfft(x.at[0].add(1.0))),
    ],
)
def test_ordinary_functions_have_fingerprints(fn):
    assert fingerprint(program(fn)) == fingerprint(program(fn))


def straight_through(x):
    fn = jax.custom_jvp(jnp.abs)
    fn.defjvps(lambda tangent, *_: tangent)
    return fn(x)


def own_primitive(x):
    primitive = Primitive("sin")
    primitive.def_abstract_eval(lambda x: x)
    return primitive.bind(x)


@pytest.mark.parametrize(
    "fn",
    [
        jax.jit(with_rule(1.0)),
        jax.jit(straight_through),
        with_backward_rule,
        own_primitive,
        lambda x: jax.pure_callback(np.sin, jax.ShapeDtypeStruct(x.shape, x.dtype), x),
        lambda x: lax.custom_root(lambda y: y - x, x, lambda _, y: y, lambda _, y: y),
    ],
)
def test_a_program_that_runs_code_which_it_does_not_show_has_no_fingerprint(fn):
    with pytest.raises(OpaqueError):
        fingerprint(program(fn))
