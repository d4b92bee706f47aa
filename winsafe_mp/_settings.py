"""The options in force in this process. Workers receive a copy when they start."""

from __future__ import annotations

import numbers

__all__ = ["DEFAULT_FILE_TIMEOUT", "Settings", "check_count", "check_seconds", "settings"]

DEFAULT_FILE_TIMEOUT = 30.0


class Settings:
    def __init__(self) -> None:
        self.installed = False
        self.file_timeout = DEFAULT_FILE_TIMEOUT
        self.timeout_pinned = False  # The command line outranks the script that it runs.
        self.droppable: tuple[str, ...] = ()
        self.log_file: str | None = None
        self.worker_threads: int | None = None
        self.env_index: int | None = None  # Set while a worker with several envs runs one of them.


settings = Settings()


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
