"""Keep finished data that could not take its place, and tell the user where it is."""

from __future__ import annotations

import os
import shutil
import time
from functools import partial

from .._base import log
from .._base.errors import FileBusyError
from . import holds, retry, temps
from .names import plain, reachable, tagged


def unsaved_path(path: str) -> str:
    """Name a new file beside `path` for data that could not go there. Sync clients do sync it."""
    folder, name = os.path.split(path)
    tag = f".unsaved-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(4).hex()}"
    return reachable(os.path.join(folder, tagged(name, tag)))


def keep(temp: str, path: str, error: BaseException) -> None:
    """Set aside the finished file `temp`, which `error` kept from becoming `path`, and say so in `error`."""
    if not os.path.lexists(temp) and os.path.isdir(os.path.dirname(temp)):
        return  # `temp` did become `path`, or a virus scanner has removed it.
    saved = plain(_set_aside(temp, path))
    if not isinstance(error, OSError):
        log.to_stderr(f"winsafe_mp: {plain(path)} was not replaced. The new content is in {saved}")
        return
    reason = error.strerror or str(error)
    if isinstance(error, FileBusyError):
        error.strerror = f"{reason}\nThe new content of {os.path.basename(path)} is in {saved}"
    else:
        error.strerror = f"{reason.rstrip('.')}. The new content is in {saved}, and could not be moved to"
        error.filename = plain(path)
        del error.filename2
    error.args = (error.errno, error.strerror)
    vars(error)["saved_as"] = getattr(error, "saved_as", None) or saved


def _set_aside(temp: str, path: str) -> str:
    # A file that a scanner holds cannot be moved, but mostly it can be read, or given a second name.
    for place, timeout in ((os.replace, 1.0), (shutil.copyfile, 0.0), (os.link, 0.0)):
        saved = unsaved_path(path)
        try:
            with holds.bypass():
                retry.with_retries(partial(place, temp, saved), timeout)
        except OSError as error:
            log.info(f"{place.__name__} cannot take {plain(temp)} to {plain(saved)}: {error}")
            if os.path.lexists(temp):
                temps.discard(saved)  # Remove a partial copy.
            elif os.path.lexists(saved):  # A network drive moved it, and its answer was lost.
                return saved
        else:
            return saved
    temps.keep_from_sweep(temp)
    return temp
