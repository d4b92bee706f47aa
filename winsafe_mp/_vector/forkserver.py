"""Start spawn-like workers on Linux as forks of one fresh interpreter, so that they share an address layout.

Spawned workers each have their code at other addresses, so on a shared core each finds the processor's
predictors cold. That doubles the time of a light env's step. The stock fork server would mend this too, but
it serves the whole program: it keeps the environment of its first use, may import the script, leaves a
socket behind a killed parent, and ends its children without flushing their files.
"""

from __future__ import annotations

import contextlib
import functools
import io
import os
import signal
import socket
import sys
from collections.abc import Sequence
from typing import Any

from .._base import log
from .._base.backend import Backend, get_backend
from .._base.errors import WorkerDied
from .._patches.engine import is_applied
from .._start.new_interpreter import program_with_package

BATCH = 200  # Descriptors in one message. The kernel allows 253.
LAST, _MORE = b".", b"+"
_START_SECONDS = 60.0
_SERVER_DIED = (
    "The worker of {} could not start, because the process that forks the workers has died. Something "
    "outside ended it, most likely for lack of memory. Use fewer workers, or name the start method 'spawn'."
)


class ForkServer:
    """The parent's handle on the fork server. Closing it kills the workers that are left."""

    def __init__(self) -> None:
        self.pid = 0
        self._link: socket.socket | None = None
        self._backend = get_backend("multiprocessing")
        self._usable = sys.platform == "linux" and not getattr(sys, "frozen", False)

    def ready(self, backend: str) -> bool:
        """Start the server if it is not running. Return False if workers must be spawned instead."""
        if self._usable and not self._running():
            self.close()
            self._backend = get_backend(backend)
            self._usable = self._start()
        return self._usable

    def _start(self) -> bool:
        self._backend.popen_forkserver  # noqa: B018 - importing it runs the check that is read below.
        if not is_applied("the fork server of vector envs", self._backend):
            return False
        util, python = self._backend.util, self._backend.spawn.get_executable()
        self._link, far = socket.socketpair()
        code = program_with_package(
            f"from {__name__}_process import serve\n"
            f"serve({self._backend.name!r}, {far.fileno()}, {os.getpid()})"
        )
        with far:
            command = [python, *util._args_from_interpreter_flags(), "-c", code]
            self.pid = util.spawnv_passfds(python, command, [far.fileno()])
        self._link.settimeout(_START_SECONDS)
        with contextlib.suppress(TimeoutError, ConnectionError):
            if self._link.recv(1):
                return True
        log.info("the workers' fork server did not start, so they are spawned")
        self.close()
        return False

    def _running(self) -> bool:
        if sys.platform != "win32" and self.pid:
            with contextlib.suppress(ChildProcessError):  # The program has collected it itself.
                if not os.waitpid(self.pid, os.WNOHANG)[0]:
                    return True
        self.pid = 0
        return False

    def close(self) -> None:
        if sys.platform != "win32" and self._running():
            os.kill(self.pid, signal.SIGKILL)
            with contextlib.suppress(ChildProcessError):
                os.waitpid(self.pid, 0)
            self.pid = 0
        if self._link:
            self._link.close()

    def popen(self, process: Any) -> Any:
        """Stand in for `process._Popen`."""
        del process._Popen  # Only the parent needs it, and it does not pickle.
        return _popen_class(self._backend)(self, process)

    def ask_for_child(self, descriptors: Sequence[int]) -> None:
        if sys.platform != "win32":
            assert self._link is not None
            for start in range(0, len(descriptors), BATCH):
                mark = _MORE if start + BATCH < len(descriptors) else LAST
                socket.send_fds(self._link, [mark], descriptors[start : start + BATCH])


@functools.cache
def _popen_class(backend: Backend) -> type:
    """Return a subclass of the stock fork server's `Popen` that starts its child from our server."""
    stock: Any = backend.popen_forkserver.Popen

    class Popen(stock):  # type: ignore[misc]
        def __init__(self, fork_server: ForkServer, process: Any) -> None:
            self._fork_server = fork_server
            super().__init__(process)

        def _launch(self, process: Any) -> None:
            payload = io.BytesIO()
            backend.context.set_spawning_popen(self)
            try:
                for part in (backend.spawn.get_preparation_data(process.name), process):
                    backend.reduction.dump(part, payload)
            finally:
                backend.context.set_spawning_popen(None)
            tracker = backend.resource_tracker.getfd()
            (self.sentinel, status), (inbox, outbox) = os.pipe(), os.pipe()
            # `outbox` stays open: its EOF tells the child that its parent has gone.
            self.finalizer = backend.util.Finalize(self, backend.util.close_fds, (self.sentinel, outbox))
            try:
                try:
                    self._fork_server.ask_for_child([status, inbox, tracker, *self._fds])
                finally:
                    backend.util.close_fds(status, inbox)
                answer = backend.forkserver.read_signed(self.sentinel)
            except (EOFError, ConnectionError):
                self._fork_server.close()
                raise WorkerDied(_SERVER_DIED.format(process.name)) from None
            if answer < 0:
                raise OSError(-answer, f"Cannot start a worker: {os.strerror(-answer)}")
            self.pid = answer
            with open(outbox, "wb", closefd=False) as file:
                file.write(payload.getbuffer())

    return Popen
