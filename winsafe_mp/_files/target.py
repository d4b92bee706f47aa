"""The file that an atomic write replaces: can it be replaced, and what must the new file inherit?"""

from __future__ import annotations

import errno
import os
import stat
import sys
from functools import partial

from .._base import log
from .._base.settings import settings
from . import holds, known, retry, temps
from .names import plain, reachable, resolved

if sys.platform == "win32":
    from .._win32 import win_files

PAGE = 4096


def refusal(code: int, path: str, reason: str | None = None) -> OSError:
    return OSError(code, reason or os.strerror(code), plain(path))


def prepare(
    path: str, timeout: float | None, best_effort: bool, *, may_be_folder: bool = False
) -> tuple[Target, bool]:
    """Return the target of an atomic write, and whether its data is droppable."""
    retry.resolve(timeout)  # Refuse a bad timeout at once, not hours later when a file is first held.
    target = Target(path, may_be_folder=may_be_folder)
    temps.sweep(target.folder)
    return target, best_effort or retry.is_droppable(target.path)


def sync(descriptor: int) -> None:
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS):
            raise
        log.debug(f"this file system cannot flush to disk: {error}")


def rewrite_at_once(descriptor: int, data: bytes) -> bool:
    """Replace the content of a tiny file with one write, which no kill cuts off. False if it is too large.

    Until the file is cut to length it ends in spaces, which readers of JSON, pickles and arrays ignore.
    """
    size = os.lseek(descriptor, 0, os.SEEK_END)
    os.lseek(descriptor, 0, os.SEEK_SET)
    if max(size, len(data)) > PAGE:
        return False
    rest = data.ljust(size)
    while rest:  # A short write is followed by an error.
        rest = rest[os.write(descriptor, rest) :]
    if size > len(data):
        os.ftruncate(descriptor, os.lseek(descriptor, len(data), os.SEEK_SET))
    return True


def _flush(temp: str) -> None:
    """Flush a file that its writer has closed."""
    # Windows flushes only through a descriptor that can write. In text mode, merely opening one
    # would cut off a last byte of 0x1A, which the C runtime takes for an end-of-file mark.
    if sys.platform == "win32":
        flags = os.O_RDWR | os.O_BINARY
    else:
        flags = os.O_RDONLY
    with holds.bypass():
        descriptor = os.open(temp, flags)
    try:
        sync(descriptor)
    finally:
        os.close(descriptor)


class Target:
    """The file to replace. Refuses at once what no wait can cure, and follows a link, which so survives."""

    flushes = True  # Whether the new file must survive a power cut.

    def __init__(self, path: str, *, may_be_folder: bool = False) -> None:
        self.path = path
        self.folder, _, self.name = path.rpartition(os.sep)
        self.folder += os.sep
        self._old: os.stat_result | None = None
        self._attributes: int | None = None
        if sys.platform == "win32":
            self._attributes = found = win_files.attributes(path)
            unusual = stat.FILE_ATTRIBUTE_DIRECTORY | stat.FILE_ATTRIBUTE_READONLY
            if found is not None and not found & (unusual | stat.FILE_ATTRIBUTE_REPARSE_POINT):
                return
        self._inspect(may_be_folder)

    def _inspect(self, may_be_folder: bool) -> None:
        try:
            old = os.lstat(self.path)
            if stat.S_ISLNK(old.st_mode):
                self.path = reachable(resolved(self.path))
                self.folder, self.name = os.path.split(self.path)
                self.folder = os.path.join(self.folder, "")
                self._attributes = None
                old = os.stat(self.path)
        except FileNotFoundError:
            if not os.path.isdir(self.folder):
                raise refusal(errno.ENOENT, self.path, "Its folder does not exist; create it first") from None
            return
        except PermissionError as error:
            log.debug(f"cannot look at {self.path}: {error}")  # Held, or forbidden: the write will tell.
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
                    win_files.set_attributes(temp, stat.FILE_ATTRIBUTE_HIDDEN | stat.FILE_ATTRIBUTE_ARCHIVE)
                if not droppable and (self._attributes is not None or self._old):
                    win_files.set_access_list(temp, win_files.access_list(self.path))
            elif old := self._old:
                new = os.stat(temp)
                if new.st_mode != old.st_mode:
                    os.chmod(temp, stat.S_IMODE(old.st_mode))
                if (new.st_uid, new.st_gid) != (old.st_uid, old.st_gid):
                    os.chown(temp, old.st_uid if os.geteuid() == 0 else -1, old.st_gid)
                if sys.platform == "linux" and not droppable:
                    for name in os.listxattr(self.path):  # An access list is one of these.
                        os.setxattr(temp, name, os.getxattr(self.path, name))
        except OSError as error:  # FAT has no permissions, and only root may give a file away.
            log.info(f"{plain(self.path)} does not keep all its permissions: {error}")

    def commit(self, temp: str, timeout: float | None, best_effort: bool, *, flushed: bool = False) -> None:
        """Put the finished file `temp` in the target's place. After an error the caller keeps it."""
        if best_effort:
            self._commit_or_drop(temp, timeout)
            return
        new = None

        def attempt() -> None:
            nonlocal new
            if new is None:
                if self.flushes and not flushed:
                    _flush(temp)
                self._pass_on_permissions(temp, droppable=False)
                new = os.stat(temp)
            elif self._has_arrived(temp, new):
                return  # A network drive made the rename, and lost only its answer.
            self.place(temp)

        retry.with_retries(attempt, retry.resolve(timeout), about=self.path)
        known.mark_free(self.path)
        if self.flushes:
            self._sync_folder()

    def _commit_or_drop(self, temp: str, timeout: float | None) -> None:
        self._pass_on_permissions(temp, droppable=True)
        try:
            self.place(temp)
        except OSError as error:
            first = error
        else:
            known.mark_free(self.path)
            return
        retry.try_or_drop(partial(self.place, temp), first, self.path, timeout, partial(temps.discard, temp))

    def place(self, temp: str) -> None:
        if not settings.installed:
            return os.replace(temp, self.path)
        with holds.bypass():  # `install()` has given `os.replace` a retry loop, and the caller has its own.
            return os.replace(temp, self.path)

    def _has_arrived(self, temp: str, new: os.stat_result) -> bool:
        if os.path.lexists(temp) or not os.path.exists(self.path):
            return False
        found = os.stat(self.path)
        return (found.st_size, found.st_mtime_ns) == (new.st_size, new.st_mtime_ns)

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
                log.debug(f"cannot flush the folder {self.folder}: {error}")
