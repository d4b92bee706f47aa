"""When a pool is given a task that names a function which its workers lack, pickle that function at once."""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator
from types import MethodType
from typing import Any

from .._base import log
from .._base.backend import Backend
from .._base.patching import replace
from .._base.this_process import this_process
from .._crash.starting import await_starts, is_starting_like_fork, wait_from_ready
from .._pickling.objects import walk
from .._watch.popen import records_of

_MOST_PARTS = 200
_MOST_ITEMS = 8  # Of each container among a task's arguments, so many are looked at.


def submit(backend: Backend, stock: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a pool's submit to pickle the globals that a task needs at once, before they can change."""
    is_executor = stock.__name__ == "submit"  # Its workers start one by one, but a fork's all at once.

    def submit(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = stock(self, *args, **kwargs)  # An executor starts its workers here.
        processes = list((self._processes or {}).values() if is_executor else self._pool)
        if is_executor and this_process.takes_part_in_fork:
            _allow_for_starts(result, processes)
        first = next(_suppliers(processes[:1]), None)
        if first and (lacking := first.snapshots.lacking):
            parts = [*args, *kwargs.values()]
            if not is_executor:  # Search only the function, lists and tuples: nothing else is sent as is.
                parts = [
                    kwargs.get("func") or parts[0],
                    *(each for each in parts if type(each) in (list, tuple)),
                ]
            names = [
                lacking[id(each)] for each in walk(parts, _first_parts, _MOST_PARTS) if id(each) in lacking
            ]
            for supplier in _suppliers(processes if names else []):
                with (snapshots := supplier.share(first.snapshots, in_any_case=is_executor)).lock:
                    try:
                        for name in names:
                            snapshots.count_for(name)
                        supplier.keep_pipes_open()
                    except Exception as error:  # The worker's request tries again, and raises there.
                        log.debug(f"the script's {names} cannot be pickled: {error!r}")
                        break
        return result

    return submit if not backend.uses_dill else stock  # dill sends such a function itself.


def _allow_for_starts(future: Any, processes: list[Any]) -> None:
    """Have the time limit of `future.result` begin when the workers are ready."""
    if workers := list(filter(is_starting_like_fork, records_of(processes).values())):
        _patch_waits_for_futures()
        wait, future._winsafe_starting = future._condition.wait, workers
        future._condition.wait = lambda timeout=None: (
            wait_from_ready(workers, wait, timeout) if timeout else wait(timeout)
        )


@functools.cache
def _patch_waits_for_futures() -> None:
    def change(stock: Callable[..., Any]) -> Callable[..., Any]:
        def call(fs: Any, timeout: float | None = None, *args: Any, **kwargs: Any) -> Any:
            if timeout:
                for future in (fs := list(fs)):
                    await_starts(getattr(future, "_winsafe_starting", ()), future.done)
            return stock(fs, timeout, *args, **kwargs)

        return call

    for name in ("wait", "as_completed"):
        replace(sys.modules["concurrent.futures._base"], name, change, aliased=True)


def _suppliers(processes: Iterable[Any]) -> Iterator[Any]:
    return (supplier for each in records_of(processes).values() if (supplier := each.answer_request))


def _first_parts(value: Any) -> Iterable[object]:
    if (kind := type(value)) is functools.partial:
        return itertools.islice((value.func, *value.args, *value.keywords.values()), _MOST_ITEMS)
    if kind in (list, tuple):
        return itertools.islice(value, _MOST_ITEMS)
    return [value.__self__ if kind is MethodType else kind]
