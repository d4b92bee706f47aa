"""All that this package does around `os.fork()`, in one order.

Before a fork the stages run from first to last. After it, in the parent and in the child, from last to first.
"""

from __future__ import annotations

import enum
import os
from collections.abc import Callable
from contextlib import ExitStack

Hook = Callable[[], object]


class ForkStage(enum.IntEnum):
    SIGNALS = 1  # Signals are blocked throughout, so that no handler runs while other stages are half done.
    BACKGROUND_THREAD = 2  # It is stopped, so it changes no state and the child inherits no lock from it.
    TABLES = 3  # The parent notes what the child gets a copy of. The child forgets what is not its own.


class _Hooks:
    def __init__(self) -> None:
        self.before, self.in_parent, self.in_child = (list[tuple[ForkStage, Hook]]() for _ in range(3))
        self.registration: object = None  # Marks the latest `go_first`. Python cannot remove earlier hooks.


_hooks = _Hooks()


def at_fork(
    stage: ForkStage,
    *,
    before: Hook | None = None,
    in_parent: Hook | None = None,
    in_child: Hook | None = None,
) -> None:
    for hooks, hook in ((_hooks.before, before), (_hooks.in_parent, in_parent), (_hooks.in_child, in_child)):
        if hook:
            hooks.append((stage, hook))


def go_first(*_: object) -> None:
    """Have our hooks run ahead of all that have been registered with Python so far.

    `logging` takes its lock in such a hook, and the background thread may need that lock before it can stop.
    """
    _hooks.registration = mine = object()

    def run(hooks: list[tuple[ForkStage, Hook]], *, first_to_last: bool) -> None:
        if _hooks.registration is mine:
            with ExitStack() as stack:  # It runs them in reverse, and each even if another fails.
                for _, hook in sorted(hooks, key=lambda each: each[0], reverse=first_to_last):
                    stack.callback(hook)

    if hasattr(os, "register_at_fork"):  # Hooks that are registered later run sooner.
        os.register_at_fork(
            before=lambda: run(_hooks.before, first_to_last=True),
            after_in_parent=lambda: run(_hooks.in_parent, first_to_last=False),
            after_in_child=lambda: run(_hooks.in_child, first_to_last=False),
        )


go_first()
