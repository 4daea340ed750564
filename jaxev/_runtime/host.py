"""Lanes whose kernels are compiled one by one and looped from Python. Each pass computes only the lanes that run."""

import copy
import math
from collections.abc import Callable, Hashable
from threading import Event
from typing import Any, TypeVar

import jax
import numpy as np

from jaxev._runtime.forms import Form, Given, Packed, Value, View
from jaxev._runtime.hardware import PACKED_ELEMENTS, Plan
from jaxev._runtime.lanes import Flags, Lanes
from jaxev._runtime.programs import Mode, Program, Shape, program

T = TypeVar("T")

_ALIGNMENT = 64
"""XLA reads a NumPy array in place if its address is a multiple of this."""


class StoppedError(Exception):
    """Another thread of the same call has failed or been interrupted."""


class HostLanes(Lanes):
    """One block of a batch, on one device. Flags are NumPy arrays. Use it under `precision.concretely`."""

    def __init__(self, plan: Plan, count: int, device: Any, stopped: Event | None = None):
        """`count` of the plan's `capacity` lanes are in use."""
        self.plan, self.count, self.device, self._stopped = plan, count, device, stopped
        self.mode = Mode.TOGETHER if plan.together else Mode.ALONE if plan.capacity == 1 else Mode.CHOSEN
        self.everywhere = np.arange(plan.capacity) < count
        self.before_waiting: list[Callable[[], Any]] = []
        """What to do, once, before it first waits for the compiler."""

    def common(self, tree: T, *, has_data: bool = False) -> T:
        leaves, structure = jax.tree.flatten(tree)
        leaves = [leaf if self._stays_on_device(leaf) else np.asarray(leaf) for leaf in leaves]
        small = tuple(type(a) is np.ndarray and a.dtype.kind == "f" and a.size <= PACKED_ELEMENTS for a in leaves)
        form = Given.of(structure, tuple((leaf.shape, leaf.dtype) for leaf in leaves), small, False, has_data)
        packed = [leaf.ravel() for leaf, is_small in zip(leaves, small, strict=True) if is_small]
        loose = [self._placed(leaf) for leaf, is_small in zip(leaves, small, strict=True) if not is_small]
        return Value(form, (np.concatenate(packed), *loose) if packed else tuple(loose))  # type: ignore[return-value]

    def members(self, tree: T, *, has_data: bool = True) -> T:
        """Hold a pytree of arrays that have a row for each lane in use."""
        if self.mode is Mode.ALONE:
            return self.common(jax.tree.map(lambda rows: self._filled(rows)[0], tree), has_data=has_data)
        leaves, structure = jax.tree.flatten(tree)
        shapes = tuple((leaf.shape[1:], leaf.dtype) for leaf in leaves)
        form = Given.of(structure, shapes, (False,) * len(leaves), True, has_data)
        return Value(form, tuple(self._placed(self._filled(leaf)) for leaf in leaves))  # type: ignore[return-value]

    def for_one_call(self, rows: np.ndarray) -> Any:
        """As `members`, for an array that is read once. It goes with the call, which is faster than `device_put`."""
        alone = self.mode is Mode.ALONE
        form = Given.of(jax.tree.structure(0), ((rows.shape[1:], rows.dtype),), (False,), not alone, True)
        return Value(form, (rows[0] if alone else self._filled(rows),))

    def call(self, kernel: Callable[..., T], *arguments: Any, where: Flags = None, **static: Hashable) -> T:
        return self._run(kernel, 0, arguments, self.everywhere if where is None else where, static)

    def update(
        self, kernel: Callable[..., tuple], state: tuple, *arguments: Any, where: Flags, **static: Hashable
    ) -> Any:
        return self._run(kernel, len(state), state + arguments, where, static)

    def view(self, function: Callable[..., T], *arguments: Any, **static: Hashable) -> T:
        forms, arrays = self._spread(arguments)
        return Value(View.of(function, forms, tuple(static.items())), arrays)  # type: ignore[return-value]

    def read(self, value: Any) -> Any:
        return value.form.unpack(self.table(value))

    def table(self, value: Any) -> np.ndarray:
        """A result's row for every lane, those that are not in use too."""
        rows = np.asarray(value.arrays[0])
        return rows[None] if self.mode is Mode.ALONE else rows

    def repeat(
        self, body: Callable[[Any, T, Flags], tuple[T, Flags]], state: T, running: Flags, *, leaving: float = 0
    ) -> tuple[T, Flags]:
        turn, few = np.int32(0), leaving * np.count_nonzero(running)
        while np.count_nonzero(running) > few:
            state, running = body(turn, state, running)
            turn += 1
        return state, running

    def when(self, needed: Flags, procedure: Callable[..., T], otherwise: T, *operands: Any, usual: bool = False) -> T:
        return procedure(*operands) if self.anywhere(needed) else otherwise

    def anywhere(self, flags: Flags) -> bool:
        return bool(np.count_nonzero(flags))

    def scanning(self) -> "HostLanes":
        other = copy.copy(self)
        other.plan = self.plan._replace(chunk=self.plan.scan_chunk)
        return other

    def _run(self, kernel: Callable, updated: int, arguments: tuple, where: np.ndarray, static: dict) -> Any:
        code, arrays = self._program(kernel, updated, arguments, static)
        if self.before_waiting and not code.is_ready:
            self.before_waiting.pop()()
        tables: list
        if self.mode is Mode.CHOSEN:
            tables = code.run(*arrays, _order(where))
        elif self.mode is Mode.TOGETHER:
            tables = code.run(*arrays, where)
        elif where[0]:
            tables = code.run(*arrays)
        else:
            tables = [*arrays[:updated], *(np.zeros(*form.slots[0][:2]) for form in code.results[updated:])]
        return _values(code, tables)

    def _program(self, kernel: Callable, updated: int, arguments: tuple, static: dict) -> tuple[Program, tuple]:
        """Also returns the arguments' arrays."""
        if self._stopped is not None and self._stopped.is_set():
            raise StoppedError
        plan, (forms, arrays) = self.plan, self._spread(arguments)
        chunk = 1
        if self.mode is Mode.CHOSEN:
            chunk = plan.chunk if any(form.has_data for form in forms) else plan.small_chunk
        shape = Shape(updated, self.mode, plan.capacity, chunk)
        return program(kernel, forms, tuple(static.items()), shape, self.device), arrays

    def _spread(self, arguments: tuple) -> tuple[tuple[Form, ...], tuple]:
        """The form of each argument, and all their arrays."""
        forms: list[Form] = []
        arrays: list = []
        for argument in arguments:
            form, own = argument if type(argument) is Value else self._held(argument)
            forms.append(form)
            arrays += own
        return tuple(forms), tuple(arrays)

    def _held(self, argument: Any) -> Any:
        """A NumPy vector holds flags. Any other number is common to the lanes."""
        if type(argument) is not np.ndarray:
            leaves, structure = jax.tree.flatten(argument, lambda node: type(node) is Value)
            if leaves and not any(type(leaf) is Value for leaf in leaves):
                return self.common(argument)
            return self.view(_assembled, *leaves, structure=structure)
        rows = argument.astype(float)
        form = Packed.of(jax.tree.structure(0), (((), argument.dtype),), True)
        return Value(form, (rows if self.mode is Mode.ALONE else rows[:, None],))

    def _stays_on_device(self, array: Any) -> bool:
        return self.device.platform != "cpu" and isinstance(array, jax.Array)

    def _placed(self, array: Any) -> Any:
        """A small NumPy array is passed with each call, which is faster than `device_put`."""
        is_small = type(array) is np.ndarray and array.size <= PACKED_ELEMENTS
        return array if is_small else jax.device_put(array, self.device)

    def _filled(self, rows: Any) -> Any:
        """With a row for every lane."""
        spare = self.plan.capacity - len(rows)
        if self._stays_on_device(rows):
            return jax.numpy.pad(rows, [(0, spare)] + [(0, 0)] * (rows.ndim - 1)) if spare else rows
        if not spare:
            return np.asarray(rows)
        shape = (self.plan.capacity, *rows.shape[1:])
        size = math.prod(shape) * rows.dtype.itemsize
        memory = np.empty(size + _ALIGNMENT, np.uint8)
        filled = memory[-memory.ctypes.data % _ALIGNMENT :][:size].view(rows.dtype).reshape(shape)
        filled[: len(rows)] = rows
        return filled


