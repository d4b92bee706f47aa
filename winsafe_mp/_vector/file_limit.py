"""Keep a vector env within the limit on open files, which is only 256 on macOS."""

from __future__ import annotations

import os
import sys
from typing import Any

from .._base import log

_PER_WORKER = 4  # Two of multiprocessing's, the crash report, and on macOS the wake-up.


_SPARE = 64


def make_room_for(workers: int) -> None:
    """Raise this process's own limit, as far as it may, if the workers would not fit under it."""
    if sys.platform != "win32":
        import resource

        try:
            soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
            needed = len(os.listdir("/dev/fd")) + _PER_WORKER * workers
            if 0 <= soft < needed + _PER_WORKER * 4:
                wanted = needed + _SPARE
                resource.setrlimit(resource.RLIMIT_NOFILE, (min(wanted, hard) if hard >= 0 else wanted, hard))
                log.info(f"raised the limit on open files from {soft} to make room for {workers} workers")
        except (OSError, ValueError) as error:  # If they do not fit, their start will say so.
            log.info(f"cannot make room for the open files of {workers} workers: {error}")


def release_process(process: Any) -> None:
    """Close an ended process's descriptors. `Process.close()` would make its pid and exit code unreadable."""
    if process.exitcode is not None and vars(process).pop("_sentinel", None) is not None:
        process._popen.close()
