"""Wake the background thread of a worker from its parent, so that the thread can sleep until then.

The worker tells its parent an address, so the parent keeps no descriptor for this.
"""

from __future__ import annotations

import os
import select
import sys

from . import log
from .descriptors import identity, move_high

if sys.platform == "win32":
    import _winapi

    from .. import _win32
else:
    from .linux import pidfd_open


class WakeUp:
    """What a worker's background thread sleeps on. Raises `OSError` where unsupported, as on macOS."""

    def __init__(self, parent_pid: int) -> None:
        self._identities: list[object] = []
        if sys.platform == "win32":
            self.address = f"winsafe_mp-{os.urandom(8).hex()}"
            parent = _winapi.OpenProcess(_win32.SYNCHRONIZE, False, parent_pid)
            self._handles = [_win32.call("CreateEventW", None, False, False, self.address), parent]
        elif sys.platform == "linux" and os.path.isdir("/proc/self/fd"):
            self._handles = [move_high(each) for each in (pidfd_open(parent_pid), *os.pipe())]
            self._identities = [identity(each) for each in self._handles]
            self.address = f"/proc/{os.getpid()}/fd/{self._handles[2]} {os.fstat(self._handles[2]).st_ino}"
        else:
            raise OSError("this system cannot wait for another process's end")

    def wait(self) -> bool:
        """Return True when it is woken, and False once the parent has ended or the program has closed it."""
        if sys.platform == "win32":
            return _winapi.WaitForMultipleObjects(self._handles, False, _winapi.INFINITE) == 0
        else:
            (parent, reader, _), poller = self._handles, select.poll()
            for each in (parent, reader):
                poller.register(each, select.POLLIN)
            woken = self._is_open() and poller.poll() == [(reader, select.POLLIN)]
            return woken and self._is_open() and bool(os.read(reader, 4096))

    def _is_open(self) -> bool:
        return [identity(each) for each in self._handles] == self._identities

    def close_after_fork(self) -> None:
        if self._is_open():
            for each in self._handles:
                os.close(each)


def wake(address: str) -> None:
    try:
        if sys.platform == "win32":
            event = _win32.call("CreateEventW", None, False, False, address)  # Opens the worker's event.
            _win32.call("SetEvent", event)
            _winapi.CloseHandle(event)
        else:
            path, inode = address.split()
            if os.stat(path).st_ino == int(inode):  # The descriptor may have been reused for another file.
                with open(os.open(path, os.O_WRONLY | os.O_NONBLOCK), "wb", buffering=0) as pipe:
                    pipe.write(b"\0")
    except OSError as error:  # The child has ended, or runs as another user.
        log.debug(f"a worker cannot be woken: {error}")
