"""Shorter ways to save a small file whole, for programs that save thousands of them."""

from __future__ import annotations

import os
import sys
from contextlib import suppress

from . import holds
from .names import reachable
from .overwrite import exists, may_stage, save_whole
from .retry import is_droppable
from .stages import stages
from .target import PAGE, rewrite_at_once

_FLAGS = os.O_WRONLY | os.O_CREAT | getattr(os, "O_BINARY", 0)
_last_new_name = [""]  # Empty if the last save was an overwrite.


def save_bytes(path: str, data: bytes) -> None:
    def write(temp: str) -> None:
        with open(temp, "wb") as file:
            file.write(data)

    with suppress(OSError, ValueError), holds.bypass():  # The long way waits, or says what is wrong.
        if may_stage(path) and _save_quickly(reachable(path), data):
            return
    save_whole(path, write)


def _save_quickly(path: str, data: bytes) -> bool:
    # On Windows a rename refuses a name that is taken, so a series of new names needs no look first.
    is_series = sys.platform == "win32" and _last_new_name[0] not in ("", path)
    _last_new_name[0] = ""
    if is_series or not exists(path):
        _save_as_new(path, data)
        _last_new_name[0] = path
        return True
    if len(data) > PAGE or not os.path.isfile(path) or is_droppable(path):
        return False
    with open(path, "r+b", 0) as file:
        return rewrite_at_once(file.fileno(), data)


def _save_as_new(path: str, data: bytes) -> None:
    stage = stages.take(path[: path.rindex(os.sep) + 1])
    try:
        descriptor = os.open(temp := f"{stage.path}{os.sep}new.tmp", _FLAGS, 0o666)
        try:
            while data:
                data = data[os.write(descriptor, data) :]
        finally:
            os.close(descriptor)
        os.rename(temp, path)
    except BaseException:
        stage.discard()
        raise
    stages.put_back(stage)
