"""Put a worker's end into words: what its exit code means, and what to do about it."""

from __future__ import annotations

import re
import signal

from .._base.advice import ENV_FROM_PARENT, MEMORY

GUARD_ADVICE = """\
Each worker imports your script again, and the script started workers while being imported.
Put the code that starts the work under a guard:

    def main():
        ...

    if __name__ == "__main__":
        main()

Or start the workers as a fork does: winsafe_mp.install(like_fork=True), or `winsafe-mp run --like-fork`."""

_NATIVE = (
    "Native code crashed, so there is no Python exception. Look at the library named in the first frame "
    "of the stack, such as an emulator or a driver; run one env without workers to debug it."
)
_DLL = "A DLL failed to load. Reinstall the package being imported, and the Visual C++ runtime."
_SILENT = (
    "It left no traceback, so it called os._exit() or something outside ended it: Task Manager, "
    "`kill`, antivirus, or the system when memory ran out."
)
_WINDOWS = {
    0xC0000005: ("access violation", f"{_NATIVE} {ENV_FROM_PARENT}"),
    0xC0000006: ("a mapped file became unreadable", _NATIVE),
    0xC0000017: ("out of memory", MEMORY),
    0xC000001D: ("illegal instruction", _NATIVE),
    0xC0000094: ("integer division by zero", _NATIVE),
    0xC00000FD: ("stack overflow", _NATIVE),
    0xC000012D: ("out of memory: the commit limit was reached", MEMORY),
    0xC0000135: ("DLL not found", _DLL),
    0xC0000139: ("DLL entry point not found", _DLL),
    0xC000013A: ("ended by Ctrl-C", ""),
    0xC0000142: ("a DLL failed to start", _DLL),
    0xC0000374: ("heap corruption", _NATIVE),
    0xC0000409: ("abort() or a stack buffer overrun", _NATIVE),
}
_EXCEPTIONS = {  # Those that `faulthandler` names. It gives the others by their codes.
    0xC0000005: "access violation",
    0xC0000006: "page error",
    0xC000008E: "float divide by zero",
    0xC0000091: "float overflow",
    0xC0000094: "int divide by zero",
    0xC0000095: "integer overflow",
    0xC00000FD: "stack overflow",
}
_SIGNALS = {
    "SIGSEGV": ("segmentation fault", _NATIVE),
    "SIGABRT": ("aborted", _NATIVE),
    "SIGBUS": ("bus error", _NATIVE),
    "SIGFPE": ("arithmetic fault", _NATIVE),
    "SIGILL": ("illegal instruction", _NATIVE),
    "SIGKILL": ("killed", _SILENT),
    "SIGTERM": ("terminated", _SILENT),
}


def _decode(exitcode: int) -> tuple[str, str]:
    """Return the meaning of `exitcode`, if it has one, and the advice that goes with it."""
    if exitcode >= 0x80000000:
        meaning, advice = _WINDOWS.get(exitcode, ("", _SILENT if exitcode == 0xFFFFFFFF else _NATIVE))
        return f"0x{exitcode:08X}" + (meaning and f", {meaning}"), advice
    if exitcode < 0:
        name = next((each.name for each in signal.Signals if each == -exitcode), f"signal {-exitcode}")
        meaning, advice = _SIGNALS.get(name, ("", _SILENT))
        return name + (meaning and f", {meaning}"), advice
    return "", _SILENT


def describe(exitcode: int) -> str:
    meaning, _ = _decode(exitcode)
    return f"exit code {exitcode}" + (meaning and f" ({meaning})")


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


def advise(exitcode: int, traceback: str, native: bool) -> str:
    """Say what to do, where the traceback does not speak for itself."""
    if native:
        return _WINDOWS[exitcode][1] if exitcode == 0xC0000005 else _NATIVE
    if not traceback:
        return _decode(exitcode)[1]
    error = last_line(traceback)
    if re.search(r"MemoryError|Error 145[05]\]|paging file|Cannot allocate memory|\[Errno 12\]", error):
        return MEMORY
    if "__mp_main__" in error or re.search(
        r"Can't get attribute .* '__main__'|'__main__' has no attr", error
    ):
        return (
            "The worker cannot find something that your script defines. Define it before the worker "
            'starts, at the top level and outside `if __name__ == "__main__":`, or use like_fork=True.'
        )
    return ""
