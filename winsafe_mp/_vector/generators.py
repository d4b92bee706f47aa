"""Give each env of a worker the global random generators that it would have in a process of its own.

An env gets a state of its own once it has used a generator. Until then a turn costs one comparison.
"""

from __future__ import annotations

import ctypes
import functools
import operator
import os
import pickle
import random
import sys
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from .._base import log

_TWISTER_BYTES = 624 * 4 + 4  # The key, and the position in it.


def _memory(owner: object, kind: type | None = None) -> Any:
    """Return a view of a native object's fields. Its own calls for its state cost more than a light step."""
    start, end = object.__basicsize__, (kind or type(owner)).__basicsize__  # Without the reference count.
    view: Any = (ctypes.c_char * (end - start)).from_address(id(owner) + start)
    view.keeps = owner
    return view


def _always() -> bool:
    return True


def _watch(*views: Any) -> Callable[[], bool]:
    """Return a test for any change in these views from now on."""
    return functools.partial(operator.ne, tuple(map(bytearray, views)), views)


class _Generator:
    """A global generator, and the states of it that are not in use.

    `is_fixed` says that every worker begins with the same state, so every env must. Otherwise each env is
    seeded anew.
    """

    def __init__(self, is_fixed: bool) -> None:
        self._is_fixed, self._first, self._seeds = is_fixed, self.get(), random.Random(self.describe())
        self.saved: dict[int | None, Any] = {}  # By env. Under None is the state for those that have none.
        self._owner: int | None = None  # Whose state is in use.
        self.is_used: Callable[[], bool] = _always

    def turn(self, previous: int, index: int) -> None:
        saved = self.saved
        if self._owner is None and self.is_used():
            self._owner, saved[previous] = previous, saved.pop(None, None)
        if (owner := index if index in saved else None) == self._owner:
            return
        saved[self._owner], self._owner = self.get(), owner
        if owner not in saved:
            return self.begin()
        self.set(saved[owner])
        if owner is None:
            self.is_used = self.watch()

    def begin(self) -> None:
        """Set the state with which an env begins."""
        self.set(self._first)
        if not self._is_fixed:  # Also for the first env, whose own seed might otherwise change nothing.
            self.seed(self._seeds.getrandbits(64))
        self.is_used = self.watch()

    def has_seed(self, number: int) -> bool:
        state, now = self.get(), self.describe()
        self.seed(number)
        is_same = self.describe() == now
        self.set(state)
        return is_same

    def describe(self) -> bytes:
        """Return what is equal in two processes if their generators have been given the same state."""
        return pickle.dumps(self.get())

    def get(self) -> Any:
        raise NotImplementedError

    def set(self, state: Any) -> None:
        raise NotImplementedError

    def seed(self, number: int) -> None:
        raise NotImplementedError

    def watch(self) -> Callable[[], bool]:
        """Return a test for any use from now on."""
        raise NotImplementedError


class _Random(_Generator):
    def __init__(self, is_fixed: bool) -> None:
        self._shared: Any = random.getstate.__self__  # type: ignore[attr-defined]
        self._twister = _memory(self._shared, random.Random.__base__)  # It holds only numbers.
        super().__init__(is_fixed)

    def get(self) -> Any:
        return self._twister.raw, self._shared.gauss_next

    def set(self, state: Any) -> None:
        self._twister.raw, self._shared.gauss_next = state

    def seed(self, number: int) -> None:
        self._shared.seed(number)

    def watch(self) -> Callable[[], bool]:
        return _watch(self._twister) if self._shared.gauss_next is None else _always


