"""Two calls of Linux that conda's Python lacks in `os`. Each raises `OSError` where the system has none."""

import os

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
        import ctypes

        function = getattr(ctypes.CDLL(None, use_errno=True), name)
    except (ImportError, AttributeError) as error:
        raise OSError(f"this system has no {name}()") from error
    if (result := int(function(*arguments))) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
