"""Take turns at a file, across threads and processes."""

from __future__ import annotations

import errno
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from .._base.errors import FileBusyError, LockTimeout
from . import holds, retry
from .atomic import atomic_write
from .names import AnyPath, checked, plain, reachable, resolved, tagged
from .target import Target, refusal
from .unsaved import unsaved_path

_POLL_SECONDS = 0.005
_held: set[tuple[int, int, str]] = set()  # (process, thread, lock file)


@contextmanager
def locked(path: AnyPath, timeout: float | None = None) -> Iterator[None]:
    """Keep other users of `locked(path)` and `append(path)` waiting until the block ends.

    The lock is a file beside `path`, named `NAME.lock`, because a lock on the data itself would
    make readers fail on Windows. A crash frees it. A thread that holds it may take it again.

    Raises:
        FileBusyError: The lock was not free within `timeout` seconds (30, or as set by `install()`).
            This one is also a `TimeoutError`.
    """
    import filelock

    seconds = retry.resolve(timeout)
    path = checked(path)
    folder, name = os.path.split(resolved(path) if os.path.islink(path) else path)
    if not os.path.isdir(folder):  # filelock would create it, and hide a mistyped path.
        raise refusal(errno.ENOENT, path, "Its folder does not exist; create it first")
    lock_file = reachable(os.path.join(folder, tagged(f"{name}.lock", "")))
    mine = (os.getpid(), threading.get_ident(), os.path.normcase(os.path.normpath(lock_file)))
    if mine in _held:
        yield
        return
    lock = filelock.FileLock(lock_file)
    try:
        with holds.bypass():
            lock.acquire(timeout=seconds, poll_interval=_POLL_SECONDS)
    except filelock.Timeout:
        raise LockTimeout(
            f"Another thread or process kept the lock on {plain(path)} for more than {seconds:g} s. "
            "Do less inside `with locked(...)`, or pass a longer timeout=.",
            plain(path),
        ) from None
    _held.add(mine)
    try:
        yield
    finally:
        _held.discard(mine)
        with holds.bypass():  # Releasing deletes the lock file, which the next writer may have open.
            lock.release()


def append(
    path: AnyPath, data: str | bytes, *, timeout: float | None = None, encoding: str = "utf-8"
) -> None:
    """Add `data` to the end of `path` as one piece, whoever else appends at the same time.

    Nothing is added or translated, so end a line with "\\n" yourself.

    Raises:
        FileBusyError: The file stayed held or locked. `data` is then at `.saved_as`.
    """
    if not isinstance(data, (str, bytes, bytearray, memoryview)):
        raise TypeError(
            f"append() takes str or bytes, not {type(data).__name__}. Try json.dumps(data) + '\\n'."
        )
    record = data.encode(encoding) if isinstance(data, str) else bytes(data)
    # An encoding such as utf-8-sig or utf-16 starts with a mark that belongs at the file's start only.
    mark = len("".encode(encoding)) if isinstance(data, str) else 0
    seconds = retry.resolve(timeout)
    deadline = time.perf_counter() + seconds
    path = Target(checked(path)).path
    try:
        with locked(path, seconds), holds.bypass():
            retry.with_retries(partial(_add, path, record, mark), max(deadline - time.perf_counter(), 0))
    except FileBusyError as busy:
        saved = unsaved_path(path)
        with atomic_write(saved, "wb") as file:
            file.write(record)
        message = f"{busy}\nThe record was not appended. It is in {plain(saved)}"
        busy.strerror, busy.saved_as = message, plain(saved)
        raise


def _add(path: str, record: bytes, mark: int) -> None:
    with open(path, "ab", buffering=0) as file:
        end = file.tell()
        rest = memoryview(record)[mark if end else 0 :]
        try:
            while rest:
                rest = rest[file.write(rest) :]
        except BaseException:
            if file.tell() != end:
                file.truncate(end)  # A full disk must not leave half a record.
            raise
