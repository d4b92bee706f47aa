"""What a call that `install()` protects does about a hold: wait, drop its data, or fail."""

from __future__ import annotations

import math
import os
import sys
import time
import traceback
from collections.abc import Callable, MutableMapping
from functools import partial
from typing import Any, TypeVar

from .._base import log
from .._base.errors import FileBusyError
from .._base.settings import settings
from . import retry, temps
from .classify import Judge, diagnose

T = TypeVar("T")

_FORGET_AFTER = 60.0
_no_wait_until: dict[str | None, float] = {}  # For files that a caller who expects failure gave up on.


def wait_or_drop(
    again: Callable[[], T],
    error: OSError,
    written: str | None,
    drop: Callable[[], T],
    judge: Judge = diagnose,
) -> T:
    """Repeat a call that has just raised `error`. It changes the file `written`, if any."""
    if written and retry.is_droppable(written):
        return retry.try_or_drop(again, error, written, None, drop, judge)
    allowed, started = allowance(), time.perf_counter()
    # A log that cannot rotate tries again for each record, and must not wait each time.
    known = allowed.failure_is_expected and started < _no_wait_until.get(error.filename, 0)
    try:
        return retry.keep_trying(again, error, 0 if known else max(allowed.seconds - allowed.used, 0), judge)
    except retry.StillHeld as held:
        if not allowed.failure_is_expected:
            held.waited += allowed.used
            held.give_up()
        if len(_no_wait_until) > 1000:
            _no_wait_until.clear()
        _no_wait_until[error.filename] = time.perf_counter() + _FORGET_AFTER
    finally:
        allowed.used += time.perf_counter() - started
    raise error


def protected(
    action: Callable[[], T], written: str | None, drop: Callable[[], T], judge: Judge = diagnose
) -> T:
    """Run `action`, and treat a hold as `open()` does."""
    try:
        result = action()
    except OSError as error:
        if retry.bypassed():
            raise
        first = error
    else:
        if written:
            retry.mark_free(written)
        return result
    return wait_or_drop(action, first, written, drop, judge)


def is_file(path: object) -> bool:
    """Is `path` the name of a regular file? On Windows, a look at a named pipe would connect to it."""
    if not isinstance(path, (str, os.PathLike)):
        return False
    return not os.fsdecode(path).replace("/", "\\").startswith("\\\\.\\") and os.path.isfile(path)


def ready_to_write(path: T) -> T | str:
    """Wait for `path` on behalf of a native writer. Return it, or a scratch path if its data is dropped."""
    if sys.platform == "win32" and is_file(path):
        name = os.fsdecode(path)  # type: ignore[arg-type]

        def try_to_open() -> T | str:
            with retry.bypass():
                os.close(os.open(name, os.O_WRONLY | os.O_BINARY))
            return path

        try:
            return protected(try_to_open, name, partial(temps.scratch_path, name))
        except FileBusyError:
            raise
        except OSError as error:
            log.debug(f"cannot open {name}, which its writer will report in its own way: {error}")
    return path


# How long a refused call may wait, which depends on the high-level call that it is a part of.
#
# The callers are found on the stack once a call has failed. So none of them is patched or imported,
# and it does not matter under which name they were called.

_CLEAN_UP = 0.5

# The most seconds that one call of each function waits in all.
# Those with a limit expect a failure, and deal with it themselves.
_LIMITS = {
    # A lock polls, and deletes a file that the next owner may have open.
    **{("filelock", name): 0.0 for name in ("acquire", "release", "_acquire", "_release")},
    ("portalocker", "release"): 0.0,
    ("joblib", "delete_folder"): 0.0,  # It has a loop of its own.
    ("logging", "doRollover"): 2.0,
    ("tempfile", "_cleanup"): _CLEAN_UP,  # A `TemporaryDirectory` that was left to the garbage collector.
    ("tempfile", "_rmtree"): math.inf,
    ("shutil", "rmtree"): math.inf,
    ("shutil", "copytree"): math.inf,
    ("shutil", "move"): math.inf,
}


class Allowance:
    def __init__(self, seconds: float, failure_is_expected: bool) -> None:
        self.seconds, self.failure_is_expected = seconds, failure_is_expected
        self.used = 0.0


def allowance() -> Allowance:
    """Return the allowance that the failed call shares with the rest of its high-level call."""
    limit, outermost = math.inf, {}
    for frame, _ in traceback.walk_stack(sys._getframe()):
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        found = _LIMITS.get((package, frame.f_code.co_name))
        if found == 0:
            return Allowance(0, True)
        if found is not None:
            outermost = frame.f_locals
            limit = min(limit, found, _CLEAN_UP if outermost.get("ignore_errors") else math.inf)
    return _kept_for_call(outermost, Allowance(min(limit, settings.file_timeout), limit < math.inf))


def _kept_for_call(variables: MutableMapping[str, Any], fresh: Allowance) -> Allowance:
    """Return the allowance of the running call whose `f_locals` are `variables`. The first is `fresh`.

    Nothing tells us when that call ends, and a frame has no weak reference. But an extra entry in `f_locals`
    goes with the frame. Its key is no identifier, so it changes none of the function's own variables.
    """
    kept: Allowance = variables.setdefault("winsafe_mp allowance", fresh)
    return kept
