"""Explain how a worker has ended: what its exit code means, and what to do about it."""

from __future__ import annotations

import re
import signal

from .._advice import look_up
from .._advice.table import CRASH, EXIT_CODE, NATIVE, WORKER_ERROR

_EXCEPTIONS = {  # Those that `faulthandler` names. It gives the others by their codes.
    0xC0000005: "access violation",
    0xC0000006: "page error",
    0xC000008E: "float divide by zero",
    0xC0000091: "float overflow",
    0xC0000094: "int divide by zero",
    0xC0000095: "integer overflow",
    0xC00000FD: "stack overflow",
}


def _code_name(exitcode: int) -> str:
    if exitcode < 0:
        return next((each.name for each in signal.Signals if each == -exitcode), f"signal {-exitcode}")
    return f"0x{exitcode:08X}" if exitcode >= 0x80000000 else ""


def describe(exitcode: int) -> str:
    meaning = ", ".join(filter(None, [name := _code_name(exitcode), look_up(EXIT_CODE, name)[0]]))
    return f"exit code {exitcode}" + (meaning and f" ({meaning})")


def advise(exitcode: int, traceback: str, native: bool) -> str:
    """Return advice for a worker's death, if any. With `native`, `traceback` is a native crash's stack."""
    if traceback and not native:
        return look_up(WORKER_ERROR, last_line(traceback))[1]
    if fix := look_up(CRASH, traceback)[1]:
        return fix
    fix = look_up(EXIT_CODE, _code_name(exitcode))[1]
    return NATIVE if native and not fix.startswith(NATIVE) else fix


def fatal_dump(dumps: str, exitcode: int) -> str:
    """Return the dump of the crash that gave `exitcode`, out of all that `faulthandler` wrote.

    On Windows it also dumps exceptions that native code goes on to handle.
    """
    for dump in reversed(re.split(r"(?=Fatal Python error|Windows fatal exception)", dumps)[1:]):
        kind, _, what = dump.partition("\n")[0].partition(": ")
        agrees = what in (f"code 0x{exitcode:08x}", _EXCEPTIONS.get(exitcode))
        if agrees if kind.startswith("Windows") else exitcode:
            return dump.partition("\nExtension modules:")[0]
    return ""


def last_line(traceback: str) -> str:
    """Return the line of a traceback that names the exception."""
    final = traceback.rpartition('\n  File "')[2] or traceback
    lines = [line for line in final.splitlines()[1:] if line and not line[0].isspace()]
    return (lines or traceback.strip().splitlines() or [""])[0]
