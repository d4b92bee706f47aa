"""Wait on any number of handles. Before Python 3.13, Windows stops `connection.wait` at 63."""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import _winapi
import threading
from collections.abc import Callable, Iterable

from .._win32 import MAX_WAIT

StockWait = Callable[[Iterable[int], int], list[int]]


def exhaustive_wait(backend: object, stock: StockWait) -> StockWait:
    """Wrap `stock`, which returns all signalled handles, for any number. A handle must stay signalled."""

    def wait(handles: Iterable[int], milliseconds: int) -> list[int]:
        handles = list(handles)
        if len(handles) <= MAX_WAIT:
            return stock(handles, milliseconds)
        size = MAX_WAIT - 1
        groups = [handles[start : start + size] for start in range(0, len(handles), size)]
        ready = [handle for group in groups for handle in stock(group, 0)]
        if ready or not milliseconds:
            return ready
        _wait_for_any(groups, milliseconds)
        return [handle for group in groups for handle in stock(group, 0)]

    return wait


def _wait_for_any(groups: list[list[int]], milliseconds: int) -> None:
    from .._win32 import win_events

    done = win_events.create_event(manual_reset=True)

    def watch(group: list[int]) -> None:
        try:
            win_events.wait_any([done, *group], _winapi.INFINITE)
        finally:
            win_events.set_event(done)

    helpers = []
    try:
        for group in groups[1:]:
            helper = threading.Thread(target=watch, args=(group,), name="winsafe_mp wait", daemon=True)
            helper.start()
            helpers.append(helper)
        win_events.wait_any([done, *groups[0]], milliseconds)
    finally:
        win_events.set_event(done)
        for helper in helpers:
            helper.join()
        _winapi.CloseHandle(done)
