"""The C library, and two calls that conda's Python lacks in `os`. Each raises `OSError` if it fails."""

import functools
import os
from typing import Any

from . import log

_MFD_CLOEXEC, _SYS_PIDFD_OPEN = 1, 434


def memfd_create(name: str) -> int:
    if hasattr(os, "memfd_create"):
        return int(os.memfd_create(name))
    return _call("memfd_create", name.encode(), _MFD_CLOEXEC)


def pidfd_open(pid: int) -> int:
    if hasattr(os, "pidfd_open"):
        return int(os.pidfd_open(pid))
    return _call("syscall", _SYS_PIDFD_OPEN, pid, 0)  # Only glibc 2.36 and later have it by name.


def _call(name: str, *arguments: object) -> int:
    try:
        result = int(getattr(libc(), name)(*arguments))
    except Exception as error:  # The system lacks it, or an audit hook forbids it.
        raise OSError(f"{name}() cannot be called here") from error
    if result < 0:
        from ctypes import get_errno

        raise OSError(get_errno(), os.strerror(get_errno()))
    return result


def libc() -> Any:
    """Return the C library, or None if ctypes is missing or forbidden."""
    try:
        return _load()
    except Exception as error:  # An audit hook may raise anything.
        log.debug(f"the C library cannot be called: {error!r}")
        return None


@functools.cache  # In a forked child, `dlopen` can find the work of another thread half done.
def _load() -> Any:
    import ctypes

    return ctypes.CDLL(None, use_errno=True)
