"""Start other programs: in the right group, with no launcher in between, and with UTF-8 for own code."""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import codecs
import functools
import glob
import os
import re
import site
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from .._base.own_code import is_called_by_own_code
from .._win32 import win_processes
from . import groups, signals
from .notices import base_python

_SUSPENDED, _DEAF_TO_CTRL_C, _OUT_OF_JOB = 0x4, 0x200, 0x1000000  # Flags of CreateProcess.
_OR_LOCALE = "winsafe_mp.or_locale"


def _is_for_own_code() -> bool:
    return is_called_by_own_code("subprocess", "asyncio", "os", "psutil")


def start_program(stock: Callable[..., None]) -> Callable[..., None]:
    """Wrap `Popen.__init__`."""
    codecs.register_error(_OR_LOCALE, _decode_as_locale)

    def __init__(self: Any, *args: Any, **options: Any) -> None:
        is_own = _is_for_own_code()
        is_text = any(map(options.get, ("text", "universal_newlines", "errors")))
        # A Python that we have started is in UTF-8 mode, where a library's call would fail on other bytes.
        if is_text and not options.get("encoding") and (is_own or sys.flags.utf8_mode):
            options |= {"encoding": "utf-8", "errors": options.get("errors") or _OR_LOCALE}
        by_function = options.get("preexec_fn") in (groups.setsid, groups.setpgrp)
        by_option = options.get("start_new_session") or options.get("process_group") == 0
        leads_group = by_function or (by_option and is_own)
        if by_function:
            del options["preexec_fn"]
        if leads_group:  # Start it suspended: it must be in its job before it can start anything.
            options["creationflags"] = options.get("creationflags", 0) | _SUSPENDED | _DEAF_TO_CTRL_C
        stock(self, *args, **options)
        signals.programs[self.pid] = self
        if not leads_group:
            return
        try:
            groups.make(self.pid, int(self._handle))
            win_processes.resume(int(self._handle))
        except BaseException:
            self.kill()
            raise

    return __init__


def _decode_as_locale(error: UnicodeError) -> tuple[str, int]:
    """Windows's own programs do not write UTF-8. Read their bytes as Python does without the flag."""
    if not isinstance(error, UnicodeDecodeError):
        raise error
    rest = error.object[error.start :].partition(b"\n")[0]  # In some code pages a character has two bytes.
    return rest.decode("mbcs", "replace"), error.start + len(rest)


def create_process(stock: Callable[..., tuple[int, ...]]) -> Callable[..., tuple[int, ...]]:
    """Wrap `_winapi.CreateProcess`, which `subprocess` and multiprocessing call."""

    def create_process(path: str | None, command: str | None, /, *more: Any) -> tuple[int, ...]:
        *security, flags, environment, folder, startup = more
        if _is_for_own_code():
            path, environment = _for_own_code(path, command or "", environment)
        is_member = groups.needs_adding() and not flags & _OUT_OF_JOB
        started = stock(
            path, command, *security, flags | _SUSPENDED * is_member, environment, folder, startup
        )
        try:
            if is_member:
                groups.add(started[0])
        finally:
            if is_member and not flags & _SUSPENDED:
                win_processes.resume(started[0])
        return started

    return create_process


def _for_own_code(
    path: str | None, command: str, given: Mapping[str, str] | None
) -> tuple[str | None, dict[str, str]]:
    """Return the program to start, and its environment."""
    environment = win_processes.environment() if given is None else dict(given)
    program = os.path.normcase(
        os.path.normpath(path or re.split('"' if command[:1] == '"' else " ", command.lstrip('"'))[0])
    )
    if program == os.path.normcase(sys.executable) != os.path.normcase(base_python()):
        # As multiprocessing does. With the venv's launcher in between, neither side has the other's pid.
        path, environment["__PYVENV_LAUNCHER__"] = base_python(), sys.executable
    if environment.keys().isdisjoint(("PYTHONUTF8", "PYTHONIOENCODING")):
        environment |= {"PYTHONUTF8": "1"} if _may_use_utf8_mode(program) else {"PYTHONIOENCODING": "utf-8"}
    return path, environment


@functools.cache
def _may_use_utf8_mode(program: str) -> bool:
    """In that mode, Python 3.10 does not start if a .pth file has a path in the ANSI code page."""
    folders = [*site.getsitepackages(), site.getusersitepackages()] if sys.version_info < (3, 11) else []
    if os.path.isabs(program):  # It may be another Python, or its venv.
        folders += (f"{os.path.dirname(program)}/{each}Lib/site-packages" for each in ("", "../"))
    for file in (each for folder in folders for each in glob.glob(f"{glob.escape(folder)}/*.pth")):
        with suppress(OSError):  # Python skips such a file too.
            if not Path(file).read_bytes().isascii():
                return False
    return True


def system(stock: Callable[[str], int]) -> Callable[[str], int]:
    """The stock `os.system` starts its shell in C, where the changes above do not reach."""

    def system(command: str) -> int:
        if not (isinstance(command, str) and command and "COMSPEC" in os.environ):
            return stock(command)
        import subprocess

        from .._patches.shell import report_unix_syntax

        report_unix_syntax(command)
        shell = os.environ["COMSPEC"]
        code = subprocess.Popen(f"{shell} /c {command}", executable=shell, close_fds=False).wait()
        return code - (code >> 31 << 32)  # Signed, as the stock one is.

    return system
