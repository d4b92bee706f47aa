"""For your own tests: have another process hold a file, as a virus scanner or a viewer does."""

from __future__ import annotations

import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ._base import values
from ._base.stack import callers, module_of

__all__ = ["held"]

_SHARE_FLAGS = {"none": 0, "read": 1, "write": 3, "delete": 7}  # Each allows what the one before it does.

# The program that holds the file. It ends when its input closes, so also when the test is killed. It uses
# ctypes, because Python 3.10's `_winapi.CreateFile` cannot open a path that is not ASCII.
_HOLDER = """
import ctypes, sys
GENERIC_READ, OPEN_EXISTING = ctypes.c_ulong(0x80000000), 3
create = ctypes.WinDLL("kernel32", use_last_error=True).CreateFileW
if create(sys.argv[1], GENERIC_READ, int(sys.argv[2]), None, OPEN_EXISTING, 0, None) == -1:
    sys.exit(print(ctypes.get_last_error()))
print(0, flush=True)
sys.stdin.read()
"""


@contextmanager
def held(
    path: str | os.PathLike[str], *, seconds: float | None = None, share: str = "read"
) -> Iterator[Callable[[], None]]:
    """Hold the file at `path` open from another process while the block runs.

    The file is held when the block starts, and free when it has ended. `with held(path) as release`
    gives a function that lets go early.

    Only Windows has such holds. Elsewhere this skips the pytest test that is running, or raises
    `NotImplementedError` if there is none.

    Args:
        path: A file that exists.
        seconds: Let go after this long, even if the block is still running.
        share: What others may do meanwhile: "none", "read", "write" (and read), or "delete" (and
            read and write). In every case the file cannot be replaced.
    """
    if share not in _SHARE_FLAGS:
        raise ValueError(f"share must be one of {', '.join(map(repr, _SHARE_FLAGS))}, not {share!r}.")
    if seconds is not None:
        seconds = min(values.seconds(seconds, "seconds"), threading.TIMEOUT_MAX)
    path = os.path.abspath(path)
    _require_holds()
    command = [sys.executable, "-I", "-S", "-c", _HOLDER, path, str(_SHARE_FLAGS[share])]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout is not None
        if not (answer := holder.stdout.readline()):
            raise RuntimeError(f"The process that was to hold {path} ended with exit code {holder.wait()}.")
        if code := int(answer):
            raise OSError(0, "Cannot hold the file, which must exist and be closed", path, code)

        def release() -> None:
            assert holder.stdin is not None
            holder.stdin.close()
            holder.wait()

        timer = threading.Timer(seconds or 0, release)
        if seconds is not None:
            timer.daemon = True
            timer.start()
        try:
            yield release
        finally:
            timer.cancel()


def _require_holds() -> None:
    if sys.platform != "win32":
        reason = "Only Windows lets a program hold a file against others"
        if _in_pytest():
            sys.modules["pytest"].skip(reason)
        raise NotImplementedError(f"{reason}, so held() cannot work on {sys.platform}.")


def _in_pytest() -> bool:
    """Is pytest our caller? A program that a test has started may import it too, and has its variables."""
    return any(module_of(frame) == "_pytest.runner" for frame in callers())
