"""Apply the file and process protection to code that we do not own."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable

from ._settings import DEFAULT_FILE_TIMEOUT, check_seconds, settings

__all__ = ["disabled", "install"]


class _Default(float):
    """Tells a second `install()` without arguments from one that asks for the default value."""


def install(*, file_timeout: float = _Default(DEFAULT_FILE_TIMEOUT), droppable: Iterable[str] = ()) -> None:
    """Protect this process and every worker that it starts. Call it once, at the top of your script.

    A worker's failure then arrives as `WorkerDied`, with the worker's traceback; the exit is quiet;
    and on Windows, `open()` and its kin wait while another program holds a file.

    Calling it again is harmless: patterns add up, and a `file_timeout` that is given replaces the
    last. Setting the environment variable `WINSAFE_MP_DISABLE=1` turns it off.

    Args:
        file_timeout: Seconds to wait for a held file before raising `FileBusyError`.
        droppable: Name patterns, such as "curframe_*", of files whose writes may be dropped while
            another program holds them.
    """
    seconds = check_seconds(file_timeout, "file_timeout")
    patterns = _check_patterns(droppable)
    if disabled():
        return
    from ._processes import importing_main

    # A worker that imports the script again must not undo what its parent set later on.
    inherited = settings.installed and importing_main()
    if not isinstance(file_timeout, _Default) and not settings.timeout_pinned and not inherited:
        settings.file_timeout = seconds
    settings.droppable = tuple(dict.fromkeys([*settings.droppable, *patterns]))
    _activate()


def disabled() -> bool:
    return os.environ.get("WINSAFE_MP_DISABLE", "").strip().lower() not in ("", "0", "false", "no")


def _check_patterns(droppable: Iterable[str]) -> list[str]:
    patterns = (
        list(droppable) if isinstance(droppable, Iterable) and not isinstance(droppable, str) else [droppable]
    )
    for pattern in patterns:
        if not isinstance(pattern, str) or not pattern:
            raise TypeError(f'droppable takes name patterns, such as ["curframe_*"], not {pattern!r}.')
    return patterns


def _activate() -> None:
    from ._processes import attach_everywhere, in_every_child

    settings.installed = True
    attach_everywhere()
    if _activate not in in_every_child:
        in_every_child.append(_activate)
    if sys.platform == "win32":
        from ._files import stock

        stock.protect()
        # Or Intel's Fortran runtime (in MKL) aborts on Ctrl-C, before any `finally` block can run.
        os.environ.setdefault("FOR_DISABLE_CONSOLE_CTRL_HANDLER", "1")
