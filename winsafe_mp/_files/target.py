"""The file that an atomic write replaces: can it be replaced, and what must the new file inherit?"""

from __future__ import annotations

import errno
import os
import stat
import sys
import time
from functools import partial

from .. import _log
from .._settings import settings
from . import retry, temps
from .names import plain, reachable, tagged

if sys.platform == "win32":
    from .. import _win32

__all__ = ["Target", "refusal", "unsaved_path"]


def refusal(code: int, path: str, reason: str | None = None) -> OSError:
    return OSError(code, reason or os.strerror(code), plain(path))


def unsaved_path(path: str) -> str:
    """Name a new file beside `path` for data that could not go there. Sync clients do sync it."""
    folder, name = os.path.split(path)
    tag = f".unsaved-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(4).hex()}"
    return reachable(os.path.join(folder, tagged(name, tag)))


class Target:
    """Refuses at once what no wait can cure, and follows a link so that the link survives."""

    def __init__(self, path: str, *, may_be_folder: bool = False) -> None:
        self.path = path
        self.folder, _, self.name = path.rpartition(os.sep)
        self.folder += os.sep
        self._old: os.stat_result | None = None
        self._attributes: int | None = None
        if sys.platform == "win32":
            self._attributes = found = _win32.attributes(path)
            unusual = stat.FILE_ATTRIBUTE_DIRECTORY | stat.FILE_ATTRIBUTE_READONLY
            if found is not None and not found & (unusual | stat.FILE_ATTRIBUTE_REPARSE_POINT):
                return
        self._inspect(may_be_folder)

    def _inspect(self, may_be_folder: bool) -> None:
        try:
            old = os.lstat(self.path)
            if stat.S_ISLNK(old.st_mode):
                self.path = reachable(os.path.realpath(self.path))
                self.folder, self.name = os.path.split(self.path)
                self.folder = os.path.join(self.folder, "")
                self._attributes = None
                old = os.stat(self.path)
        except FileNotFoundError:
            if not os.path.isdir(self.folder):
                raise refusal(errno.ENOENT, self.path, "Its folder does not exist; create it first") from None
            return
        except PermissionError as error:
            _log.debug(f"cannot look at {self.path}: {error}")  # Held, or forbidden: the write will tell.
            return
        if stat.S_ISDIR(old.st_mode):
            if may_be_folder:
                return
            raise refusal(errno.EISDIR, self.path)
        if not stat.S_ISREG(old.st_mode):
            raise refusal(errno.EINVAL, self.path, "Only a regular file can be replaced atomically")
        mine = sys.platform != "win32" and old.st_uid == os.geteuid() and old.st_mode & stat.S_IWUSR
        if not mine and not (old.st_mode & 0o222 and os.access(self.path, os.W_OK)):
            raise refusal(errno.EACCES, self.path, "The file is read-only")
        self._old = old

    def create(self, temp: str, flags: int) -> int:
        """An `opener` that never lets more people read the new file than could read the old."""
        return os.open(temp, flags, self._old.st_mode & 0o777 if self._old else 0o666)

    def _pass_on_permissions(self, temp: str, droppable: bool) -> None:
        try:
            if sys.platform == "win32":
                if self._attributes and self._attributes & stat.FILE_ATTRIBUTE_HIDDEN:
                    _win32.set_attributes(temp, stat.FILE_ATTRIBUTE_HIDDEN | stat.FILE_ATTRIBUTE_ARCHIVE)
                if not droppable and (self._attributes is not None or self._old):
                    _win32.copy_access_list(self.path, temp)
            elif old := self._old:
                new = os.stat(temp)
                if new.st_mode != old.st_mode:
                    os.chmod(temp, stat.S_IMODE(old.st_mode))
                if (new.st_uid, new.st_gid) != (old.st_uid, old.st_gid):
                    os.chown(temp, old.st_uid if os.geteuid() == 0 else -1, old.st_gid)
        except OSError as error:  # FAT has no permissions, and only root may give a file away.
            _log.info(f"{plain(self.path)} does not keep all its permissions: {error}")

    def commit(self, temp: str, timeout: float | None, best_effort: bool) -> None:
        """Put the finished file `temp` in the target's place. Afterwards `temp` is gone, or is kept data."""
        self._pass_on_permissions(temp, best_effort)
        try:
            _replace(temp, self.path)
        except OSError as error:
            first = error
        else:
            if retry.still_held:
                retry.still_held.discard(os.path.abspath(self.path))
            if not best_effort:
                self._sync_folder()
            return
        swap = partial(_replace, temp, self.path)
        if best_effort:
            retry.try_or_drop(swap, first, self.path, timeout, partial(temps.discard, temp))
            return
        try:
            retry.keep_trying(swap, first, retry.resolve(timeout))
        except retry.StillHeld as held:
            held.give_up(self.path, self._keep(temp))
        except OSError as error:
            raise refusal(error.errno or errno.EIO, self.path, error.strerror) from error
        self._sync_folder()

    def _keep(self, temp: str) -> str:
        saved = unsaved_path(self.path)
        try:
            retry.with_retries(partial(_replace, temp, saved), 1.0)
        except PermissionError:  # A scanner holds the new file too. It can most likely still be read.
            import shutil

            try:
                shutil.copyfile(temp, saved)
            except OSError as error:
                _log.info(f"cannot move or copy {temp}: {error}")
                return temp
        return saved

    def _sync_folder(self) -> None:
        """Make the rename itself survive a power cut. Windows cannot open a folder for that."""
        if sys.platform != "win32":
            try:
                descriptor = os.open(self.folder, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)
            except OSError as error:  # Some network file systems refuse; the data itself is flushed.
                _log.debug(f"cannot flush the folder {self.folder}: {error}")


def _replace(source: str, target: str) -> None:
    if not settings.installed:
        return os.replace(source, target)
    with retry.bypass():  # `install()` has wrapped this in a loop of its own.
        return os.replace(source, target)
