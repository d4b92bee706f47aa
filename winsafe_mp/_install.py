"""`install()`: from options to patches."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec

from ._base import log
from ._base.options import TABLE, Options
from ._base.settings import disabled, settings
from ._base.this_process import this_process
from ._patches import protect

P = ParamSpec("P")


def _takes(options: Callable[P, object]) -> Callable[[Any], Callable[P, None]]:
    """Give a function the keywords of the table: for type checkers, for `inspect` and for `help()`."""

    def describe(function: Any) -> Any:
        keywords = ", ".join(f"{name}={row.default!r}" for name, row in TABLE.items())
        function.__text_signature__ = f"(*, {keywords})"
        lines = (f"    {name}: {row.help[0].upper()}{row.help[1:]}.\n    " for name, row in TABLE.items())
        function.__doc__ = function.__doc__ and function.__doc__.rstrip() + "\n    " + "".join(lines)
        return function

    return describe


@_takes(Options)
def install(**options: Any) -> None:
    """Protect this process and every worker that it starts. Call it once, at the top of your script.

    A worker's failure then arrives as `WorkerDied`, with the worker's traceback; the exit is quiet;
    a script written for Linux starts its workers; and on Windows, `open()` and other libraries'
    saves wait while another program holds a file.

    Calling it again is harmless: patterns and packages add up, an option that is given replaces the last, and
    one that is left out stays as it was. A flag of `winsafe-mp run` outranks the same option here.
    Setting the environment variable `WINSAFE_MP_DISABLE=1` turns it off.

    Args:
    """
    given = checked(options)
    if not disabled():
        apply(given)


def checked(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values to keep, and the switches that they turn on."""
    given = {}
    for name, value in options.items():
        if (row := TABLE.get(name)) is None:
            raise TypeError(f"install() has no option {name!r}. Its options are: {', '.join(TABLE)}.")
        if value is not None or row.default not in (None, True, False):  # Skip a None that means "keep".
            given[name] = row.check(value, name)
    implied = {TABLE[name].implies for name, value in given.items() if value is not False} - {""}
    return dict.fromkeys(implied, True) | given


def apply(given: Mapping[str, Any], command: Sequence[str] = ()) -> None:
    """Store checked options, and apply them. `command` is the command line to log, if not Python's."""
    # A worker that imports the script again must not undo what its parent set later on.
    is_repeat, changes = settings.installed and this_process.is_starting, dict[str, Any]()
    for name, value in given.items():
        if isinstance(value, tuple):
            changes[name] = tuple(dict.fromkeys([*getattr(settings, name), *value]))
        elif not (is_repeat or name in settings.pinned or value == getattr(settings, name)):
            changes[name] = value
    if "log" in changes:
        log.open_log(changes["log"])  # Opened first, so that a failure changes no setting.
    vars(settings).update(changes, installed=True)
    if "rescue" in changes:
        from ._long_runs import rescue

        rescue.lead()
    if "log" in changes:
        from ._long_runs.run_log import run_log

        run_log.begin(command or sys.orig_argv)
    protect("multiprocessing")
    if sys.platform == "win32" and "allow_sleep" in changes:
        from ._win32 import win_power

        if not win_power.keep_awake(not settings.allow_sleep):
            log.warning("Windows refused to stay awake, so it may sleep during this run")
