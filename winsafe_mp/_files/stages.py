"""Find a folder in which a file can be written unseen, and then be renamed into its own folder."""

from __future__ import annotations

import atexit
import errno
import functools
import os
import stat
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from pathlib import PurePath
from typing import Any, NamedTuple

from .._base import forks, log
from .._base.machine import temp_folder
from . import temps
from .names import plain, reachable, resolved

if sys.platform == "win32":
    from .._win32 import win_files

_LINUX_LIST = "system.posix_acl_default"


class Stage(NamedTuple):
    """An empty temporary folder.

    Attributes:
        place: The folder that it is in.
        defaults: What its new files inherit. None if it is inside the folder that they are meant for.
    """

    path: str
    place: str
    defaults: Any

    def discard(self) -> None:
        temps.discard(reachable(self.path, always=True))


class _Stages:
    """To make a stage costs as much as a small save, so one is kept for a program that saves very often."""

    def __init__(self) -> None:
        self._kept: dict[tuple[str, Any], Stage] = {}  # A stage that is in use is not here.
        self._latest_saves = deque([-1.0], maxlen=30)  # So many in one second are "very often".
        self._has_exit_hook = False
        self.no_way_in: set[str] = set()  # Folders that have refused a rename from elsewhere on their volume.

    def take(self, folder: str) -> Stage:
        """Return a stage whose new files get the permissions of those in `folder`, or raise `OSError`."""
        places, defaults = _look_at(folder, int(time.monotonic()))
        for place in () if folder in self.no_way_in else places:
            try:
                return self._kept.pop((place, defaults), None) or _make(place, defaults)
            except OSError as error:
                log.debug(f"no stage for {folder} in {place}: {error}")
        return _make(folder, None)

    def put_back(self, stage: Stage) -> None:
        """Give up a stage that is empty again."""
        saves, key = self._latest_saves, (stage.place, stage.defaults)
        saves.append(now := time.monotonic())
        is_wanted = len(saves) == saves.maxlen and now - saves[0] < 1 and stage.defaults is not None
        is_wanted = is_wanted and threading.main_thread().is_alive()  # Or it is too late for an exit hook.
        is_wanted = is_wanted and not _is_working_folder(stage.place, int(now))
        if not is_wanted or self._kept.setdefault(key, stage) is not stage:
            stage.discard()
        elif not self._has_exit_hook:
            self._has_exit_hook = True
            atexit.register(self._discard_kept)

    def _discard_kept(self) -> None:
        while self._kept:
            self._kept.popitem()[1].discard()

    def forget_after_fork(self) -> None:
        self._kept, self._has_exit_hook = {}, False


stages = _Stages()
forks.at_fork(forks.ForkStage.TABLES, in_child=stages.forget_after_fork)


@functools.lru_cache(maxsize=256)
def _look_at(folder: str, second: int) -> tuple[list[str], Any]:
    """Return the other places on the folder's volume, and what a new file inherits. It holds for a second."""
    status, real = os.stat(folder), PurePath(resolved(plain(folder)))
    if not os.access(folder, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), folder)
    try:
        defaults = _defaults_of(folder, status)
    except OSError as error:
        log.debug(f"cannot read the permissions of {folder}: {error}")
        return [], None
    candidates = (*_temp_folder(second), *map(str, reversed(real.parents)))
    places = [
        each
        for each in candidates
        # Some of torch's writers cannot open a path that is not ASCII.
        if each.isascii() and _volume(each, second) == _volume_of(status)
    ]
    is_inside = bool(places) and PurePath(places[0]).is_relative_to(real)  # As the temp folder may be.
    return places[is_inside:], defaults


@functools.lru_cache(maxsize=1)
def _temp_folder(second: int) -> list[str]:
    with suppress(FileNotFoundError):  # There is none that can be written to.
        return [resolved(temp_folder())]
    return []


@functools.lru_cache(maxsize=64)
def _volume(folder: str, second: int) -> object:
    with suppress(OSError):  # Such as a folder that we may not look at.
        return _volume_of(os.stat(folder))
    return None


def _volume_of(status: os.stat_result) -> object:
    """A compressed or an encrypted folder makes its files so, and counts as another volume."""
    inherited = stat.FILE_ATTRIBUTE_COMPRESSED | stat.FILE_ATTRIBUTE_ENCRYPTED
    return status.st_dev, getattr(status, "st_file_attributes", 0) & inherited


@functools.lru_cache(maxsize=4)
def _is_working_folder(place: str, second: int) -> bool:
    with suppress(OSError):  # It has been removed.
        return os.path.samefile(place, os.curdir)
    return False


def _defaults_of(folder: str, status: os.stat_result) -> Any:
    if sys.platform == "win32":
        return win_files.access_list(folder)
    elif sys.platform == "linux":
        access_list = os.getxattr(folder, _LINUX_LIST) if _LINUX_LIST in os.listxattr(folder) else b""
        return status.st_gid if status.st_mode & stat.S_ISGID else None, access_list
    else:
        return status.st_gid, b""  # A new file always takes its folder's group.


def _make(place: str, defaults: Any) -> Stage:
    stage = Stage(os.path.join(place, temps.new_name(".tmp")), place, defaults)
    temps.make_folder(reachable(stage.path))
    try:
        if defaults is not None:
            _set_defaults(stage.path, defaults)
    except OSError:
        stage.discard()
        raise
    temps.sweep(place)
    return stage


def _set_defaults(folder: str, defaults: Any) -> None:
    if sys.platform == "win32":
        win_files.set_access_list(folder, defaults)
    else:
        group, access_list = defaults
        if group is not None:
            os.chown(folder, -1, group)
        os.chmod(folder, stat.S_IRWXU | (0 if group is None else stat.S_ISGID))
        if sys.platform == "linux":
            if access_list:
                os.setxattr(folder, _LINUX_LIST, access_list)
            elif _LINUX_LIST in os.listxattr(folder):
                os.removexattr(folder, _LINUX_LIST)
