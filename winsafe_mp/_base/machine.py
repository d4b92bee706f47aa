"""What the system says of another process, and of the temp folder."""

from __future__ import annotations

import os
import sys
from os import kill  # The stock one, in a worker: the patched one would load more of our code.

_NO_SUCH_PROCESS = 87  # ERROR_INVALID_PARAMETER


def temp_folder() -> str:
    """Return the temp folder. `tempfile.gettempdir` caches, and would ignore a `TMP` that is set later."""
    import tempfile

    return os.fsdecode(tempfile.tempdir or vars(tempfile)["_get_default_tempdir"]())


def is_running(pid: int) -> bool:
    """Return False only if the process has surely ended."""
    if sys.platform == "win32":
        import _winapi

        try:
            handle = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, pid)
        except OSError as error:
            return error.winerror != _NO_SUCH_PROCESS  # Any other refusal comes from a live process.
        try:
            return _winapi.WaitForSingleObject(handle, 0) == _winapi.WAIT_TIMEOUT
        finally:
            _winapi.CloseHandle(handle)
    else:
        try:
            kill(pid, 0)
            if sys.platform == "linux" and os.path.isdir("/proc/self"):
                with open(f"/proc/{pid}/stat", "rb") as file:
                    return file.read().rpartition(b") ")[2][:1] != b"Z"  # Dead, but not yet collected.
        except OSError as error:  # Any other refusal comes from a live process.
            return not isinstance(error, (ProcessLookupError, FileNotFoundError))
        return True
