"""Is this process itself the holder of a file?"""

from __future__ import annotations

import sys

from .classify import MAPPED, SHARING, Diagnosis

if sys.platform == "win32":
    from .._win32 import win_files, win_holders


def is_open_here(diagnosis: Diagnosis) -> bool:
    """Does a handle of our own, on the file or in the folder, explain the refusal?"""
    if sys.platform == "win32" and (path := diagnosis.path):
        # Python's own handles let others read and write, so they do not explain a refused `open()`.
        if diagnosis.unlinking or diagnosis.code == MAPPED or is_deleted_on_close(path):
            return win_holders.has_open(path)
    return False


def is_deleted_on_close(path: str) -> bool:
    """Is `path` open as by `NamedTemporaryFile`? Its openers must allow deletion, and `open()` does not."""
    if sys.platform == "win32":
        read = win_files.GENERIC_READ
        return win_files.probe(path, read, win_files.SHARE_DATA) == SHARING and not win_files.probe(
            path, read
        )
    else:
        return False
