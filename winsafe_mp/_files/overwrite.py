"""Let another library overwrite a checkpoint so that a kill or a full disk leaves the old one whole.

Unlike `atomic()`, this stands in for a plain write that the user did not ask us to change. So
wherever a replaced file would differ from a rewritten one, the finished data is copied into the old file.
"""

from __future__ import annotations

import errno
import os
import shutil
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from .._base import log
from . import holds, retry, temps
from .classify import ACCESS_DENIED
from .names import plain, reachable, resolved
from .target import Target, refusal, sync
from .unsaved import keep, unsaved_path
from .waiting import is_file, ready_to_write

_PREFER_REPLACING_FOR = 0.25  # Seconds, in which a brief reader may finish.
_LONGEST_PATH = 259
_ONLY_IN_PLACE = (errno.EACCES, errno.EPERM, errno.EBUSY, errno.EXDEV, errno.ENOSYS, errno.ENOTSUP)


@contextmanager
def overwriting(path: str) -> Iterator[str]:
    """Yield the path to hand to a writer that makes one file, of any suffix. It may be `path` itself."""
    stage = _make_stage(path) if _has_content_to_protect(path) else None
    if stage is None:
        yield ready_to_write(path)
        return
    # Keep the stem, which torch stores, and keep a relative path: the folders above may not be ASCII.
    temp = os.path.join(stage, temps.unsynced_name(os.path.basename(path)))
    if sys.platform == "win32" and len(os.path.abspath(temp)) > _LONGEST_PATH:
        temp = reachable(temp)
    final, written, stage = reachable(path), reachable(temp), reachable(stage, always=True)
    droppable, must_keep = retry.is_droppable(final), False
    try:
        yield temp
        must_keep = not droppable
        _Rewritable(final).commit(written, holds.enclosing_timeout(), droppable)
    except BaseException as error:
        if must_keep:
            keep(written, final, error)
        elif isinstance(error, OSError) and error.filename == temp:
            error.filename = path
        raise
    finally:
        temps.discard(stage)


def _has_content_to_protect(path: str) -> bool:
    if not is_file(path) or (sys.platform == "win32" and ":" in os.path.basename(path)):  # An NTFS stream.
        return False
    try:
        old = os.stat(path)
    except OSError:  # Another process has just removed it.
        return False
    return bool(old.st_size and old.st_mode & 0o222) and os.access(path, os.W_OK)


def _make_stage(path: str) -> str | None:
    """Make a temporary folder beside the real file, if that is possible."""
    real = resolved(path) if os.path.islink(path) else path
    if not os.path.exists(real):  # /proc/self/fd/3 may lead to a file that has no name.
        return None
    folder = os.path.dirname(real)
    temps.sweep(reachable(folder or os.curdir))
    stage = os.path.join(folder, temps.new_name(".tmp"))
    try:
        temps.make_folder(reachable(stage))
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):  # A direct write would destroy the old file and fail.
            raise refusal(error.errno, path) from None
        log.info(f"{path} is written directly, because its folder allows nothing new: {error}")
        return None
    return stage


class _Rewritable(Target):
    """A target that is replaced where that changes nothing else, and rewritten where it would."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._in_place = os.path.exists(self.path) and _must_stay_the_same_file(self.path)
        # A preview is not worth a delay at each write.
        self._replace_until = time.perf_counter() + (0 if retry.is_droppable(path) else _PREFER_REPLACING_FOR)

    def place(self, temp: str) -> None:
        while not self._in_place:
            try:
                return super().place(temp)
            except OSError as error:
                # On Windows a reader that allows writing still forbids replacing. So does a mount on Linux.
                code = getattr(error, "winerror", None)
                if code != ACCESS_DENIED and (code or error.errno not in _ONLY_IN_PLACE):
                    raise
            if time.perf_counter() >= self._replace_until:
                break
            time.sleep(_PREFER_REPLACING_FOR / 20)
        self._rewrite(temp)

    def _rewrite(self, temp: str) -> None:
        if os.path.getsize(temp) - os.path.getsize(self.path) > shutil.disk_usage(self.folder).free:
            raise refusal(errno.ENOSPC, self.path)
        spare = unsaved_path(self.path)  # A second name for the new data, in case of a kill mid-copy.
        try:
            with holds.bypass(), open(temp, "rb") as new, open(self.path, "wb") as file:
                with suppress(OSError):  # Some file systems have no links.
                    os.link(temp, spare)
                shutil.copyfileobj(new, file, 1 << 20)
                file.flush()
                sync(file.fileno())
        finally:
            temps.discard(spare)
        log.debug(f"{plain(self.path)} was rewritten in place")


def _must_stay_the_same_file(path: str) -> bool:
    old = os.stat(path)
    if sys.platform == "win32":
        return old.st_nlink > 1  # No check for open handles: Windows then refuses to replace it.
    else:
        user = os.geteuid()
        ours = user == 0 or (old.st_uid == user and old.st_gid in (os.getegid(), *os.getgroups()))
        return old.st_nlink > 1 or not ours or not _is_open_nowhere(path)


def _is_open_nowhere(path: str) -> bool:
    """Is it proved that no process has `path` open? One that has would never see a replaced file's data.

    Linux grants a write lease only on a file that nobody else has open. Elsewhere there is no proof.
    """
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError), open(path, "rb", buffering=0) as file:
            # If the file is opened meanwhile we get a signal, and the default one would end this process.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGWINCH)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
            return True
    return False
