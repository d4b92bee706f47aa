"""Report Unix syntax that `os.system` gives to cmd.exe. Most programs ignore its status, and fail later."""

from __future__ import annotations

from collections.abc import Callable

from .._advice.shell import for_command
from .._base import log
from .._base.own_code import is_own_frame
from .._base.stack import callers
from .._base.this_process import this_process


def system(stock: Callable[[str], int]) -> Callable[[str], int]:
    def system(command: str) -> int:
        report_unix_syntax(command)
        return stock(command)

    return system


def report_unix_syntax(command: object) -> None:
    """Call this first: cmd.exe waits for a command that ends with "&", which may be for ever."""
    frame = next(filter(is_own_frame, callers()), None)
    call = f"os.system in line {frame.f_lineno} of {frame.f_code.co_filename}" if frame else "os.system"
    if isinstance(command, str) and (fix := for_command(call, command)):
        this_process.shell_advice = fix
        if log.is_first_time(call):
            log.tell_parent(fix, key=call)
