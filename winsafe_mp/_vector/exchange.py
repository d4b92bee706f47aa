"""The parent's side of the shared arrays: put actions in, take batches out, and follow their real types."""

from __future__ import annotations

import pickle
import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np

from .._base import forks
from .buffers import (
    FIRST,
    FLAGS,
    INFO,
    REWARD_TYPES,
    Buffers,
    Field,
    Layout,
    Leaf,
    Tree,
    assemble,
    leaves_of,
    signature,
    size_of,
)
from .infos import form_of, info_dicts
from .shared_memory import Memory

_LEND_FROM = 1 << 16  # Bytes in a batch. Below this, a copy is cheaper than the bookkeeping.
_LENDABLE_SLOTS = 3
_MOST_LAYOUTS = 16  # Each takes new memory, so types that keep changing end up being pickled.
_SAME_INFOS = 8  # After this many calls in a row with the same info fields, those get shared arrays.

_exchanges: weakref.WeakSet[Exchange] = weakref.WeakSet()


class PickledResults:
    """What did not fit in the shared arrays, by env index."""

    def __init__(self) -> None:
        self.observations: dict[int, Any] = {}
        self.scalars: dict[int, tuple[Any, Any, Any]] = {}
        self.extras: dict[int, tuple[Any, ...]] = {}


NOTHING = PickledResults()


