"""In the worker of a pool or an executor: what is done before and after each task."""

from __future__ import annotations

import functools
import sys
from types import FunctionType, MethodType
from typing import Any

from .._start.asking import asker
from .._state.differences import comparison


class Tasks:
    """Compares globals with the parent's around a task, once per function, so later tasks cost nothing."""

    def __init__(self, initializer: object) -> None:
        self._is_new, asker.is_untouched = False, initializer is None
        self._seen: set[object] = set()  # The code of each function, or else its type.

    def before(self, task: object, function: Any) -> None:
        asker.is_untouched = False
        while type(function) in (functools.partial, MethodType):
            function = function.func if type(function) is functools.partial else function.__func__
        key = function.__code__ if type(function) is FunctionType else type(function)
        self._is_new = key not in self._seen
        if self._is_new:
            self._seen.add(key)
            comparison.look_at(task)

    def after(self, error: object) -> None:
        """Add advice to a task's exception, if it has one, before the worker sends it back."""
        if self._is_new:
            comparison.look_again()
        if isinstance(error, Exception) and (note := comparison.advice(str(error))):
            if type(error) is NameError:
                error.args = (f"{error}\n\n{note}",)
            else:
                vars(error).setdefault("__notes__", []).append(note)
        if sys.platform == "win32" and isinstance(error, Exception):
            from .._advice import for_error, for_last_command

            # Find the fix here: it may need the frames or the earlier errors, which are not pickled.
            if fix := for_error(error) or ("" if note else for_last_command(error)):
                vars(error)["_winsafe_fix"] = fix
