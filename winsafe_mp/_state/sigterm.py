"""Which workers inherit the program's handler of SIGTERM under `like_linux`, where `terminate()` runs it.

Every worker then starts like a fork. But one that Linux would spawn is not meant to have the handler, which
may save old state, or keep it from ending.
"""

from __future__ import annotations

import itertools
import sys

from .._base.own_code import is_own_frame
from .._base.settings import settings
from .._base.stack import callers, module_of

# A pool's workers mostly end before its `terminate()` on Linux, and a DataLoader's replace the handler there.
_STOP_THEIR_WORKERS = (
    *("multiprocessing.pool", "multiprocess.pool", "concurrent.futures.process"),
    "torch.utils.data.dataloader",
)


def depends_on_worker() -> bool:
    return sys.platform == "win32" and bool(settings.like_linux)


def is_inherited_by(process: object) -> bool:
    starters = itertools.takewhile(lambda each: not is_own_frame(each), callers())
    if any(module_of(each) in _STOP_THEIR_WORKERS for each in starters):
        return False
    if not getattr(process, "_start_method", None):  # It follows the default.
        return not settings.default_is_spawn
    # `get_context()` gives the same context as `get_context("spawn")`.
    return hasattr(process, "_winsafe_like_fork") or not settings.spawn_is_named
