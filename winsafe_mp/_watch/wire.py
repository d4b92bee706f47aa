"""Read and write messages as `Connection` does, but wake regularly while blocked, to check the workers.

The format on the wire is the stock one. These replace the stock methods, rather than wait ahead of
them, because a peer can die in the middle of a message, and so that the happy path costs no more.
"""

from __future__ import annotations

import io
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Protocol

from .._base.stack import raise_in_place

BROKEN = (EOFError, ConnectionError)


class Ticker(Protocol):
    def tick(self) -> float:
        """Called after a wait has timed out. Raise to end the call, or return the seconds to wait next."""


class BaseWire:
    """A mixin for a `Connection`. The instance needs the attributes that `wire_state` returns."""

    _handle: Any
    _winsafe_ms: int
    _winsafe_read: Callable[..., Any]  # As `_recv_bytes`, but it returns the bytes themselves.
    _winsafe_wait: Callable[[], AbstractContextManager[Ticker]]

    def _winsafe_broken(self, error: BaseException, *, sending: bool) -> BaseException | None:
        return error

    def _recv_bytes(self, maxsize: int | None = None) -> io.BytesIO | None:
        if (data := self._winsafe_read(maxsize)) is None:
            return None
        buffer = io.BytesIO(data)
        buffer.seek(0, io.SEEK_END)  # `recv_bytes_into` takes the position for the message's size.
        return buffer

    def _winsafe_raise(self, error: BaseException, *, sending: bool = False) -> Any:
        instead, context = self._winsafe_broken(error, sending=sending), error.__context__
        try:
            if instead is error:
                raise
            if instead is not None:
                # On Windows an EOFError has WinError 109 beneath it.
                raise_in_place(
                    instead, context.__context__ if error.__suppress_context__ and context else context
                )
        finally:
            del error, instead, context  # A cycle through this frame would delay a caught error's report.