class _NumPy(_Generator):
    """A state is the Mersenne Twister's bytes, and the unused one of a pair of normal numbers, if any.

    For another bit generator, it is that object and NumPy's own form of the state.
    """

    def __init__(self, is_fixed: bool) -> None:
        self._shared: Any = np.random.get_state.__self__  # type: ignore[attr-defined]
        self._bits: Any = None
        self._form = self._shared.get_state(legacy=False)
        if type(self._shared._bit_generator) is np.random.MT19937:
            self._bits = self._shared._bit_generator
            self._twister = (ctypes.c_char * _TWISTER_BYTES).from_address(self._bits.ctypes.state_address)
            self._form["state"]["key"] = self._form["state"]["key"].tolist()  # A list is set much faster.
            self._may_have_normal = _always if self._form["has_gauss"] else _watch(_memory(self._shared))
        super().__init__(is_fixed)

    def describe(self) -> bytes:
        return pickle.dumps(self._shared.get_state(legacy=False))

    def get(self) -> Any:
        if self._shared._bit_generator is not self._bits:
            return self._shared._bit_generator, self._shared.get_state(legacy=False)
        raw, normal = self._twister.raw, None
        if self._may_have_normal():
            drawn = self._shared.standard_normal()
            normal = drawn if self._twister.raw == raw else None
            self.set((raw, normal))
        return raw, normal

    def set(self, state: Any) -> None:
        first, second = state
        if (bits := self._bits if isinstance(first, bytes) else first) is not self._shared._bit_generator:
            np.random.set_bit_generator(bits)  # type: ignore[attr-defined, unused-ignore]
        if bits is first:
            self._shared.set_state(second)
            return
        if second is not None or self._may_have_normal():
            self._shared.set_state(self._form | {"has_gauss": second is not None, "gauss": second or 0.0})
        self._twister.raw = first

    def seed(self, number: int) -> None:
        np.random.seed(divmod(number, 1 << 32) if number >> 32 else number)

    def watch(self) -> Callable[[], bool]:
        return _watch(_memory(self._shared), _memory(self._shared._bit_generator))


class _Torch(_Generator):
    """Its draws cannot be seen cheaply. That is no loss unless it is seeded: unseeded envs can share it."""

    def __init__(self, is_fixed: bool) -> None:
        self._shared = sys.modules["torch"].default_generator
        super().__init__(is_fixed)

    def describe(self) -> bytes:
        return b"%d" % self._shared.initial_seed()

    def get(self) -> Any:
        return self._shared.get_state()

    def set(self, state: Any) -> None:
        self._shared.set_state(state)

    def seed(self, number: int) -> None:
        self._shared.manual_seed(number)

    def watch(self) -> Callable[[], bool]:
        ask, seed = self._shared.initial_seed, self._shared.initial_seed()
        return _always if self._is_fixed else lambda: ask() != seed


def _kinds() -> list[type[_Generator]]:
    return [_Random, _NumPy, *[_Torch] * hasattr(sys.modules.get("torch"), "default_generator")]


def describe_generators() -> set[tuple[str, bytes]]:
    return {(kind.__name__, kind(False).describe()) for kind in _kinds()}


class Generators:
    """All global generators of a worker. `fixed` is what `describe_generators` gives in every worker."""

    def __init__(self, index: int, fixed: Collection[tuple[str, bytes]]) -> None:
        self._index, names = index, dict(fixed)
        self._seeded_with_pid = 0
        self._all = [kind(kind.__name__ in names) for kind in _kinds()]
        for each in self._all:
            each.begin()

    def after_build(self) -> None:
        self._seeded_with_pid += any(each.has_seed(os.getpid()) for each in self._all if each.is_used())
        if self._seeded_with_pid == 2:
            log.tell_parent(
                "envs that share a worker are seeded with its process id, so they draw the same numbers. "
                "In place of os.getpid(), seed with None or with the env's index."
            )

    def turn_to(self, index: int) -> None:
        if len(self._all) < 3 and "torch" in sys.modules:  # The last env has imported it.
            self._all += [kind(False) for kind in _kinds()[2:]]
        previous, self._index = self._index, index
        for each in self._all:
            if each.saved or each.is_used():
                each.turn(previous, index)
