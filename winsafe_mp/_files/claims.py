"""`claim_dir`: keep two runs from writing to one output folder."""

from __future__ import annotations

import multiprocessing
import os
import time
from pathlib import Path
from typing import IO, Any

from .._base import forks
from .._base.errors import FileBusyError
from . import holds, retry
from .names import AnyPath, checked, plain

_PID_FILE = ".winsafe_mp.pid"


_WAIT_FOR_LOCK = 1.0  # Windows can take a moment to free the lock of a process that has just died.


_claims: set[Claim] = set()  # A claim lasts even if its caller keeps no reference.


class Claim:
    """The right to a folder. It ends with `release()`, with its `with` block, or with the process."""

    def __init__(self, path: Path, lock: Any, lock_file: IO[str]) -> None:
        self.path, self._lock, self._lock_file, self._pid = path, lock, lock_file, os.getpid()

    def release(self) -> None:
        if self in _claims and self._pid == os.getpid():
            _claims.discard(self)
            with holds.bypass():
                self._lock.release()

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    def __enter__(self) -> Path:
        return self.path

    def __exit__(self, *exception: object) -> None:
        self.release()


def claim_dir(path: AnyPath) -> Claim:
    """Create the folder `path` if need be, and keep other runs from claiming it.

    Call it once, under `if __name__ == "__main__":`, or use it in a `with` statement.

    Raises:
        FileBusyError: A live run has claimed the folder. The message gives its process id.
    """
    import portalocker

    folder = checked(path)
    os.makedirs(folder, exist_ok=True)
    lock = portalocker.PidFileLock(os.path.join(folder, _PID_FILE))
    deadline = time.perf_counter() + _WAIT_FOR_LOCK
    while True:
        try:
            with holds.bypass():
                lock_file = retry.with_retries(lock.acquire, retry.resolve(None))
        except portalocker.AlreadyLocked:
            if time.perf_counter() > deadline:
                raise _taken(plain(folder), lock.read_pid()) from None
            time.sleep(0.05)
        else:
            claim = Claim(Path(os.fsdecode(path)), lock, lock_file)
            _claims.add(claim)
            return claim


def _taken(folder: str, pid: int | None) -> FileBusyError:
    owner = f"pid {pid}" if pid else "pid unknown"
    if pid == os.getpid():
        fix = "That is this process: claim the folder once, or release the first claim."
    elif multiprocessing.current_process().name != "MainProcess":
        fix = (
            "This is a worker process. If that run is its own, "
            'move claim_dir() under `if __name__ == "__main__":`; if not, choose another folder.'
        )
    else:
        fix = "Stop that run, or choose another folder."
    return FileBusyError(f"{folder} is in use by a live run ({owner}). {fix}", folder, [owner])


def _close_after_fork() -> None:
    # A forked worker shares the lock, and would keep the folder claimed after its parent's crash.
    for claim in _claims:
        claim._lock_file.close()


forks.at_fork(forks.ForkStage.TABLES, in_child=_close_after_fork)
