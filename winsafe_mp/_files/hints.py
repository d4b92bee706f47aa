"""Add the fix to file errors that only Windows gives. Their type and their codes stay as they are."""

from __future__ import annotations

import errno
import os

from .names import plain

_ALREADY_EXISTS, _BAD_FOLDER_NAME = 183, 267


_LONGEST_PATH, _LONGEST_FOLDER = 259, 247


LOST_BLOCK = (
    "On Windows a SharedMemory block vanishes once no process has it open. Keep the creator's "
    "SharedMemory object alive, and do not close() it, until the others have attached"
)


def add_hint(error: OSError, hint: str | None) -> None:
    if hint and error.strerror and hint not in error.strerror:
        error.strerror = f"{error.strerror.rstrip('.')}. {hint}"
        error.args = (error.errno, error.strerror, *error.args[2:])  # A pickled error is rebuilt from these.


def hint_for_path(error: OSError, path: object, *, creating: bool, folder: bool = False) -> str | None:
    if not isinstance(path, (str, bytes, os.PathLike)):
        return None
    name = plain(os.fsdecode(path))
    bad_name = error.errno == errno.EINVAL or getattr(error, "winerror", None) == _BAD_FOLDER_NAME
    not_made = creating and error.errno == errno.ENOENT
    if (bad_name or not_made) and ":" in os.path.splitdrive(name)[1]:
        return "Windows allows no colon (':') in a name. Pass the name through winsafe_mp.safe_name()"
    if error.errno == errno.EACCES and not folder and os.path.isdir(name):
        return (
            "This is a folder, which Windows cannot open as a file, not even for os.fsync(). "
            'To sync a folder only where that works, do it under `if os.name != "nt":`'
        )
    if not_made and name and os.path.isdir(os.path.dirname(whole := os.path.abspath(name))):
        if len(whole) > (_LONGEST_FOLDER if folder else _LONGEST_PATH):
            return "The folder exists, but the path is too long for Windows. Use a shorter one"
        return (
            "The folder exists, so Controlled Folder Access probably blocks Python there. Write to a folder "
            "outside Documents, Pictures and Desktop, or allow python.exe in Windows Security, "
            "under Ransomware protection"
        )
    return None


def hint_for_rename(error: OSError, source: str, target: str) -> str | None:
    if getattr(error, "winerror", None) == _ALREADY_EXISTS:
        if os.path.isdir(target):
            return "Windows cannot rename onto a folder, even with os.replace(). Remove that folder first"
        return "On Windows os.rename() does not overwrite a file. Use os.replace(), which does everywhere"
    if error.errno != errno.EACCES and os.path.lexists(source):
        return hint_for_path(error, target, creating=True, folder=os.path.isdir(source))
    return None
