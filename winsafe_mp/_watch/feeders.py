"""Wait for the thread that sends a queue's items, but not at exit if nobody can ever read them."""

from __future__ import annotations

import threading
from collections.abc import Sequence

from .._base import log
from .._base.settings import long_wait_seconds
from . import blocking
from .ends import TICK, End, open_ends


def join_feeder(feeder: threading.Thread, *, at_exit: bool) -> None:
    """Wait until `feeder` has sent a queue's items. `at_exit`, give up if nobody can read them."""
    with blocking.joining_feeder(feeder):
        while feeder.is_alive():
            feeder.join(TICK)
            if at_exit and (wait := blocking.blocked.get(feeder.ident or 0)) and not wait.released:
                far = wait.ends[0].far
                if far.inherited is not None or _is_held_elsewhere(far):
                    feeder.join()
                elif running := _other_readers(far):
                    feeder.join(long_wait_seconds())
                    if blocking.blocked.get(feeder.ident or 0) is wait:
                        tell_exit_waits("the items of a queue to be read", running[0])
                else:
                    if far.needs_failure:
                        warn_undelivered("Items that this process")
                    wait.released = EOFError()


def _is_held_elsewhere(far: End) -> bool:
    from .holders import is_out_of_sight

    return is_out_of_sight(far) or any(each.exitcode is None for each in far.possible_holders())


def _other_readers(far: End) -> Sequence[str]:
    """Name the threads of this process that may yet read from `far`. Those that are blocked on it will."""
    from .activity import look

    return look({end: end.token for end in open_ends() if end is not far}).running


def tell_exit_waits(what: str, running: str) -> None:
    log.tell_once(f"the exit waits for {what}, because {running} may yet see to that. If not, press Ctrl-C.")


def warn_undelivered(items: str) -> None:
    log.warn(
        f"{items} put on a queue were never delivered: no process is left to read them. "
        "winsafe_mp.shutdown(processes, [queue]) collects what is still queued.",
        RuntimeWarning,
    )
