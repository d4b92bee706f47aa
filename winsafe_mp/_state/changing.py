"""Pickle containers that another thread is changing.

A fork copies memory in an instant, but pickling takes time. And a pool replaces its workers from a thread
of its own, while the program goes on.
"""

from __future__ import annotations

import pickle
from typing import Any


def comes_from_change(error: BaseException) -> bool:
    """Is this Python's error for a container that changed while it was read? It has no class of its own."""
    return type(error) is RuntimeError and str(error).endswith("during iteration")


class ContainerCopies:
    """Has `pickler` send each dict, list and set as it is when first met. That costs a call for each object.

    Of pickle's hooks, only `persistent_id` sees these types. The "id" is a shallow copy, which the
    unpickler's `persistent_load` returns as it is. What `pickler` has sent already is not copied.
    """

    def __init__(self, pickler: pickle.Pickler) -> None:
        self._sent, self._copies = pickler.memo.copy(), dict[int, tuple[object, object]]()
        pickler.persistent_id = self._copy_of  # type: ignore[method-assign]

    def _copy_of(self, value: Any) -> object:
        kind = type(value)
        if not (kind is dict or kind is list or kind is set) or id(value) in self._sent:
            return None
        if id(value) not in self._copies:
            self._copies[id(value)] = value, value.copy()
        return self._copies[id(value)][1]

    def originals(self) -> list[tuple[object, object]]:
        """Return each container that was met, and the copy that was pickled in its place."""
        return list(self._copies.values())
