"""In a worker that starts the stock way: name the globals that it uses and that differ from the parent's."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import ModuleType

from .._base import log
from .._base.background import background
from .._base.import_hook import when_imported
from .._base.timer import Timer
from .._pickling.objects import is_flat, is_shared
from .checksums import UNREADABLE, Checksums, Key, Parts, named_parts, of_module, scope_of, shown_name

_MOST_NAMED = 5
FIX = (
    "To start every worker with the parent's globals, as a fork does, use "
    "winsafe_mp.install(like_fork=True) or `winsafe-mp run --like-fork`."
)


class _Comparison:
    """Compares the program's globals and class attributes here with the checksums that the parent sent.

    Attributes:
        parents_names: The names of all the globals that the script has in the parent.
    """

    def __init__(self) -> None:
        self.expect({})
        self.check_libraries: Callable[[object], object] = id  # A start like a fork sets it.

    def expect(self, parents: dict[str, Checksums]) -> None:
        self._uncompared = dict(parents)  # By module.
        self.parents_names = set(self._uncompared.pop("", ()))
        # This worker's checksums from before it began to work, and the parts that differ from the parent's.
        self._differing: dict[Key, tuple[Parts, set[str]]] = {}
        self._told: set[Key] = set()
        self._attributes = {"run", "reset", "step"}

    def look_at(self, work: object) -> None:
        """Tell the parent what differs among the globals that `work`, a process or a task, may use."""
        if work is not None:
            self.check_libraries(work)
        for module in list(self._uncompared):
            when_imported(module, functools.partial(self._compare, module, self._uncompared.pop(module)))
        if work is not None and len(self._told) < min(len(self._differing), _MOST_NAMED):
            from .uses import used_by

            self._tell(used_by(work, list(self._differing), self._attributes))
        if self._told:
            timer = Timer(log.NOTE_DELAY)

            def look_again() -> None:
                self.look_again()
                if timer.expired():
                    background.stop_calling(look_again)

            background.each_tick(look_again)

    def look_again(self) -> None:
        """Withdraw the warning about each global that the worker has since set, as an initializer does."""
        for key in list(self._told):
            if not self._still_differs(key):
                self._told.discard(key)
                self._differing.pop(key, None)
                log.tell_parent("", key=".".join(key))

    def advice(self, error: str) -> str:
        """Return what to add to this worker's error, if a global that differs may be its cause."""
        self.look_again()
        if "--like-fork" in error:
            return ""
        for name in self.parents_names:
            if f"name {name!r} is not defined" in error:
                where = "under its main guard, or in a function, and a spawned worker runs neither"
                return f"Your script sets {name} {where}. {FIX}"
        return "\n".join(f"A{_message(key)[1:]}" for key in sorted(self._told))

    def replaceable(self) -> set[Key]:
        """Name the globals that are not the parent's, and that this worker has surely not changed."""
        self.look_at(None)
        unchanged = (key for key, (first, _) in list(self._differing.items()) if _now(*key) == first)
        return {key for key in unchanged if _is_shared_or_plain(scope_of(key[0]).get(key[1]))}

    def _compare(self, module: str, theirs: Checksums, imported: ModuleType) -> None:
        scope = scope_of(module)
        mine = dict(of_module(module, scope))
        for name in theirs.keys() | mine.keys():
            here, there = mine.get(name, {}), theirs.get(name, {})
            pairs = {key: {here.get(key), there.get(key)} for key in here.keys() | there.keys()}
            parts = {key for key, pair in pairs.items() if len(pair) == 2 and UNREADABLE not in pair}
            if parts and name.partition(".")[0] in scope and pairs.get("", set()).isdisjoint([UNREADABLE]):
                self._differing[module, name] = here, parts
        if self._differing:  # A function that imports the module may name what differs in it.
            from .uses import named_by_callers

            self._tell(named_by_callers(module) & self._differing.keys())

    def _tell(self, keys: set[Key]) -> None:
        for key in keys - self._told:
            if self._still_differs(key) and len(self._told) < _MOST_NAMED:
                self._told.add(key)
                log.tell_parent(_message(key), key=".".join(key))

    def _still_differs(self, key: Key) -> bool:
        """Is there a differing part that the worker has not set itself?"""
        now, (first, parts) = _now(*key), self._differing.get(key, ({}, set()))
        if "" in parts and now.get("") != first.get(""):  # The worker has replaced the whole value.
            return False
        return any(now.get(part) == first.get(part) for part in parts)


comparison = _Comparison()


def _now(module: str, name: str) -> Parts:
    first, _, attribute = name.partition(".")
    holder = scope_of(module)
    if attribute:
        holder = vars(holder[first]) if isinstance(holder.get(first), type) else {}
    key = attribute or first
    return dict(of_module(module, {key: holder[key]}, ".")).get(f".{key}", {}) if key in holder else {}


def _is_shared_or_plain(value: object) -> bool:
    return is_shared(value) or all(
        is_flat(each) or isinstance(each, type) for each in named_parts(value).values()
    )


def _message(key: Key) -> str:
    cause = "a spawned worker has what importing your code makes it"
    return f"a worker uses {shown_name(*key)!r}, which is not the parent's: {cause}. {FIX}"
