"""Take over the calls that a worker's import of own code makes, and leave all other callers alone."""

from __future__ import annotations

import functools
import itertools
import os
import queue
import sys
import threading
from collections import Counter
from collections.abc import Callable, Container, Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.machinery import ModuleSpec
from types import FrameType, ModuleType
from typing import Any

from .._base.background import background
from .._base.import_hook import add_hook, remove_hook, run_inside, when_imported
from .._base.own_code import is_called_by_own_code, is_own, is_own_frame
from .._base.patching import Builtin, OtherShape, replace, stock_of
from .._base.stack import callers, module_of
from .._base.threads import top_frames
from .._base.timer import Timer
from . import effects
from .aliases import Aliases
from .effects import Stop

_MOST_LEFT_OUT = 1000  # Own code that makes more such calls is in a loop that waits for their effect.
_LONGEST_LOOP = 23  # Lines. A prime, so that no loop keeps in step with it.
_PATIENCE = 30.0  # Seconds that the import waits for its other threads, once one of them has had to end.
_POOLS = ("multiprocessing.pool", "concurrent.futures.thread")


class _Class:
    """Stands for a native class, whose methods cannot be replaced. A call of it goes to `make`."""

    def __init__(self, stock: type, make: Callable[..., object]) -> None:
        self._stock, self._make = stock, make

    def __call__(self, /, *args: Any, **kwargs: Any) -> object:
        return self._make(*args, **kwargs)

    def __instancecheck__(self, value: object) -> bool:
        return isinstance(value, self._stock)

    def __subclasscheck__(self, kind: type) -> bool:
        return issubclass(kind, self._stock)

    def __mro_entries__(self, bases: object) -> tuple[type]:
        return (self._stock,)

    def __or__(self, other: Any) -> object:
        return self._stock | other

    def __ror__(self, other: Any) -> object:
        return other | self._stock

    def __getattr__(self, name: str) -> object:
        return getattr(self._stock, name)


