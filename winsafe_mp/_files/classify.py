"""Judge whether waiting may cure a file error. This is a heuristic; the retry loop bounds a wrong guess."""

from __future__ import annotations

import enum
import errno
import os
import stat
import sys
from collections.abc import Sequence
from typing import NamedTuple

if sys.platform == "win32":
    from .. import _win32

__all__ = ["CLOUD", "MAPPED", "Diagnosis", "Evidence", "Verdict", "diagnose", "judge"]

ACCESS_DENIED, SHARING, LOCKED, NOT_EMPTY, DELETE_PENDING, MAPPED = 5, 32, 33, 145, 303, 1224
CLOUD = frozenset({362, 377, 386, 387, 388, 389, 391, 393, 395, 397, 398, 404, 426})
_HOLDS = CLOUD | {SHARING, LOCKED, DELETE_PENDING, MAPPED}


class Verdict(enum.Enum):
    HELD = enum.auto()  # Wait, up to the timeout.
    UNSURE = enum.auto()  # A hold may have ended just before we looked. Try again, for a moment only.
    PERMANENT = enum.auto()


class Evidence(enum.Enum):
    """What a look at the file showed, after an "access denied" that could mean anything."""

    HELD = enum.auto()
    FORBIDDEN = enum.auto()  # Read-only, or a folder where a file should be.
    DENIED = enum.auto()  # The access list refuses us, or a deletion was under way.
    NOTHING = enum.auto()


class Diagnosis(NamedTuple):
    verdict: Verdict
    code: int | None
    path: str | None  # The file that is held, if the error involves two.


def judge(code: int | None, evidence: Evidence, *, unlinking: bool) -> Verdict:
    """Judge a Windows error code. `unlinking` is true for a rename or a deletion."""
    if code in _HOLDS:
        return Verdict.HELD
    if code != ACCESS_DENIED or evidence is Evidence.FORBIDDEN:
        return Verdict.PERMANENT
    if evidence is Evidence.HELD:
        return Verdict.HELD
    # An open, mapped or running file refuses to be unlinked with code 5, and may show no other sign.
    return Verdict.HELD if unlinking and evidence is Evidence.NOTHING else Verdict.UNSURE


def diagnose(error: OSError) -> Diagnosis:
    """Judge `error`. Call this before any other I/O, which would overwrite the code of a failed `open()`."""
    code: int | None = getattr(error, "winerror", None)
    unlinking = code is not None  # `open()`, `read()` and `write()` leave it None.
    if code is None:
        code = _hidden_code(error)
    names = (error.filename, error.filename2)
    paths = [os.fsdecode(name) for name in names if isinstance(name, (str, bytes, os.PathLike))]
    # Code 32 from a rename is about its source. Code 5 is mostly about its target.
    path = (paths[0] if code == SHARING else paths[-1]) if paths else None
    evidence = Evidence.NOTHING
    if code == ACCESS_DENIED:
        evidence = _look_at(paths, unlinking=unlinking)
        if len(paths) == 2 and not os.path.lexists(paths[1]):
            path = paths[0]
    return Diagnosis(judge(code, evidence, unlinking=unlinking), code, path)


def _hidden_code(error: OSError) -> int | None:
    if sys.platform == "win32" and error.errno in (errno.EACCES, errno.EINVAL):
        code = _win32.last_crt_error()
        if code and OSError(0, "", None, code).errno == error.errno:
            return code
        if error.errno == errno.EACCES:  # Other I/O came between, such as a library's own cleanup.
            return ACCESS_DENIED
    return None


def _look_at(paths: Sequence[str], *, unlinking: bool) -> Evidence:
    if not paths:
        return Evidence.DENIED
    try:
        mode = os.lstat(paths[-1]).st_mode
    except OSError:
        mode = None  # The probes below say why.
    if mode is not None and (stat.S_ISDIR(mode) or not mode & stat.S_IWRITE):
        return Evidence.FORBIDDEN
    if sys.platform == "win32":
        access = _win32.DELETE if unlinking else _win32.GENERIC_READ | _win32.GENERIC_WRITE
        codes = {_win32.probe(path, access) for path in paths}
        if len(paths) == 2 and not os.path.isdir(paths[0]):
            codes.add(_win32.probe(os.path.dirname(paths[1]) or ".", _win32.FILE_ADD_FILE))
        if ACCESS_DENIED in codes:
            return Evidence.DENIED
        if codes & _HOLDS:
            return Evidence.HELD
    # With no such file, the refusal was to create it, as `os.mkdir` in a protected folder.
    return Evidence.DENIED if mode is None and len(paths) == 1 else Evidence.NOTHING
