"""Let another library save a checkpoint so that a kill or a full disk leaves it whole, old or absent.

Unlike `atomic()`, this stands in for a plain write that the user did not ask us to change. So
wherever a replaced file would differ from a rewritten one, the finished data is copied into the old file.
"""

from __future__ import annotations

import builtins
import errno
import os
import shutil
import signal
import stat
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from .._base import log
from .._base.this_process import this_process
from . import full_disk, holds, retry, temps
from .classify import ACCESS_DENIED
from .names import objection, plain, reachable, resolved
from .stages import Stage, stages
from .target import Target, refusal, sync
from .unsaved import keep, unsaved_path
from .waiting import ready_to_write

T = TypeVar("T")

_PREFER_REPLACING_FOR = 0.25  # Seconds, in which a brief reader may finish.
_LONGEST_PATH = 259
_ONLY_IN_PLACE = (errno.EACCES, errno.EPERM, errno.EBUSY, errno.EXDEV, errno.ENOSYS, errno.ENOTSUP)
_SMALL = 1 << 20  # A smaller file may be saved at every step, and so is not worth a delay each time.
_SMALL_FLUSH_SHARE, _SMALL_FLUSH_BURST = 0.02, 0.05  # Of the time, and in seconds.


def save_whole(path: str, write: Callable[[str], T], *, any_suffix: bool = False) -> T:
    """Call `write` with the path at which to make the one file that is to be `path`. It may be `path` itself.

    With `any_suffix`, the writer does not go by the suffix, so that can be ".tmp".
    """
    real, old_size = _to_protect(path)
    if not real:
        return write(ready_to_write(path))
    if old_size < _SMALL or old_size < full_disk.room(real):
        try:
            stage = stages.take(real[: real.rindex(os.sep) + 1])
        except OSError as error:
            if not (old_size and full_disk.may_explain(error, real)):
                log.debug(f"{path} is written directly, because its folder allows no stage: {error}")
                return write(ready_to_write(path))
        else:
            with suppress(_NoRoom):
                return _save_in(stage, path, real, write, any_suffix, bool(old_size))
    return full_disk.overwrite_directly(path, write)


class _NoRoom(Exception):
    """The disk cannot hold the new file beside the old one."""


def may_stage(path: str) -> bool:
    # A worker's import may be writing to scratch files, and the writer's caller may have made a stage.
    if this_process.is_starting or ".wsmp-" in path or "://" in path or path.endswith(("/", os.sep)):
        return False
    if sys.platform == "win32":
        folder, name = os.path.split(path)
        if objection(name) or folder.replace("/", "\\").startswith("\\\\."):
            return False  # A device, a pipe or an NTFS stream.
    return type(builtins.open).__module__ != "unittest.mock"  # Or a test expects that nothing is written.


def exists(path: str) -> bool:
    """The cheapest `os.path.lexists`. On Windows it follows no link in any case."""
    return os.access(path, os.F_OK, follow_symlinks=sys.platform == "win32")


def _to_protect(path: str) -> tuple[str, int]:
    """Return the file that `path` leads to, and its size: 0 if it is new. "" means to write directly."""
    if not may_stage(path):
        return "", 0
    try:
        if not exists(real := reachable(path)):
            return real, 0
        if stat.S_ISLNK((old := os.lstat(real)).st_mode):
            old = os.stat(real := reachable(resolved(real)))
    except (OSError, ValueError):  # The writer will say what is wrong. Or a link leads to no file, as yet.
        return "", 0
    has_content = stat.S_ISREG(old.st_mode) and old.st_size and old.st_mode & 0o222
    return (real, old.st_size) if has_content and os.access(real, os.W_OK) else ("", 0)


