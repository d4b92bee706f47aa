"""The peers' own classes, as references. Their workers run as threads, which is the same code, sooner."""

import multiprocessing
import threading
from contextlib import contextmanager
from unittest import mock


class _Unclosable:
    def __init__(self, connection):
        self.send, self.recv, self.poll, self.closed = (
            connection.send,
            connection.recv,
            connection.poll,
            False,
        )

    def close(self):
        """The two sides share this object, and each closes the end that is the other's."""


class _Thread(threading.Thread):
    def __init__(self, *, target, args, name=None, daemon=True):
        super().__init__(target=target, args=args, name=name, daemon=True)


class _Threads:
    Process = _Thread

    def __getattr__(self, name):
        return getattr(_SPAWN, name)

    def Pipe(self):
        return tuple(map(_Unclosable, _SPAWN.Pipe()))


_SPAWN = multiprocessing.get_context("spawn")


@contextmanager
def in_threads():
    with mock.patch("multiprocessing.get_context", lambda method=None: _Threads()):
        yield
