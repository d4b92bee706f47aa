"""What happens as an error or Ctrl-C ends a thread or the program: its fix is printed last."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import Any

from .._base import log
from .._base.import_hook import NO_IMPORT
from .._base.stack import uncaught_error


def advise_at_exit(util: Any) -> None:
    util.Finalize(None, lambda: _advise(uncaught_error()), exitpriority=-100)


def advise_in_thread(stock: Callable[[Any], object]) -> Callable[[Any], None]:
    def excepthook(failure: threading.ExceptHookArgs) -> None:
        stock(failure)
        _advise(failure.exc_value)

    return excepthook


def _advise(error: BaseException | None) -> None:
    if isinstance(error, Exception) and not getattr(error, "advice", ""):
        try:
            from .._advice import for_error, for_last_command
        except NO_IMPORT:  # The error itself has been printed.
            return

        if fix := for_error(error) or for_last_command(error):
            log.tell(fix)


def leave_ctrl_c_to_python(module: object) -> None:
    """Keep Intel's Fortran runtime (in MKL) from aborting on Ctrl-C before any `finally` block can run."""
    os.environ.setdefault("FOR_DISABLE_CONSOLE_CTRL_HANDLER", "1")
