"""The options in force in this process, and what else it knows about itself. Workers inherit a copy."""

from __future__ import annotations

import os
from collections.abc import Callable

from .options import TABLE, Options


class Settings(Options):
    """Each option is an attribute. `_OWN` lists the attributes that a worker does not inherit."""

    stall_report: float  # 0 is off.
    log: str | None
    rescue: str | None

    def __init__(self) -> None:
        vars(self).update({name: row.default for name, row in TABLE.items()})
        self.installed = False
        self.pinned: frozenset[str] = frozenset()  # Set on the command line, which outranks the script.
        self.protect: Callable[..., object] = lambda *_: (
            None
        )  # `_patches.protect`, once that has been called.
        self.threads_are_capped = False
        # What `like_linux` keeps for this process.
        self.process_group: int | None = None
        self.open_files: tuple[int, int] | None = None
        self.niceness = 0

        self.is_starting = False  # This worker is importing own code, or unpickling its target.
        self.started_like_fork = False  # If so, its own workers need its state too.
        self.lacks_script = False  # It was sent parts of the script, and has not imported it.
        self.ties_children = False  # It runs an env, and whatever that starts must end with it.
        self.env_index: int | None = None  # Set while a worker with several envs runs one of them.

    def for_worker(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name not in _OWN}


_OWN = ("is_starting", "started_like_fork", "lacks_script", "ties_children", "env_index")
settings = Settings()


def disabled() -> bool:
    return os.environ.get("WINSAFE_MP_DISABLE", "").strip().lower() not in ("", "0", "false", "no")


def patience() -> float:
    """Return the seconds after which a wait counts as long, even if `stall_report` is off."""
    return settings.stall_report or TABLE["stall_report"].default
