"""The fork server itself: it forks a child per request, and tells the parent its id and exit code."""

from __future__ import annotations

import contextlib
import errno
import os
import select
import signal
import socket
import sys
import time
from typing import Any

from .._base.backend import get_backend
from .._base.timer import CLEANUP_SECONDS
from .._watch.parent_death import follow_parent
from .forkserver import BATCH, LAST

if sys.platform == "linux":
    # These come to the whole process group, but are not for the server, which ends with the parent.
    _IGNORED = signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2

    def serve(name: str, link: int, parent_pid: int) -> None:
        backend, server_pid = get_backend(name), os.getpid()
        spawn, forkserver = backend.spawn, backend.forkserver
        with socket.socket(fileno=link) as requests:
            given = _Server(requests, parent_pid, forkserver.write_signed).run()
        if given:  # This is a child. It leaves through the interpreter's own exit, as a spawned one does.
            follow_parent(server_pid, 0, from_main_thread=True)
            inbox, tracker, *forkserver._forkserver._inherited_fds = given
            backend.resource_tracker._resource_tracker._fd = tracker
            sys.exit(spawn._main(inbox, os.dup(inbox)))

    class _Server:
        def __init__(self, requests: socket.socket, parent_pid: int, write_number: Any) -> None:
            self._requests, self._parent_pid, self._write_number = requests, parent_pid, write_number
            # By child: the pipe on which the parent awaits its exit code.
            self._statuses: dict[int, int] = {}

        def run(self) -> list[int]:
            """Serve requests. Return the descriptors in each forked child, and [] once the parent is gone."""
            woken, wake = os.pipe2(os.O_NONBLOCK)
            handlers = {number: signal.signal(number, signal.SIG_IGN) for number in _IGNORED}
            handlers[signal.SIGCHLD] = signal.signal(signal.SIGCHLD, lambda *_: None)
            signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
            poller = select.poll()
            for each in (woken, self._requests):
                poller.register(each, select.POLLIN)
            try:
                self._requests.send(b"!")
                # The socket alone would not show the parent's death, because its other forks keep it open.
                while os.getppid() == self._parent_pid:
                    for descriptor, _ in poller.poll(500):
                        if descriptor == woken:
                            os.read(woken, 4096)
                        elif given := self._answer():
                            return given
                    self._collect()  # Also when not woken: the program may have had SIGCHLD blocked.
            except (EOFError, ConnectionError):
                pass  # The parent has gone.
            finally:
                signal.set_wakeup_fd(-1)
                for number, handler in handlers.items():
                    signal.signal(number, handler)
                for descriptor in (woken, wake, *self._statuses.values()):
                    os.close(descriptor)
            deadline = time.monotonic() + CLEANUP_SECONDS  # The workers that are left end with this process.
            with contextlib.suppress(ChildProcessError):  # None is left.
                while time.monotonic() < deadline:
                    os.waitpid(-1, os.WNOHANG)
                    time.sleep(0.01)
            return []

        def _answer(self) -> list[int]:
            """Serve one request. Return its descriptors in the child, and none here."""
            descriptors: list[int] = []
            mark, whole = b"", True
            while mark != LAST:
                mark, batch, flags, _ = socket.recv_fds(self._requests, 1, BATCH)
                if not mark:
                    raise EOFError
                descriptors += batch
                whole &= not flags & socket.MSG_CTRUNC
            status, *given = descriptors
            try:
                pid = os.fork() if whole else -errno.EMFILE
            except OSError as error:
                pid = -(error.errno or errno.EAGAIN)
            if pid == 0:
                os.close(status)
                return given
            for descriptor in given:
                os.close(descriptor)
            self._tell(status, pid)
            if pid > 0:
                self._statuses[pid] = status
            else:
                os.close(status)
            return []

        def _collect(self) -> None:
            while self._statuses:
                pid, ending = os.waitpid(-1, os.WNOHANG)
                if not pid:
                    return
                if status := self._statuses.pop(pid, None):
                    self._tell(status, os.waitstatus_to_exitcode(ending))
                    os.close(status)

        def _tell(self, status: int, number: int) -> None:
            with contextlib.suppress(BrokenPipeError):  # The parent has stopped waiting for this child.
                self._write_number(status, number)