def _save_in(
    stage: Stage, path: str, real: str, write: Callable[[str], T], any_suffix: bool, has_old: bool
) -> T:
    name = os.path.basename(path)  # Some writers store it, or go by its suffix.
    written = temp = f"{stage.path}{os.sep}{temps.unsynced_name(name) if any_suffix else name}"
    if sys.platform == "win32":
        written = reachable(written)
        if len(temp) > _LONGEST_PATH:
            temp = written
        elif stage.defaults is None and real == os.path.abspath(path):  # The folders above may not be ASCII.
            temp = os.path.join(os.path.dirname(path), temp[len(stage.place) :])
    try:
        result = write(temp)
    except BaseException as error:
        if isinstance(error, Exception) and not os.path.isdir(stage.path):  # A kept stage has been deleted.
            return write(ready_to_write(path))
        if is_full := full_disk.may_explain(error, written):
            full_disk.free_writer(error)
        stage.discard()
        if is_full and has_old:
            raise _NoRoom from None
        if isinstance(error, OSError) and error.filename == temp:
            error.filename = path
        if is_full:
            full_disk.explain(error, path)
        raise
    try:
        if has_old or not _renamed(written, real):
            _Rewritable(real, stage).finish(written)
    except BaseException as error:
        if isinstance(error, FileNotFoundError) and not os.path.isdir(os.path.dirname(real)):
            stage.discard()
            return write(path)  # Its folder has just been removed, which the writer says in its own way.
        if not retry.is_droppable(real):
            keep(written, real, error)
        stage.discard()
        raise
    stages.put_back(stage)
    return result


def _renamed(temp: str, path: str) -> bool:
    """Give a file its new name, unflushed: no older data is at stake, and a flush outlasts a save."""
    try:
        with holds.bypass():
            os.replace(temp, path)
    except OSError:
        return not os.path.lexists(temp)  # The writer has made no file. Else the slow way is tried.
    return True


class _Rewritable(Target):
    """A target that is replaced where that changes nothing else, and rewritten where it would."""

    _next_small_flush = 0.0

    def __init__(self, path: str, stage: Stage) -> None:
        super().__init__(path)
        self._stage = stage

    def finish(self, temp: str) -> None:
        started, is_droppable = time.perf_counter(), retry.is_droppable(self.path)
        try:
            is_small = os.path.getsize(temp) < _SMALL
        except FileNotFoundError:  # The writer has made no file.
            return
        self._replace_until = started + (0 if is_small or is_droppable else _PREFER_REPLACING_FOR)
        self.flushes = not (is_small and started < _Rewritable._next_small_flush)
        self.commit(temp, holds.enclosing_timeout(), is_droppable)
        if is_small and self.flushes:
            earliest = max(_Rewritable._next_small_flush, started - _SMALL_FLUSH_BURST / _SMALL_FLUSH_SHARE)
            took = min(time.perf_counter() - started, _SMALL_FLUSH_BURST)
            _Rewritable._next_small_flush = earliest + took / _SMALL_FLUSH_SHARE

    def place(self, temp: str) -> None:
        while not _must_stay_the_same_file(self.path):
            try:
                return self._replace(temp)
            except OSError as error:
                # On Windows a reader that allows writing still forbids replacing. So does a mount on Linux.
                code = getattr(error, "winerror", None)
                if code != ACCESS_DENIED and (code or error.errno not in _ONLY_IN_PLACE):
                    raise
            if time.perf_counter() >= self._replace_until:
                break
            time.sleep(_PREFER_REPLACING_FOR / 20)
        self._rewrite(temp)
        temps.discard(temp)

    def _replace(self, temp: str) -> None:
        try:
            super().place(temp)
        except OSError as error:
            if error.errno != errno.EXDEV or self._stage.defaults is None:
                raise
            stages.no_way_in.add(self.folder)  # Such as a second mount of the volume.
            copy = self.folder + temps.new_name(".tmp")
            try:
                with holds.bypass():
                    shutil.copyfile(temp, copy)
                Target(self.path).commit(copy, 0, best_effort=False)
            finally:
                temps.discard(copy)
            temps.discard(temp)

    def _rewrite(self, temp: str) -> None:
        old_size = os.path.getsize(self.path) if os.path.exists(self.path) else 0
        if os.path.getsize(temp) - old_size > full_disk.room(self.path):
            raise refusal(errno.ENOSPC, self.path)
        spare = unsaved_path(self.path)  # A second name for the new data, in case of a kill mid-copy.
        try:
            with holds.bypass(), open(temp, "rb") as new, open(self.path, "w+b") as file:
                if self.flushes:
                    with suppress(OSError):  # Some file systems have no links.
                        os.link(temp, spare)
                shutil.copyfileobj(new, file, 1 << 20)
                file.flush()
                if self.flushes:
                    sync(file.fileno())
        finally:
            temps.discard(spare)
        log.debug(f"{plain(self.path)} was rewritten in place")


def _must_stay_the_same_file(path: str) -> bool:
    try:
        old = os.stat(path)
    except FileNotFoundError:
        return False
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
