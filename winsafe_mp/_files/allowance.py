"""How long a refused call may wait, which depends on the high-level call that it is a part of."""

from __future__ import annotations

import math
import sys
import traceback
from collections.abc import MutableMapping
from typing import Any

from .._base.settings import settings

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
