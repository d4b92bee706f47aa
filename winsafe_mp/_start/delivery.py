"""Send a child its arguments without hanging if it dies first.

The parent keeps the read end of that pipe open, so the stock write blocks for ever.
"""

from __future__ import annotations

import errno
import os
import sys
import threading
from typing import Any


def deliver(popen: Any, file: Any, *parts: bytes) -> None:
    """Write `parts`. Raises `BrokenPipeError`, here or from the caller's own write, if the child dies."""
    if sys.platform != "win32":
        file.writelines(parts)  # `file` is a buffer here, which the caller writes to the pipe later.
        return
    errors: list[OSError] = []

    def write() -> None:
        try:
            for part in parts:
                rest = memoryview(part)
                while rest:
                    rest = rest[os.write(file.fileno(), rest[: 1 << 20]) :]
        except OSError as error:
            errors.append(error)

    writer = threading.Thread(target=write, name="winsafe_mp delivery", daemon=True)
    try:
        writer.start()
    except RuntimeError:  # Python 3.12 starts no thread during its exit.
        write()
    try:
        while writer.is_alive() and popen.poll() is None:
            writer.join(0.02)
        if writer.is_alive():
            writer.join(0.2)  # The child may have read it all, and be done already.
    finally:
        if writer.is_alive():
            # Close the pipe's read end to unblock the write. The finalizer would close it together with the
            # process handle, which is still needed.
            import _winapi

            (handle, read_end), popen.finalizer._args = popen.finalizer._args, popen.finalizer._args[:1]
            assert handle == popen.sentinel
            _winapi.CloseHandle(read_end)
            writer.join()
    if errors:
        raise BrokenPipeError(errno.EPIPE, "The child did not read its arguments.") from errors[0]