class Exchange:
    """Hands out large batches without a copy: their buffer (slot) is reused only once no array uses it.

    Slot 0 is never handed out. It takes the observations when all others are in use, and is then copied.
    """

    layout: Layout
    buffers: Buffers

    def __init__(
        self,
        memory: Memory,
        envs: int,
        observations: tuple[Tree, tuple[Leaf, ...]],
        actions: tuple[Tree, tuple[Leaf, ...]],
        *,
        cast: bool,
    ) -> None:
        self._memory, self._envs, self._layouts = memory, envs, 0
        self._kept: list[object] = []
        self._lately: dict[str, tuple[Leaf, ...]] = {}
        self.wanted: Layout | None = None  # A better layout, to switch to before the next step.
        self._calls = 0
        # The fields of the latest infos, and the numbers of the first and last call in a row that had them.
        self._info_run: tuple[tuple[Field, ...], int, int] = (), 0, 0
        self._allocate(Layout(envs, 1, *observations, *actions, cast))
        _exchanges.add(self)

    def switch(self, layout: Layout) -> None:
        if (layout.observations, layout.actions) != (self.layout.observations, self.layout.actions):
            self._allocate(layout)
        else:
            self.layout = self.layout._replace(info=layout.info)
            self.buffers = Buffers(self.layout, self.buffers.mapping)

    def _allocate(self, layout: Layout) -> None:
        large = sum(leaf.bytes_for(self._envs) for leaf in layout.observations) >= _LEND_FROM
        layout = layout._replace(slots=1 + _LENDABLE_SLOTS * large)
        layout = layout._replace(region=self._memory.add(size_of(layout)))
        self.buffers = Buffers(layout, self._memory.map(layout.region))
        self._loans: dict[int, Any] = dict.fromkeys(range(1, layout.slots))
        self._dtypes: dict[bytes, np.dtype[Any]] = {}
        self._layouts += 1
        self.slot = 0
        self.layout = layout

    def choose_slot(self) -> int:
        self._calls += 1
        self.slot = 0
        for slot, loan in self._loans.items():
            if loan is None or loan() is None:
                self.slot = slot
                break
        return self.slot

    def put_actions(self, actions: Any) -> bool:
        """Copy the actions to shared memory. Return False if they must be pickled instead."""
        tree, arrays = self.layout.action_tree, self.buffers.actions
        if tree is None and arrays and type(actions) is np.ndarray:
            target = arrays[0]
            if actions.dtype == target.dtype and actions.shape == target.shape:
                target[...] = actions
                return True
        leaves = signature(tree, actions, self._envs) if arrays else ()
        if not leaves or leaves != self.layout.actions:
            self._notice("actions", leaves)
            return False
        for target, array in zip(arrays, leaves_of(tree, actions), strict=True):
            target[...] = array
        return True

    def unpack(self, replies: Iterable[tuple[int, bytes]]) -> PickledResults:
        answers = PickledResults()
        for index, data in replies:
            try:
                observation, scalars, extra = pickle.loads(data)
            except Exception as error:
                message = f"What env {index} returned cannot be unpickled: {error!r}"
                raise pickle.UnpicklingError(message) from error
            if observation:
                answers.observations[index] = observation[0]
            if scalars:
                answers.scalars[index] = scalars
            if extra:
                answers.extras[index] = extra
        if 2 * len(answers.extras) > self._envs:
            self._notice_infos([extra[0] for extra in answers.extras.values() if len(extra) == 1])
        return answers

    def _notice_infos(self, infos: list[Any]) -> None:
        # Go by the longest info, since an env that has just been reset tends to give fewer keys.
        form = form_of(max((each for each in infos if type(each) is dict), key=len, default=None), self._envs)
        known, first, last = self._info_run
        if form != known or last != self._calls - 1:
            first = self._calls
        self._info_run = form, first, self._calls
        if form and form != self.layout.info and self._calls - first + 1 >= _SAME_INFOS:
            self.wanted = (self.wanted or self.layout)._replace(info=form)

    def notice_observations(self, batch: Any) -> None:
        """Learn from a batch in which every observation had to be pickled."""
        if self.layout.observations:
            self._notice("observations", signature(self.layout.observation_tree, batch, self._envs))

    def _notice(self, field: str, leaves: tuple[Leaf, ...]) -> None:
        """Plan a new layout once values come twice in a row with other types than it has, as is common."""
        settled = leaves == self._lately.get(field) and leaves != getattr(self.layout, field)
        if leaves and settled and self._layouts < _MOST_LAYOUTS:
            self.wanted = (self.wanted or self.layout)._replace(**{field: leaves})  # type: ignore[arg-type]
        self._lately[field] = leaves

    def batch(self) -> Any:
        """Return the observations of the last call. No later call changes them."""
        tree = self.layout.observation_tree
        if self.slot:
            root, arrays = self.buffers.slot_view(self.slot)
            self._loans[self.slot] = weakref.ref(root)
        elif tree is None:
            return self.buffers.observations[0][0].copy()
        else:
            arrays = [array.copy() for array in self.buffers.observations[0]]
        return assemble(tree, iter(arrays))

    def rows(self, pickled: dict[int, Any]) -> list[Any]:
        """Return each env's observation, for a batch that cannot be taken from shared memory whole."""
        tree, arrays = self.layout.observation_tree, self.buffers.observations[self.slot]
        return [
            pickled[env] if env in pickled else assemble(tree, (array[env].copy() for array in arrays))
            for env in range(self._envs)
        ]

    def scalars(self, answers: PickledResults) -> list[tuple[Any, ...]]:
        """Return the rewards, the first flags and the second flags, as the envs gave them."""
        buffers = self.buffers
        stored = zip(
            buffers.rewards.tolist(), buffers.reward_types.tolist(), buffers.flags.tolist(), strict=True
        )
        rows = [
            answers.scalars.get(index) or (REWARD_TYPES[kind](reward), bool(flags & FIRST), FLAGS[flags])
            for index, (reward, kind, flags) in enumerate(stored)
        ]
        return list(zip(*rows, strict=True))

    def infos(self, answers: PickledResults) -> dict[int, Any]:
        """Return the info of each env that gave one, in no order."""
        infos = {index: extra[0] for index, extra in answers.extras.items()}
        if self.layout.info:
            stored = enumerate(zip(info_dicts(self.buffers), self.buffers.flags.tobytes(), strict=True))
            infos.update({index: info for index, (info, flags) in stored if flags & INFO})
        return infos

    def reward_dtype(self) -> np.dtype[Any]:
        """Return the dtype that stacking the rewards, as the envs returned them, would give."""
        key = self.buffers.reward_types.tobytes()
        if (dtype := self._dtypes.get(key)) is None:
            if len(self._dtypes) > 1000:
                self._dtypes.clear()
            dtype = self._dtypes[key] = np.result_type(
                *(np.asarray(REWARD_TYPES[each](0)).dtype for each in set(key))
            )
        return dtype


def _keep_loans_before_fork() -> None:
    # Never reuse the slots that are in use: a forked child shares them, for as long as it likes.
    for exchange in _exchanges:
        exchange._kept += [root for loan in exchange._loans.values() if loan and (root := loan()) is not None]


forks.at_fork(forks.ForkStage.TABLES, before=_keep_loans_before_fork)