class Interception:
    """In its `with` blocks, what `effects` lists is skipped or raises `Stop`.

    The modules in `copied` count as own code.
    """

    def __init__(self, copied: Container[str]) -> None:
        self._copied, self._tracer = copied, sys.gettrace()
        self._undo: ExitStack | None = None
        self._outermost: FrameType | None = None
        self._older: set[int] = set()  # The threads that ran before this block.
        self._bypassing: set[int] = set()  # Threads not intercepted: older ones, and those in our own code.
        self._left_out = Counter[str]()  # By the module that is being imported.
        self._importer = threading.get_ident()
        self._stopped_thread = ""  # What the last thread that had to end was about to do.
        self._aliases = Aliases()

    def __enter__(self) -> None:
        self._undo, self._older = ExitStack(), set(top_frames())
        self._bypassing = self._older | background.thread_ids
        self._outermost = next(each for each in callers() if each.f_code.co_name != "__enter__")
        self._aliases = Aliases()
        self._intercept_all()
        self._aliases.cover()
        add_hook(self._cover_afterwards, lambda name: is_called_by_own_code("importlib"))

    def _intercept_all(self) -> None:
        table: dict[str, Callable[..., object]] = {**effects.CALLS, "time:sleep": self._sleep}
        table |= dict.fromkeys(("threading:Event.wait", "queue:Queue.get"), self._await_thread)
        table |= {key: functools.partial(self._run, each) for key, each in effects.PROGRAMS.items()}
        for key, ours in table.items():
            module, _, name = key.partition(":")
            self.intercept_in(module, name, ours)
        self._when_imported("multiprocessing.pool", self._pass_on_stops)

    def _pass_on_stops(self, pool: ModuleType) -> None:
        """Have a `ThreadPool` hand a task's `Stop` to its caller, which would else wait for ever."""
        assert self._undo is not None
        vars(pool)["Exception"] = Exception, Stop  # The module uses this name only after `except`.
        self._undo.callback(vars(pool).pop, "Exception", None)

    def _when_imported(self, module: str, listener: Callable[[ModuleType], None]) -> None:
        block = self._undo
        when_imported(module, lambda loaded: listener(loaded) if self._undo is block else None)

    def __exit__(self, *exception: object) -> None:
        undo, self._undo, self._outermost = self._undo, None, None
        assert undo is not None
        remove_hook(self._cover_afterwards)
        self._aliases.put_back()
        undo.close()
        if self._left_out:
            sys.settrace(self._tracer)

    def _cover_afterwards(self, name: str, spec: ModuleSpec | None) -> None:
        """Let a library's import see no stand-in of a class, which it would keep, and cover it afterwards."""

        @contextmanager
        def then_cover(module: ModuleType) -> Iterator[None]:
            self._aliases.put_back()
            try:
                yield
            finally:
                if self._undo:
                    self._aliases.cover()

        if spec and not is_own(name, spec.origin):
            run_inside(spec, then_cover)

    def intercept_in(self, module: str, name: str, ours: Callable[..., Any], **how: bool) -> None:
        """Intercept a module's function, also if the module is imported later or `like_linux` offers it."""
        self._when_imported(module, lambda owner: self.intercept(owner, name, ours, **how))
        self.intercept(sys.modules.get(f"winsafe_mp._unix.{module}"), name, ours, **how)

    def intercept(
        self,
        owner: Any,
        name: str,
        ours: Callable[..., Any],
        *,
        aliased: bool = False,
        one_name: bool = False,
    ) -> None:
        """Until the end of the `with` block, send the program's calls of `owner.name` to `ours`.

        `ours` is given the stock function, and then its arguments. `aliased` is as for `replace`. With
        `one_name`, a module that has imported the function by name keeps the stock one.
        """

        def change(stock: Callable[..., Any]) -> Callable[..., Any]:
            return lambda *args, **kwargs: self._call(ours, stock, *args, **kwargs)

        if self._undo is None or not hasattr(owner, "__dict__"):
            return
        if isinstance(stock := vars(owner).get(name), type):
            self._aliases.add(stock, stand_in := _Class(stock, change(stock)))
            self._undo.callback(self._hide_class(vars(owner), name, stand_in))
        else:
            if one_name and type(stock) is Builtin:  # All names share that object, so give this one its own.
                self._undo.callback(setattr, owner, name, stock)
                setattr(owner, name, Builtin(stock_of(stock), stock.calls, owner.__name__, name))
            with suppress(AttributeError, OtherShape, TypeError):  # This version lacks it, or it is native.
                self._undo.callback(replace(owner, name, change, aliased=aliased))
                if stock is not None and isinstance(owner, ModuleType) and not one_name:
                    for each in (stock, stock_of(stock)):  # An alias may be older than `install()`.
                        self._aliases.add(each, vars(owner)[name])

    def _hide_class(self, scope: dict[str, Any], name: str, ours: _Class) -> Callable[[], None]:
        """Give `ours` only to own code's import: a library's would keep it. Return what undoes that."""
        stock, theirs = scope.pop(name), scope.get("__getattr__")

        def look_up(wanted: str) -> object:
            if wanted != name and theirs:
                return theirs(wanted)
            if wanted != name:
                raise AttributeError(f"module {scope['__name__']!r} has no attribute {wanted!r}")
            return ours if self._is_for_own_code() else stock

        def undo() -> None:
            scope[name] = stock
            scope.update(__getattr__=theirs) if theirs else scope.pop("__getattr__")

        scope["__getattr__"] = look_up
        return undo

    @contextmanager
    def intercepting_again(self) -> Iterator[None]:
        """Use this where `ours` calls back into the program."""
        self._bypassing.discard(threading.get_ident())
        try:
            yield
        finally:
            self._bypassing.add(threading.get_ident())

    def _call(self, ours: Callable[..., Any], stock: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if not self._is_for_own_code():
            return stock(*args, **kwargs)
        self._bypassing.add(me := threading.get_ident())
        try:
            return ours(stock, *args, **kwargs)
        except Stop as stop:
            self._count(str(stop))
            raise
        finally:
            self._bypassing.discard(me)

    def _is_for_own_code(self) -> bool:
        """Is the caller the program's own import, rather than a library's import or a library's thread?"""
        if self._undo is None or (me := threading.get_ident()) in self._bypassing:
            return False
        self._bypassing.add(me)  # To tell own code from an installed package, `is_own` may open files.
        try:
            return self._has_own_caller()
        finally:
            self._bypassing.discard(me)

    def _has_own_caller(self) -> bool:
        for frame in callers():
            scope = frame.f_globals
            if frame is self._outermost:
                return True
            if f"{module_of(frame)}.".startswith(effects.HARMLESS_MODULES):
                return False
            if frame.f_code.co_name == "<module>" and "__file__" in scope:
                path = os.path.abspath(str(scope["__file__"]))
                return module_of(frame) in self._copied or is_own(module_of(frame), path)
        return any(map(is_own_frame, callers()))

    def _run(
        self, answer: Callable[..., object], stock: Callable[..., object], /, *args: Any, **kwargs: Any
    ) -> object:
        if args and effects.runs_again(stock, args[0], kwargs):
            return effects.ask_quietly(stock, *args, **kwargs)
        if not is_called_by_own_code("subprocess"):
            raise Stop(effects.PROGRAM)
        self._count(effects.PROGRAM)
        return answer(stock, *args, **kwargs)

    def _sleep(self, stock: Callable[[float], None], seconds: float) -> None:
        """Be `time.sleep`, but never wait for an effect that has been left out."""
        is_skipped = self._left_out and threading.get_ident() == self._importer
        self._count("wait for something outside") if is_skipped else stock(seconds)

    def _await_thread(self, stock: Callable[..., object], owner: object, *args: Any, **kwargs: Any) -> object:
        """Be `Event.wait` or `Queue.get`, but never wait for ever for a thread that had to end."""
        if args or kwargs or threading.get_ident() != self._importer or not is_called_by_own_code():
            return stock(owner, *args, **kwargs)
        patience = Timer(_PATIENCE)
        while True:
            is_hopeless = self._stopped_thread and (
                patience.expired() or self._older.issuperset(top_frames())
            )
            with suppress(queue.Empty):
                if (answer := stock(owner, timeout=1)) or isinstance(owner, queue.Queue):
                    return answer
            if is_hopeless:
                raise Stop(self._stopped_thread)

    def _count(self, effect: str) -> None:
        """Note an effect that is left out. End a thread that needs it, and a loop that tries for ever."""
        if threading.get_ident() != self._importer:
            # A fork has no such thread. A pool hands a `Stop` to its caller, where a thread would print it.
            self._stopped_thread = effect
            raise Stop(effect) if any(module_of(each) in _POOLS for each in callers()) else SystemExit
        frames = list(
            filter(is_own_frame, itertools.takewhile(lambda each: each is not self._outermost, callers()))
        )
        module = next((module_of(each) for each in frames if each.f_code.co_name == "<module>"), "")
        self._left_out[module] += 1
        if (rounds := self._left_out[module] - _MOST_LEFT_OUT) > 0:
            # A bare `except` catches even `Stop`. So try each line in turn, to find one outside the `try`.
            lines = itertools.count(rounds % _LONGEST_LOOP, -1)

            def stop_at_line(frame: FrameType, event: str, argument: object) -> Any:
                if event == "line" and next(lines) <= 1:
                    raise Stop(effect)
                return stop_at_line

            for frame in frames:
                frame.f_trace = stop_at_line
            sys.settrace(lambda *event: None)
