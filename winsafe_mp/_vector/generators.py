"""Give each env of a worker the global random generators that it would have in a process of its own.

An env gets a state of its own once it has used a generator. Until then a turn costs one comparison.
"""

from __future__ import annotations

import ctypes
import pickle
import random
import sys
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

_TWISTER_BYTES = 624 * 4 + 4  # The key, and the position in it.


def _watch_memory(*objects: object) -> Callable[[], bool]:
    """Return a test for a change to these native objects. Asking for a state takes far longer."""
    start = object.__basicsize__  # The reference count comes before that.
    views = [
        (ctypes.c_char * (type(each).__basicsize__ - start)).from_address(id(each) + start)
        for each in objects
    ]
    first, last = bytearray(views[0]), bytearray(views[-1])
    # The default keeps the objects, and so their memory.
    return lambda kept=objects: first != views[0] or last != views[-1]  # type: ignore[misc, comparison-overlap]


class _Generator:
    """A global generator, and the states of it that are not in use. This base class is for `random`.

    `is_fixed` says that every worker begins with the same state, so every env must. Otherwise each env is
    seeded anew.
    """

    def __init__(self, *, is_fixed: bool = False) -> None:
        self._is_fixed, self._first, self._seeds = is_fixed, self.get(), random.Random(self.describe())
        self._saved: dict[int | None, Any] = {}  # By env. Under None is the state for those that have none.
        self._owner: int | None = None  # Whose state is in use.
        self._is_used = self.watch()

    def turn(self, previous: int, index: int) -> None:
        saved = self._saved
        if self._owner is None and self._is_used():
            self.give_to(previous)
        if (owner := index if index in saved else None) == self._owner:
            return
        saved[self._owner], self._owner = self.get(), owner
        self.set(saved.get(owner, self._first))
        if owner is None:
            if None not in saved and not self._is_fixed:
                self.seed(self._seeds.getrandbits(64))
            self._is_used = self.watch()

    def give_to(self, index: int) -> None:
        self._owner, self._saved[index] = index, self._saved.pop(None, None)

    def describe(self) -> bytes:
        """Return what is equal in two processes if their generators have been given the same state."""
        return pickle.dumps(self.get())

    def get(self) -> Any:
        return random.getstate()

    def set(self, state: Any) -> None:
        random.setstate(state)

    def seed(self, number: int) -> None:
        random.seed(number)

    def watch(self) -> Callable[[], bool]:
        """Return a test for any use from now on."""
        return _watch_memory(random.getstate.__self__)  # type: ignore[attr-defined]


class _NumPy(_Generator):
    """Its own calls take 0.1 ms. So a state is just the bytes of the Mersenne Twister, where that is all."""

    def __init__(self, *, is_fixed: bool = False) -> None:
        self._shared: Any = np.random.get_state.__self__  # type: ignore[attr-defined]
        self._whole = bits, state = self._get_whole()
        self._needs_whole: Callable[[], bool] = lambda: True
        if type(bits) is np.random.MT19937 and not state["has_gauss"]:
            self._twister = (ctypes.c_char * _TWISTER_BYTES).from_address(bits.ctypes.state_address)
            self._needs_whole = _watch_memory(self._shared)  # It keeps half of a pair of normal numbers.
        super().__init__(is_fixed=is_fixed)

    def _get_whole(self) -> tuple[Any, Any]:
        return self._shared._bit_generator, self._shared.get_state(legacy=False)

    def describe(self) -> bytes:
        return pickle.dumps(self._get_whole()[1])

    def get(self) -> Any:
        return self._get_whole() if self._needs_whole() else self._twister.raw

    def set(self, state: Any) -> None:
        if not isinstance(state, bytes):
            if state[0] is not self._shared._bit_generator:
                np.random.set_bit_generator(state[0])  # type: ignore[attr-defined, unused-ignore]
            return self._shared.set_state(state[1])  # type: ignore[no-any-return]
        if self._needs_whole():
            self.set(self._whole)
        self._twister.raw = state

    def seed(self, number: int) -> None:
        np.random.seed(divmod(number, 1 << 32))

    def watch(self) -> Callable[[], bool]:
        return _watch_memory(self._shared, self._shared._bit_generator)


class _Torch(_Generator):
    """Its draws cannot be seen cheaply. That is no loss unless it is seeded: unseeded envs can share it."""

    def __init__(self, *, is_fixed: bool = False) -> None:
        self._shared = sys.modules["torch"].default_generator
        super().__init__(is_fixed=is_fixed)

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
        return lambda: self._is_fixed or ask() != seed


def _kinds() -> list[type[_Generator]]:
    return [_Generator, _NumPy, *[_Torch] * hasattr(sys.modules.get("torch"), "default_generator")]


def describe_generators() -> set[tuple[str, bytes]]:
    return {(kind.__name__, kind().describe()) for kind in _kinds()}


class Generators:
    """All global generators of a worker. `fixed` is what `describe_generators` gives in every worker."""

    def __init__(self, index: int, fixed: Collection[tuple[str, bytes]]) -> None:
        self._index, names = index, dict(fixed)
        self._all = [kind(is_fixed=kind.__name__ in names) for kind in _kinds()]

    def after_build(self) -> None:
        """If the factory has imported torch, its env keeps the state that torch has now."""
        for kind in _kinds()[len(self._all) :]:
            self._all.append(generator := kind())
            generator.give_to(self._index)

    def turn_to(self, index: int) -> None:
        previous, self._index = self._index, index
        for each in self._all:
            each.turn(previous, index)
