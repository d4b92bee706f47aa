"""A pipe end that is watched: its blocked calls check the workers regularly, and its errors name one."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from .._base.backend import Backend, loaded_backends
from .._base.this_process import this_process
from .._crash.report import Ending, Notice
from .ends import Channel, End
from .wait import Wait
from .wire import Ticker

if sys.platform == "win32":
    from .wire_windows import Wire, wire_state
else:
    from .wire_unix import Wire, wire_state

from . import handover


def stock_class(backend: Backend) -> type:
    kind: type = getattr(backend.connection, "PipeConnection" if sys.platform == "win32" else "Connection")
    return kind


def watch(end: End) -> None:
    """Make a pipe end's blocked calls wake regularly, to check whether anything can still end them.

    The program already holds the object, so it gets a subclass of ours as its class. Another thread may be
    using it, so the class is changed last.
    """
    connection = end.owner
    if backend := next((each for each in loaded_backends() if type(connection) is stock_class(each)), None):
        vars(connection).update(wire_state(connection.fileno(), end.tick))
        connection.__class__ = _subclass(backend, WatchedConnection)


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
    made.__reduce__ = lambda self: reduce_end(backend, self)  # type: ignore[method-assign, assignment, misc]
    return made


class WatchedConnection(Wire):
    _winsafe_end: End
    _winsafe_module: Any
    _readable: bool
    _writable: bool

    _winsafe_ticker: Ticker | None = None  # Set by a pool or queue that checks on the waits itself.

    def _winsafe_wait(self) -> AbstractContextManager[Ticker]:
        return nullcontext(self._winsafe_ticker) if self._winsafe_ticker else Wait(self._winsafe_end)

    def _winsafe_broken(self, error: BaseException, *, sending: bool) -> BaseException | None:
        end = self._winsafe_end
        if "_winsafe_ending" in vars(error):
            return error
        if end.far.holders and end.channel is Channel.PIPE:
            from .broken_pipe import explain_break

            return explain_break(end, error, sending=sending)
        # Only a `WorkerDied` has a `summary`, and that error is not a mere closed pipe.
        if end.inherited is not None and not hasattr(error, "summary"):
            vars(error)["_winsafe_ending"] = Ending.PIPE_CLOSED
        return error

    # The stock methods check the handle in separate calls. These do it inline, which wins back the time that
    # watching costs, and leave every unusual case to the stock method.

    def send(self, obj: object) -> None:
        if self._handle is None or not self._writable:
            return super().send(obj)  # type: ignore[misc, no-any-return]
        return self._send_bytes(self._winsafe_module._ForkingPickler.dumps(obj))

    def recv(self) -> Any:
        if self._handle is None or not self._readable:
            return super().recv()  # type: ignore[misc]
        return self._winsafe_module._ForkingPickler.loads(self._winsafe_read())

    def send_bytes(self, buf: Any, offset: int = 0, size: int | None = None) -> None:
        is_bytes = type(buf) is bytes or (type(buf) is memoryview and buf.strides == (1,))
        if not is_bytes or offset or size is not None or self._handle is None or not self._writable:
            return super().send_bytes(buf, offset, size)  # type: ignore[misc, no-any-return]
        return self._send_bytes(buf)

    def recv_bytes(self, maxlength: int | None = None) -> Any:
        if maxlength is not None or self._handle is None or not self._readable:
            return super().recv_bytes(maxlength)  # type: ignore[misc]
        return self._winsafe_read()

    def _poll(self, timeout: float | None) -> bool:
        poll = super()._poll  # type: ignore[misc, unused-ignore]
        try:
            if timeout and this_process.takes_part_in_fork:
                from .._crash.starting import wait_from_ready

                return bool(wait_from_ready(self._winsafe_end.far.holders, poll, timeout))
            return bool(poll(timeout))
        except ConnectionError as error:  # Windows raises here, where others say "ready".
            return bool(self._winsafe_raise(error))

    def close(self) -> None:
        # Do not tell the parent of a close during an exception: it should wait for the traceback instead.
        if self._handle is not None and sys.exc_info()[1] is None:
            self._winsafe_end.tell_parent(Notice.CLOSED)
        super().close()  # type: ignore[misc]


def reduce_end(backend: Backend, connection: Any) -> tuple[Any, ...]:
    """Pickle a pipe end, and note who gets it."""
    end = getattr(connection, "_winsafe_end", None)
    token = handover.hand_over(end) if end else None
    popen = backend.context.get_spawning_popen()
    if sys.platform == "win32" and handover.current() and popen and backend.starts_directly():
        # The stock way parks a copy in this process for the child to take, which leaks if it dies first.
        handle = popen.duplicate_for_child(connection.fileno())
        rebuild, args = stock_class(backend), (handle, connection.readable, connection.writable)
    else:
        name = "reduce_pipe_connection" if sys.platform == "win32" else "reduce_connection"
        rebuild, args = getattr(backend.connection, name)(connection)
    if end is None or token is None:
        return rebuild, args
    return _rebuild, (rebuild, args, end.channel, end.needs_failure, token)


def _rebuild(
    rebuild: Callable[..., Any], args: tuple[Any, ...], channel: Channel, needs_failure: bool, token: int
) -> Any:
    connection = rebuild(*args)
    watch(End(connection, channel, needs_failure=needs_failure, inherited=token))
    return connection
