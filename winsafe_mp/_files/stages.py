"""Find a folder in which a file can be written unseen, and then be renamed into its own folder."""

from __future__ import annotations

import atexit
import errno
import os
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePath

from .._base import forks, log
from .._base.machine import temp_folder
from . import temps
from .names import plain, reachable, resolved

if sys.platform == "win32":
    from .._win32 import win_files

_REUSE_FOR = 1.0  # Seconds. After that a stage is made anew, in case its folder's permissions have changed.
_BURST = 10  # From this many saves to one folder in that time, its stage is kept between them.
_MOST_KEPT = 16


class Stage:
    """An empty temporary folder on the volume of `folder`, whose new files get the same permissions.

    Raises `OSError` if there can be none.
    """

    def __init__(self, folder: str) -> None:
        self.folder, self.made = folder, time.monotonic()
        wanted = os.stat(folder)
        if not os.access(folder, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), folder)
        for place in _other_places(folder):
            try:
                if _is_alike(os.stat(place), wanted):
                    self._make(place, wanted)
                    return
            except OSError as error:
                log.debug(f"no stage for {folder} in {place}: {error}")
        self._make(folder, None)

    def _make(self, place: str, like: os.stat_result | None) -> None:
        self.path, self.is_inside = os.path.join(place, temps.new_name(".tmp")), like is None
        temps.make_folder(reachable(self.path))
        try:
            if like:
                _pass_on_defaults(self.folder, like, self.path)
            self._is_unseen = not (self.is_inside or os.path.samefile(place, os.curdir))
        except OSError:
            self.discard()
            raise
        temps.sweep(place)

    def discard(self) -> None:
        temps.discard(reachable(self.path, always=True))

    def put_back(self) -> None:
        """Give up a stage that is empty again. To make one costs as much as a small save does."""
        since, count = _saves.get(self.folder, (0.0, 0))
        if count < _BURST:
            is_recent = self.made < since + _REUSE_FOR
            _saves[self.folder] = (since, count + 1) if is_recent else (self.made, 1)
        if len(_saves) > _MOST_KEPT:
            _discard_kept()
        if count < _BURST or not self._is_unseen or _kept.setdefault(self.folder, self) is not self:
            self.discard()


_kept: dict[str, Stage] = {}  # By folder. A stage that is in use is not here.
_saves: dict[str, tuple[float, int]] = {}  # By folder: since when its saves are counted, and how many.
no_way_in: set[str] = set()  # Folders that have refused a rename from elsewhere on their volume.


def take(folder: str) -> Stage:
    if stage := _kept.pop(folder, None):
        if (age := time.monotonic() - stage.made) < _REUSE_FOR:
            return stage
        stage.discard()
        if age > 2 * _REUSE_FOR:
            _saves.pop(folder, None)
    return Stage(folder)


def _other_places(folder: str) -> Iterator[str]:
    """Yield the temp folder, and then those above `folder`, the highest first."""
    if folder not in no_way_in:
        real, places = resolved(plain(folder)), []
        with suppress(FileNotFoundError):  # No temp folder can be written to.
            places.append(resolved(temp_folder()))
        for place in (*places, *map(str, reversed(PurePath(real).parents))):
            # Some of torch's writers cannot open a path that is not ASCII.
            if place.isascii() and not PurePath(place).is_relative_to(real):
                yield place


def _is_alike(place: os.stat_result, folder: os.stat_result) -> bool:
    if sys.platform == "win32":
        inherited = stat.FILE_ATTRIBUTE_COMPRESSED | stat.FILE_ATTRIBUTE_ENCRYPTED
        if (place.st_file_attributes ^ folder.st_file_attributes) & inherited:
            return False
    return place.st_dev == folder.st_dev


def _pass_on_defaults(folder: str, status: os.stat_result, stage: str) -> None:
    """Have new files in `stage` get the access list and the group that they would get in `folder`."""
    if sys.platform == "win32":
        win_files.copy_access_list(folder, stage)
    else:
        # Outside Linux, a new file always takes its folder's group.
        if status.st_mode & stat.S_ISGID or sys.platform != "linux":
            os.chown(stage, -1, status.st_gid)
        os.chmod(stage, stat.S_IRWXU | status.st_mode & stat.S_ISGID)
        if sys.platform == "linux":
            defaults = "system.posix_acl_default"
            if defaults in os.listxattr(folder):
                os.setxattr(stage, defaults, os.getxattr(folder, defaults))
            elif defaults in os.listxattr(stage):
                os.removexattr(stage, defaults)


@atexit.register
def _discard_kept() -> None:
    _saves.clear()
    for folder in list(_kept):
        if stage := _kept.pop(folder, None):
            stage.discard()


def _forget_after_fork() -> None:
    _kept.clear()
    atexit.register(_discard_kept)  # A worker does not run its parent's hooks.


forks.at_fork(forks.ForkStage.TABLES, in_child=_forget_after_fork)
