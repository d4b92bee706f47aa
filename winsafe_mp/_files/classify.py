"""Judge whether waiting may cure a file error. This is a heuristic; the retry loop bounds a wrong guess."""

from __future__ import annotations

import enum
import errno
import os
import stat
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple

if sys.platform == "win32":
    from .. import _win32
    from .._win32 import win_files

NOT_FOUND, ACCESS_DENIED, SHARING, LOCKED, NOT_EMPTY = 2, 5, 32, 33, 145
DELETE_PENDING, MAPPED, NO_RESOURCES = 303, 1224, 1450
CLOUD = frozenset({362, 377, 386, 387, 388, 389, 391, 393, 395, 397, 398, 404, 426, 475})
NETWORK = frozenset({55, 59, 64, 121, 1231})
_HOLDS = CLOUD | NETWORK | {SHARING, LOCKED, DELETE_PENDING, MAPPED, NO_RESOURCES}


class Cause(enum.Enum):
    HELD = enum.auto()  # Wait, up to the timeout.
    UNSURE = enum.auto()  # Nothing explains the error, but a virus scanner may. Retry for a short time.
    PERMANENT = enum.auto()


class Evidence(enum.Enum):
    """What a look at the file showed, after an error that could mean anything."""

    HELD = enum.auto()
    FORBIDDEN = enum.auto()  # Read-only, or a folder where a file should be.
    DENIED = enum.auto()  # The access list refuses us.
    PRESENT = enum.auto()  # A rename did not find a file that is there.
    NOTHING = enum.auto()


class Diagnosis(NamedTuple):
    cause: Cause
    code: int | None
    path: str | None  # The file that is held, if the error involves two.
    unlinking: bool
    deleting: bool = False


Judge = Callable[[OSError], Diagnosis]


def judge(code: int | None, evidence: Evidence, *, unlinking: bool) -> Cause:
    """Judge a Windows error code. `unlinking` is true for a rename or a deletion."""
    if code in _HOLDS:
        return Cause.HELD
    if code == NOT_FOUND and evidence is Evidence.PRESENT:
        return Cause.UNSURE
    if code != ACCESS_DENIED or evidence is Evidence.FORBIDDEN:
        return Cause.PERMANENT
    if evidence is Evidence.HELD:
        return Cause.HELD
    if evidence is Evidence.DENIED and not unlinking:
        return Cause.PERMANENT
    # An open, mapped or running file refuses to be unlinked with code 5, and may show no other sign.
    return Cause.HELD if unlinking and evidence is Evidence.NOTHING else Cause.UNSURE


def diagnose(error: OSError, about: str | None = None) -> Diagnosis:
    """Judge `error`, which is `about` that file if it names none.

    Call this before any other I/O, which would overwrite the code of a failed `open()`.
    """
    code: int | None = getattr(error, "winerror", None)
    unlinking = code is not None  # `open()`, `read()` and `write()` leave `winerror` None.
    if code is None:
        code = _hidden_code(error)
    names = (error.filename or about, error.filename2)
    paths = [os.fsdecode(name) for name in names if isinstance(name, (str, bytes, os.PathLike))]
    # Code 32 from a rename is about its source. Code 5 is mostly about its target.
    path = (paths[0] if code == SHARING else paths[-1]) if paths else None
    evidence = Evidence.NOTHING
    if code == ACCESS_DENIED:
        evidence = _look_at(paths, unlinking=unlinking)
        if len(paths) == 2 and not os.path.lexists(paths[1]):
            path = paths[0]
    elif code == NOT_FOUND and len(paths) == 2:
        both_exist = os.path.lexists(paths[0]) and os.path.isdir(os.path.dirname(paths[1]) or ".")
        evidence = Evidence.PRESENT if both_exist else Evidence.NOTHING
    return Diagnosis(judge(code, evidence, unlinking=unlinking), code, path, unlinking)


def diagnose_deletion(error: OSError) -> Diagnosis:
    diagnosis = diagnose(error)
    if diagnosis.code == NOT_EMPTY:  # A deleted file stays in its folder until the last program closes it.
        return diagnosis._replace(cause=Cause.HELD)
    return diagnosis._replace(deleting=True)


def diagnose_copy(error: OSError, path: str) -> Diagnosis:
    """Judge an error of `CopyFile2`, which names no file. `path` is the one that is likely to be held."""
    diagnosis = diagnose(error)._replace(path=path, unlinking=False)
    # After "access denied", `shutil.copy2` tries again with `open()`, which does the waiting.
    return diagnosis._replace(cause=Cause.PERMANENT) if diagnosis.code == ACCESS_DENIED else diagnosis


def _hidden_code(error: OSError) -> int | None:
    if sys.platform == "win32" and error.errno in (errno.EACCES, errno.EINVAL):
        code = _win32.last_crt_error()
        if code and OSError(0, "", None, code).errno == error.errno:
            return code
        if error.errno == errno.EACCES:  # Other I/O came between, such as a library's own cleanup.
            return ACCESS_DENIED
    return None


def _look_at(paths: Sequence[str], *, unlinking: bool) -> Evidence:
    unexplained = Evidence.DENIED if unlinking else Evidence.NOTHING  # `judge` makes either UNSURE.
    if not paths:
        return unexplained
    try:
        mode = os.lstat(paths[-1]).st_mode
    except OSError:
        mode = None  # The probes below say why.
    if mode is not None and (stat.S_ISDIR(mode) or not mode & stat.S_IWRITE):
        return Evidence.FORBIDDEN
    if sys.platform == "win32":
        access = win_files.DELETE if unlinking else win_files.GENERIC_READ | win_files.GENERIC_WRITE
        codes = {win_files.probe(path, access) for path in paths}
        if not os.path.isdir(paths[0]) and (len(paths) == 2 or mode is None):
            codes.add(win_files.probe(os.path.dirname(paths[-1]) or ".", win_files.FILE_ADD_FILE))
        if ACCESS_DENIED in codes:
            return Evidence.DENIED
        if codes & _HOLDS:
            return Evidence.HELD
    # With no such file, the refusal was to create it, as `os.mkdir` in a protected folder.
    return unexplained if mode is None and len(paths) == 1 else Evidence.NOTHING
