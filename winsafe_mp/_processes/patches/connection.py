"""Link the two ends of each pipe, follow them into children, and watch the ends that stay behind."""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any

from ... import _log
from ..crash import printing
from ..watch.peers import End, Wait
from . import launch
from .backend import Backend
from .wire import Wire, wire_state

__all__ = ["borrow", "convert", "pipe", "reducers", "wait"]


def stock_class(backend: Backend) -> type:
    kind: type = getattr(backend.connection, "PipeConnection" if sys.platform == "win32" else "Connection")
    return kind


def convert(backend: Backend, connection: Any, mixin: type, tick: float) -> None:
    """Give `connection` the methods of `mixin`. Another thread may be using it, so the class changes last."""
    vars(connection).update(wire_state(connection.fileno(), tick))
    connection.__class__ = _subclass(backend, mixin)


def borrow(backend: Backend, connection: Any, mixin: type, tick: float) -> Any:
    """Return a second object for the same handle. `mixin` must not close it when collected."""
    twin: Any = object.__new__(_subclass(backend, mixin))
    vars(twin).update(vars(connection), **wire_state(connection.fileno(), tick))
    return twin


@functools.cache
def _subclass(backend: Backend, mixin: type) -> type:
    """Return the backend's connection class with `mixin` in front. It pickles as the stock class does."""
    stock = stock_class(backend)
    made = type(
        stock.__name__,
        (mixin, stock),
        {"__module__": stock.__module__, "_winsafe_module": backend.connection},
    )
    made.__reduce__ = lambda self: _reduce(backend, self)  # type: ignore[method-assign, assignment, misc]
    return made


class _Watched(Wire):
    _winsafe_end: End
    _winsafe_module: Any
    _readable: bool
    _writable: bool

    def _winsafe_wait(self) -> Wait:
        return Wait(self._winsafe_end)

    def _winsafe_broken(self, error: BaseException, *, sending: bool) -> BaseException | None:
        return self._winsafe_end.broken(error, sending=sending)

    # The stock methods make their checks in calls of their own. Doing without pays for our ticks.

    def send(self, obj: object) -> None:
        if self._handle is None or not self._writable:
            return super().send(obj)  # type: ignore[misc, no-any-return]
        return self._send_bytes(self._winsafe_module._ForkingPickler.dumps(obj))

    def recv(self) -> Any:
        if self._handle is None or not self._readable:
            return super().recv()  # type: ignore[misc]
        return self._winsafe_module._ForkingPickler.loads(self._recv_bytes().getbuffer())  # type: ignore[union-attr]

    def _poll(self, timeout: float | None) -> bool:
        try:
            return bool(super()._poll(timeout))  # type: ignore[misc]
        except ConnectionError as error:  # Windows raises here, where others say "ready".
            return bool(self._winsafe_raise(error))

    def close(self) -> None:
        if self._handle is not None:
            self._winsafe_end.closing()
        super().close()  # type: ignore[misc]


def _tag(backend: Backend, connection: Any, end: End) -> End:
    reference = weakref.ref(connection)  # A cycle would keep the pipe open after its last use.

    def open_here() -> bool:
        return (alive := reference()) is not None and not alive.closed

    def watch() -> None:
        if (alive := reference()) is not None and not alive.closed and type(alive) is stock_class(backend):
            convert(backend, alive, _Watched, end.tick)

    def retire(hushed: bool) -> None:
        if isinstance(alive := reference(), _Watched):
            _retire(alive, stock_class(backend), hushed)

    connection._winsafe_end, end.open_here, end.watch, end.retire = end, open_here, watch, retire
    return end


def _retire(connection: Any, stock: type, hushed: bool) -> None:
    """Prepare for `__del__` methods, which may run after this package's globals have been wiped.

    So what is installed here uses its closure only, and falls back on the stock methods.
    """
    finalizing, silent_eof = sys.is_finalizing, printing.harmless(EOFError()) if hushed else None
    if hushed:
        _log.debug(f"{connection._winsafe_end.clean_end()} Messages to it during exit are dropped.")

    def late(name: str) -> Callable[..., Any]:
        def method(*args: Any, **kwargs: Any) -> Any:
            if not finalizing():
                return getattr(connection.__class__, name)(connection, *args, **kwargs)
            connection.__class__ = stock  # No other thread runs any more.
            if silent_eof is None or name == "close":
                return getattr(stock, name)(connection, *args, **kwargs)
            if name.startswith("send"):
                return None
            raise silent_eof

        return method

    for name in ("send", "send_bytes", "recv", "recv_bytes", "recv_bytes_into", "poll", "close"):
        setattr(connection, name, late(name))


def _reduce(backend: Backend, connection: Any) -> tuple[Any, ...]:
    end = getattr(connection, "_winsafe_end", None)
    token = launch.hand_over(end) if end else None
    popen = backend.context.get_spawning_popen()
    if sys.platform == "win32" and launch.current() and popen:
        # The stock way parks a copy in this process for the child to take, which leaks if it dies first.
        handle = popen.duplicate_for_child(connection.fileno())
        rebuild, args = stock_class(backend), (handle, connection.readable, connection.writable)
    else:
        name = "reduce_pipe_connection" if sys.platform == "win32" else "reduce_connection"
        rebuild, args = getattr(backend.connection, name)(connection)
    return (rebuild, args) if token is None else (_rebuild, (backend, token, rebuild, args))


def _rebuild(backend: Backend, token: int, rebuild: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    connection = rebuild(*args)
    _tag(backend, connection, End(inherited=token)).watch()
    return connection


def pipe(backend: Backend, stock: Callable[..., Any]) -> Callable[..., Any]:
    def pipe(*args: Any, **kwargs: Any) -> Any:
        pair = stock(*args, **kwargs)
        # A queue has many writers and readers, and supervisors replace those that die.
        if sys._getframe(2).f_globals.get("__name__") != f"{backend.name}.queues":
            first, second = (_tag(backend, connection, End()) for connection in pair)
            first.far, second.far = second, first
        return pair

    return pipe


def wait(backend: Backend, stock: Callable[..., list[Any]]) -> Callable[..., list[Any]]:
    def wait(object_list: Iterable[Any], timeout: float | None = None) -> list[Any]:
        if timeout is not None:
            return stock(object_list, timeout)
        objects = list(object_list)
        if not objects or not all(isinstance(each, _Watched) for each in objects):
            return stock(objects, None)
        if ready := stock(objects, objects[0]._winsafe_end.tick):
            return ready
        with ExitStack() as stack:
            waits = [stack.enter_context(each._winsafe_wait()) for each in objects]
            # Once every one of them is hopeless, call them ready, as at EOF. Their `recv()` says why.
            while not all([each.verdict() for each in waits]):  # noqa: C419
                if ready := stock(objects, objects[0]._winsafe_end.tick):
                    return ready
        return stock(objects, 0) or objects

    return wait


def reducers(backend: Backend, stock: dict[type, Any]) -> dict[type, Any]:
    stock[stock_class(backend)] = functools.partial(_reduce, backend)
    return stock
