"""Temporary names that say who owns them, and the sweep that removes those of dead writers.

A name is `.wsmp-MACHINE-PID-SERIAL` plus a suffix. MACHINE keeps the sweep away from writers on
other computers that share or sync the folder, whose process ids mean nothing here.
"""

from __future__ import annotations

import atexit
import itertools
import os
import re
import shutil
import socket
import stat
import sys
import time
import zlib
from collections.abc import Callable

from .._base import log
from .._base.machine import is_running, temp_folder
from .holds import bypass
from .names import tagged

_OURS = re.compile(r"\.wsmp-([0-9a-f]{8})-(\d{1,9})-[0-9a-f]+(\..*)?")
_SPARED = ".keep"  # Added to a temporary name, it marks that file or folder as finished data.
_SWEEP_SHARE = 0.01  # The share of time for sweeps, so a folder of a million frames does not slow writes.
_LONGEST_GAP = 60.0


def _machine() -> str:
    containers = "/proc/self/ns/pid"
    space = os.readlink(containers) if os.path.islink(containers) else ""
    return f"{zlib.crc32(os.fsencode(socket.gethostname() + space + sys.platform)):08x}"


_MACHINE = _machine()
# A random start: a deleted name can linger on Windows, and process ids are reused.
_serials = itertools.count(int.from_bytes(os.urandom(3), "big"))
_next_sweep: dict[str, float] = {}
_undeleted: set[str] = set()
_spared: set[str] = set()
_scratch_files: list[str] = []


def new_name(suffix: str) -> str:
    return f".wsmp-{_MACHINE}-{os.getpid()}-{next(_serials):x}{suffix}"


def unsynced_name(name: str) -> str:
    """Give `name` the suffix ".tmp", which OneDrive does not upload."""
    return tagged(f"{name.rpartition('.')[0] or name}.tmp", "")


def make_folder(path: str) -> None:
    os.mkdir(path, 0o777 if os.name == "nt" else 0o700)  # On Windows its files must inherit the access list.


def scratch_path(like: str) -> str:
    """Name a file with the suffix of `like`, for a writer whose output is dropped."""
    folder = temp_folder()
    sweep(folder)
    if not _scratch_files:
        atexit.register(_discard_scratch_files, 0)
    _discard_scratch_files(8)  # Keep the last few: their writers may not have opened them yet.
    _scratch_files.append(path := os.path.join(folder, new_name(os.path.splitext(like)[1])))
    return path


def scratch_descriptor() -> int:
    """Open a file that vanishes when closed. Not the null device: some writers seek and read back."""
    import tempfile

    with tempfile.TemporaryFile(dir=temp_folder()) as file:
        return os.dup(file.fileno())


def _discard_scratch_files(leave: int) -> None:
    while len(_scratch_files) > leave:
        discard(_scratch_files.pop(0))


def keep_from_sweep(path: str) -> None:
    """Mark `path`, a temporary file or one in a temporary folder, as finished data that no sweep removes."""
    while not _OURS.fullmatch(os.path.basename(path)):
        path = os.path.dirname(path)
    _spared.add(os.path.basename(path))
    try:
        with bypass():
            open(path + _SPARED, "w").close()
    except OSError as error:
        log.to_stderr(
            f"winsafe_mp: move {path} elsewhere before the next run, which would remove it ({error})"
        )


def discard(path: str) -> None:
    """Remove a temporary file or folder. If a scanner holds it, a later sweep does."""
    if os.path.basename(path) in _spared:
        return
    try:
        with bypass():
            if os.path.isdir(path):
                remove_tree(path)
            else:
                os.unlink(path)
    except FileNotFoundError:
        _undeleted.discard(path)
    except OSError as error:
        _undeleted.add(path)
        log.debug(f"left {path} for later: {error}")
    else:
        _undeleted.discard(path)


def remove_tree(root: str) -> None:
    """`shutil.rmtree` that also removes what is read-only on Windows. OneDrive marks folders so."""

    def on_error(function: Callable[[str], object], path: str, error: BaseException) -> None:
        if isinstance(error, FileNotFoundError):
            return  # A deletion that was pending has gone through.
        if os.name == "nt" and isinstance(error, PermissionError) and function in (os.unlink, os.rmdir):
            mode = os.lstat(path).st_mode
            if not mode & stat.S_IWRITE and not stat.S_ISLNK(mode):
                os.chmod(path, stat.S_IWRITE)
                function(path)
                return
        raise error

    if sys.version_info >= (3, 12):
        shutil.rmtree(root, onexc=on_error)  # type: ignore[arg-type, unused-ignore]
    else:
        shutil.rmtree(root, onerror=lambda function, path, info: on_error(function, path, info[1]))


def sweep(folder: str) -> None:
    """Remove what dead writers left in `folder`, unless that was tried a moment ago."""
    started = time.perf_counter()
    if started < _next_sweep.get(folder, 0.0):
        return
    for path in list(_undeleted):
        discard(path)
    try:
        names = {name for name in os.listdir(folder) if name.startswith(".wsmp-")}
    except OSError as error:
        log.debug(f"cannot look for leftovers in {folder}: {error}")  # The write reports what matters.
        return
    for name in names:
        owner = _OURS.fullmatch(name)
        data = name.removesuffix(_SPARED)
        if data in names and data + _SPARED in names:
            continue
        if owner and owner[1] == _MACHINE and not is_running(int(owner[2])):
            log.info(f"removing {name} from {folder}: its writer is dead")
            discard(os.path.join(folder, name))
    if len(_next_sweep) > 1000:
        _next_sweep.clear()
    _next_sweep[folder] = started + min((time.perf_counter() - started) / _SWEEP_SHARE, _LONGEST_GAP)
