"""How an algorithm runs its kernels, so that it is written once for a batch and for `jit`.

A *kernel* is a pure function of one data set, and a *lane* is one data set's place in a batch. An algorithm is a
Python function that calls kernels and loops over them through `Lanes`. It hands values from one kernel to the next
without looking inside them, and steers by *flags*, which hold a truth value for each lane.

`host.HostLanes` compiles each kernel on its own and loops in Python. `TRACED` leaves everything in the caller's trace.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from typing import Annotated, Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

T = TypeVar("T")

Held = Annotated[T, "a handle, which only a kernel or `Lanes.read` can open"]

Flags = Any
"""A truth value for each lane. Combine flags with &, | and ~."""

AXIS = "data sets"
"""The name of the lanes' axis, for kernels that sum over data sets."""


class Lanes(ABC):
    """A kernel's positional arguments are held values, pytrees of those, flags or numbers.

    Its keywords are static and hashable. A kernel that returns a plain tuple gives a held value for each element.
    """

    everywhere: Flags

    @abstractmethod
    def common(self, tree: T) -> T:
        """Hold a pytree of arrays that is the same for every lane."""

    @abstractmethod
    def call(self, kernel: Callable[..., T], *arguments: Any, where: Flags = None, **static: Hashable) -> T:
        """`kernel(*arguments, **static)`. In lanes that `where` leaves out, results mean nothing and flags are off."""

    @abstractmethod
    def update(
        self, kernel: Callable[..., tuple], state: tuple, *arguments: Any, where: Flags, **static: Hashable
    ) -> Any:
        """`kernel(*state, *arguments, **static)`, which returns the new state and then any further results.

        Lanes that `where` leaves out keep their state. The old state is used up, and no argument may refer to it.
        """

    @abstractmethod
    def view(self, function: Callable[..., T], *arguments: Any, **static: Hashable) -> T:
        """`function(*arguments, **static)`, computed within each kernel that takes it. It may be any object."""

    @abstractmethod
    def read(self, value: T) -> T:
        """The numbers of a kernel's result, such as flags."""

    @abstractmethod
    def repeat(
        self, body: Callable[[Any, T, Flags], tuple[T, Flags]], state: T, running: Flags, *, leaving: float = 0
    ) -> tuple[T, Flags]:
        """`state, running = body(turn, state, running)`, while any lane runs.

        A batch may stop early, once only the share `leaving` of the lanes that began is still running.
        """

    @abstractmethod
    def when(self, needed: Flags, procedure: Callable[..., T], otherwise: T, *operands: Any, usual: bool = False) -> T:
        """`procedure(*operands)` if any lane needs it. It must itself leave the other lanes as `otherwise` has them.

        Unless it is `usual`, its kernels are compiled only once they are needed.
        """

    def scanning(self) -> "Lanes":
        """For kernels whose lanes share much of their work, and so run best with more of them at once."""
        return self

    def anywhere(self, flags: Flags) -> bool:
        """False only if the flags are known to be off in every lane."""
        return True


class _TracedLanes(Lanes):
    """One lane, whose values are ordinary pytrees."""

    everywhere = np.True_

    def common(self, tree: T) -> T:
        return tree

    def call(self, kernel: Callable[..., T], *arguments: Any, where: Flags = None, **static: Hashable) -> T:
        results = kernel(*arguments, **static)
        if where is None or where is self.everywhere:
            return results
        return jax.tree.map(lambda leaf: _masked(where, leaf), results)

    def update(
        self, kernel: Callable[..., tuple], state: tuple, *arguments: Any, where: Flags, **static: Hashable
    ) -> Any:
        results = kernel(*state, *arguments, **static)
        if where is self.everywhere:
            return results
        kept = jax.tree.map(lambda new, old: jnp.where(where, new, old), results[: len(state)], state)
        return *kept, *jax.tree.map(lambda leaf: _masked(where, leaf), results[len(state) :])

    def view(self, function: Callable[..., T], *arguments: Any, **static: Hashable) -> T:
        return function(*arguments, **static)

    def read(self, value: T) -> T:
        return value

    def repeat(
        self, body: Callable[[Any, T, Flags], tuple[T, Flags]], state: T, running: Flags, *, leaving: float = 0
    ) -> tuple[T, Flags]:
        def one_turn(carry: tuple) -> tuple:
            turn, state, _ = carry
            return turn + 1, *body(turn, state, self.everywhere)

        # Once the state is batched wherever the flag is, a `vmap` traces the body once, not until that has spread.
        state = jax.tree.map(lambda leaf: jnp.where(running, leaf, leaf), state)
        return lax.while_loop(lambda carry: carry[2], one_turn, (jnp.int32(0), state, jnp.asarray(running)))[1:]

    def when(self, needed: Flags, procedure: Callable[..., T], otherwise: T, *operands: Any, usual: bool = False) -> T:
        if isinstance(needed, np.bool):
            return procedure(*operands) if needed else otherwise
        return replace_if(needed, procedure, otherwise, *operands)


TRACED: Lanes = _TracedLanes()


def replace_if(needed: Any, compute: Callable[..., T], default: T, *operands: object) -> T:
    """`compute(*operands)` if needed. Unlike `lax.cond`, it is skipped if no lane of a `vmap` needs it."""

    def body(state: tuple[Any, T]) -> tuple[Any, T]:
        # The barrier ties the work to the loop's state, so that the compiler cannot hoist it out.
        pending, held = lax.optimization_barrier((state[0], operands))
        return ~pending, compute(*held)

    return lax.while_loop(lambda state: state[0], body, (needed, default))[1]


def _masked(where: Flags, leaf: Any) -> Any:
    return where & leaf if jnp.result_type(leaf) == jnp.bool else leaf
