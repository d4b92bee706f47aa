"""Observations, actions, rewards and flags as arrays in shared memory.

A value goes this way only if it comes out exactly as it went in. Anything else is pickled.
"""

from __future__ import annotations

import math
import mmap
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .shared_memory import Region

# None for an array, else the container's type and its parts by key.
Tree = tuple[type, tuple[tuple[Any, "Tree"], ...]] | None

_ALIGN = 64
_INFO_BYTES, _INFO_FIELDS = 2048, 64  # For each env. Fixed, so that other info keys need no new memory.
REWARD_TYPES = (float, np.float64, np.float32, np.float16, int, np.int64, np.int32, bool, np.bool_)
# A step has two flags: terminated and truncated, or SB3's done and TimeLimit.truncated.
FIRST, SECOND, _SECOND_IS_NUMPY = 1, 2, 4
FINAL = 8  # SB3's episode ended, and its last observation is in `finals`.
INFO = 16  # The env's info is in `infos`.
FLAGS = [(np.bool_ if code & _SECOND_IS_NUMPY else bool)(code & SECOND) for code in range(32)]
_HAS = {flag: np.array([bool(code & flag) for code in range(32)]) for flag in (FIRST, SECOND, INFO)}
# (reward's type, first flag's type, second flag's type) -> (index in REWARD_TYPES, bits of the flag byte)
CODES = {
    (reward, first, second): (index, _SECOND_IS_NUMPY * (second is np.bool_))
    for index, reward in enumerate(REWARD_TYPES)
    for first in (bool, np.bool_)
    for second in (bool, np.bool_)
}


