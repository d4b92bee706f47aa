"""The options in force in this process. Workers receive a copy when they start."""

from __future__ import annotations

import numbers
import os
from collections.abc import Callable

DEFAULT_FILE_TIMEOUT = 30.0
DEFAULT_STALL_REPORT = 60.0


class Settings:
    def __init__(self) -> None:
        self.installed = False
        self.pinned: frozenset[str] = frozenset()  # Set on the command line, which outranks the script.
        self.file_timeout = DEFAULT_FILE_TIMEOUT
        self.droppable: tuple[str, ...] = ()
        self.like_fork = False
        self.warm_start = False
        self.like_linux = False
        # What `like_linux` keeps for this process, and a worker inherits.
        self.process_group: int | None = None
        self.open_files: tuple[int, int] | None = None
        self.niceness = 0
        self.own_packages: tuple[str, ...] = ()
        self.stall_report = DEFAULT_STALL_REPORT  # 0 is off.
        self.rescue: str | None = None
        self.fast_envs = False
        self.fast_env_options: dict[str, object] = {}  # Keyword arguments for our vector envs.
        self.log_file: str | None = None
        self.worker_threads: int | None = None
        self.threads_are_capped = False  # In this worker.
        self.started_like_fork = False  # This worker has, so its own workers need its state too.
        self.env_index: int | None = None  # Set while a worker with several envs runs one of them.
        self.activate: Callable[[], None] | None = None  # Applies the patches. Each worker calls it.

    def for_worker(self) -> dict[str, object]:
        return {**vars(self), "env_index": None, "started_like_fork": False}


settings = Settings()


def disabled() -> bool:
    return os.environ.get("WINSAFE_MP_DISABLE", "").strip().lower() not in ("", "0", "false", "no")


def check_seconds(value: object, name: str) -> float:
    """Return `value` as a number of seconds, or say why it is none."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number of seconds, not {value!r}.")
    if not float(value) >= 0:
        raise ValueError(f"{name} must be zero or more seconds, not {value!r}.")
    return float(value)


def check_count(value: object, name: str, least: int) -> int:
    """Return `value` as a whole number, or say why it is none."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    if int(value) < least:
        raise ValueError(f"{name} must be {least} or more, not {value!r}.")
    return int(value)
