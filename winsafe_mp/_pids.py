"""The one check of whether a process is running."""

from __future__ import annotations

import os
import sys

__all__ = ["is_running"]


def is_running(pid: int) -> bool:
    """Return False only if the process has surely ended."""
    if sys.platform == "win32":
        from . import _win32

        return _win32.process_exists(pid)
    else:
        try:
            os.kill(pid, 0)
            if sys.platform == "linux" and os.path.isdir("/proc/self"):
                with open(f"/proc/{pid}/stat", "rb") as file:
                    return file.read().rpartition(b") ")[2][:1] != b"Z"  # Dead, but not yet collected.
        except OSError as error:  # Any other refusal comes from a live process.
            return not isinstance(error, (ProcessLookupError, FileNotFoundError))
        return True
