"""The options in force in this process, and the other settings that its workers inherit."""

from __future__ import annotations

import os
from collections.abc import Callable

from .options import TABLE, Options


class Settings(Options):
    """Each option is an attribute."""

    stall_report: float  # 0 is off.
    log: str | None
    rescue: str | None
    rescue_every: float  # 0 is off.
    rescue_run = 0, ""  # The process that was given `rescue`, and the name of its run.

    def __init__(self) -> None:
        vars(self).update({name: row.default for name, row in TABLE.items()})
        self.installed = self.threads_are_capped = False
        self.pinned: frozenset[str] = frozenset()  # Set on the command line, which outranks the script.
        # `_patches.protect`, once that has been called. The layers below it cannot import it.
        self.protect: Callable[..., object] = lambda *_: None
        # What `like_linux` keeps for this process.
        self.process_group: int | None = None
        self.open_files: tuple[int, int] | None = None
        self.niceness = 0
        self.spawn_is_named = self.default_is_spawn = False  # So even Linux would not fork every worker.

    def for_worker(self) -> dict[str, object]:
        return dict(vars(self))


settings = Settings()


def disabled() -> bool:
    return os.environ.get("WINSAFE_MP_DISABLE", "").strip().lower() not in ("", "0", "false", "no")


def long_wait_seconds() -> float:
    """Return the seconds after which a wait counts as long, even if `stall_report` is off."""
    return settings.stall_report or TABLE["stall_report"].default