class Rehearsal(HostLanes):
    """Goes once through an algorithm's loops and usual branches, to start compiling its kernels. It runs none."""

    def table(self, value: Any) -> np.ndarray:
        return np.zeros((self.plan.capacity, *value.form.slots[0].shape))

    def repeat(
        self, body: Callable[[Any, T, Flags], tuple[T, Flags]], state: T, running: Flags, *, leaving: float = 0
    ) -> tuple[T, Flags]:
        return body(np.int32(0), state, running)

    def when(self, needed: Flags, procedure: Callable[..., T], otherwise: T, *operands: Any, usual: bool = False) -> T:
        return procedure(*operands) if usual else otherwise

    def _run(self, kernel: Callable, updated: int, arguments: tuple, where: np.ndarray, static: dict) -> Any:
        code, _ = self._program(kernel, updated, arguments, static)
        return _values(code, [None] * len(code.results))

    def _placed(self, array: Any) -> Any:
        return array

    def _filled(self, rows: Any) -> Any:
        return np.broadcast_to(np.zeros((), rows.dtype), (self.plan.capacity, *rows.shape[1:]))


def _values(code: Program, tables: list) -> Any:
    values = [Value(form, (table,)) for form, table in zip(code.results, tables, strict=True)]
    return tuple(values) if code.is_tuple else values[0]


def _assembled(*leaves: Any, structure: Any) -> Any:
    return structure.unflatten(leaves)


def _order(where: np.ndarray) -> np.ndarray:
    chosen = np.flatnonzero(where)
    order = np.full(len(where) + 1, chosen[-1] if len(chosen) else 0, np.int32)
    order[: len(chosen)], order[-1] = chosen, len(chosen)
    return order