class Leaf(NamedTuple):
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    def bytes_for(self, envs: int) -> int:
        return -(-self.dtype.itemsize * math.prod(self.shape) * envs // _ALIGN) * _ALIGN


class Field(NamedTuple):
    """One entry of an info."""

    key: str
    kind: type
    leaf: Leaf


class Layout(NamedTuple):
    """The shapes and types of the shared arrays. Observations or actions with no leaves are pickled."""

    envs: int
    slots: int
    observation_tree: Tree
    observations: tuple[Leaf, ...]
    action_tree: Tree
    actions: tuple[Leaf, ...]
    cast: bool  # Convert observations to their leaves, as Gymnasium's shared memory does.
    info: tuple[Field, ...] = ()
    region: Region = Region(0, 0)


def tree_of(space: Any, depth: float = math.inf) -> tuple[Tree, tuple[Leaf, ...]]:
    """Describe a space's arrays. There are none if it holds anything else, or nests deeper than `depth`."""
    from gymnasium import spaces

    if isinstance(space, (spaces.Box, spaces.Discrete, spaces.MultiBinary, spaces.MultiDiscrete)):
        return None, (Leaf(np.dtype(space.dtype), tuple(map(int, space.shape or ()))),)
    if depth and isinstance(space, (spaces.Dict, spaces.Tuple)):
        pairs = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        parts = [(key, *tree_of(part, depth - 1)) for key, part in pairs]
        if all(leaves for _, _, leaves in parts):
            kind = dict if isinstance(space, spaces.Dict) else tuple
            return (kind, tuple((key, tree) for key, tree, _ in parts)), sum((each[2] for each in parts), ())
    return None, ()


def leaves_of(tree: Tree, value: Any) -> list[Any]:
    """Flatten `value`. Raises `LookupError` or `TypeError` if it is not built like `tree`."""
    if tree is None:
        return [value]
    kind, parts = tree
    if kind is tuple and len(value) != len(parts):
        raise IndexError(f"expected {len(parts)} values, got {len(value)}")
    return [
        leaf
        for key, part in parts
        for leaf in ((value[key],) if part is None else leaves_of(part, value[key]))
    ]


def assemble(tree: Tree, leaves: Iterator[Any]) -> Any:
    if tree is None:
        return next(leaves)
    kind, parts = tree
    if kind is tuple:
        return tuple(assemble(part, leaves) for _, part in parts)
    return {key: assemble(part, leaves) for key, part in parts}


def signature(tree: Tree, batch: Any, envs: int) -> tuple[Leaf, ...]:
    """Describe a batch made of plain numeric arrays. There are no leaves if it is anything else."""
    try:
        arrays = leaves_of(tree, batch)
    except (LookupError, TypeError):
        return ()
    if all(
        type(each) is np.ndarray and each.dtype.kind in "biufc" and each.shape[:1] == (envs,)
        for each in arrays
    ):
        return tuple(Leaf(each.dtype, each.shape[1:]) for each in arrays)
    return ()


def _bytes(leaves: Sequence[Leaf], envs: int) -> int:
    return sum(leaf.bytes_for(envs) for leaf in leaves)


_SCALARS = (Leaf(np.dtype(np.float64), ()), Leaf(np.dtype(np.uint8), ()), Leaf(np.dtype(np.uint8), ()))


def _info_room(envs: int) -> int:
    return _INFO_BYTES * envs + _INFO_FIELDS * _ALIGN


def fits_as_info(fields: Sequence[Field], envs: int) -> bool:
    return _bytes([each.leaf for each in fields], envs) <= _info_room(envs)


def size_of(layout: Layout) -> int:
    leaves = [*_SCALARS, *layout.actions, *layout.observations * (layout.slots + 1)]
    return _bytes(leaves, layout.envs) + _info_room(layout.envs)


class Buffers:
    """The arrays of a layout. Each has one row per env."""

    def __init__(self, layout: Layout, mapping: mmap.mmap) -> None:
        self.layout, self.mapping = layout, mapping
        self.rewards, self.reward_types, self.flags = self._arrays(_SCALARS, mapping, 0)
        self.actions = self._arrays(layout.actions, mapping, _bytes(_SCALARS, layout.envs))
        first_info = _bytes([*_SCALARS, *layout.actions], layout.envs)
        self.infos = self._arrays([each.leaf for each in layout.info], mapping, first_info)
        self._first_slot = first_info + _info_room(layout.envs)
        self.slot_bytes = _bytes(layout.observations, layout.envs)
        self.observations = [self.slot_view(slot)[1] for slot in range(layout.slots)]
        # Only for a space that is one array. Other last observations go with the info.
        self.finals = self.slot_view(layout.slots)[1] if layout.observation_tree is None else []

    def _arrays(self, leaves: Sequence[Leaf], buffer: Any, offset: int) -> list[Any]:
        arrays, envs = [], self.layout.envs
        for leaf in leaves:
            arrays.append(np.ndarray((envs, *leaf.shape), leaf.dtype, buffer, offset))
            offset += leaf.bytes_for(envs)
        return arrays

    def flagged(self, flag: int) -> Any:
        """Return a new array that tells which envs have `flag`."""
        return _HAS[flag].take(self.flags)

    def slot_view(self, slot: int) -> tuple[Any, list[Any]]:
        """Return new arrays on one batch's memory, and the base array that they and all views keep alive."""
        root = np.frombuffer(
            self.mapping, np.uint8, self.slot_bytes, self._first_slot + slot * self.slot_bytes
        )
        return root, self._arrays(self.layout.observations, root, 0)

    def writer(self, slot: int, env: int) -> Callable[[Any], bool]:
        """Return a function that stores one env's observation, or returns False if it must be pickled."""
        tree, cast = self.layout.observation_tree, self.layout.cast
        writers = [_leaf_writer(array[env, ...], cast) for array in self.observations[slot]]
        if not writers:
            return lambda observation: False
        if tree is None:
            return writers[0]

        def write(observation: Any) -> bool:
            try:
                leaves = leaves_of(tree, observation)
            except (LookupError, TypeError):
                if cast:
                    raise
                return False
            return all(each(leaf) for each, leaf in zip(writers, leaves, strict=True))

        return write


def _leaf_writer(row: Any, cast: bool) -> Callable[[Any], bool]:
    dtype, shape, ndarray = row.dtype, row.shape, np.ndarray

    def write(value: Any) -> bool:
        if (
            type(value) is not ndarray
            or value.shape != shape
            or (value.dtype is not dtype and value.dtype != dtype)
        ):
            if cast:
                np.copyto(row.reshape(-1), np.asarray(value, dtype=dtype).flatten())
                return True
            if not isinstance(value, (int, float, np.generic)):
                return False
            value = np.asarray(value)
            if value.dtype != dtype or shape:
                return False
        row[...] = value
        return True

    return write
