"""One spare process: it imports a worker's libraries ahead of time, and then becomes that worker.

It talks with its parent over one pipe:

1. The spare says that it is there, and the parent sends a `Preparation`.
2. The spare imports, and says that it is ready.
3. The parent sends the program that the stock start would have given a new interpreter. The spare runs it.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import signal
import sys
from collections.abc import Callable, Sequence
from multiprocessing import connection, reduction
from typing import Any, NamedTuple

from .child import StartInfo
from .import_list import Imports
from .new_interpreter import program_with_package

if sys.platform == "win32":
    import _winapi

    from .._win32 import win_processes

_IDLE_PRIORITY_CLASS = 0x40
# Creates an interpreter that runs a program given as text, and passes it descriptors. The result is a pid, or
# on Windows what `CreateProcess` returns.
Create = Callable[[str, Sequence[int]], Any]


class Preparation(NamedTuple):
    info: StartInfo
    imports: Imports
    path: list[str]
    arguments: list[str]


class Spare:
    """The parent's handle on one spare process.

    Attributes:
        created: What `create` has returned, for the stock start to go on with.
    """

    def __init__(self, create: Create, preparation: Preparation) -> None:
        self._preparation: Preparation | None = preparation
        self.is_ready = False
        stock_pipe: Any = getattr(connection.Pipe, "__wrapped__", connection.Pipe)
        self._link, self._far = stock_pipe()
        call = f"wait_as_spare({os.getpid()}, {self._far.fileno()})"
        program = program_with_package(f"from {__package__}.in_spare import wait_as_spare\nexec({call})")
        self.created = create(program, [self._far.fileno()])
        if sys.platform == "win32":
            self._priority = win_processes.priority_class(self.created[0])
            win_processes.set_priority_class(self.created[0], _IDLE_PRIORITY_CLASS)

    def advance(self, seconds: float = 0) -> bool:
        """Answer the spare's next message, if it comes in `seconds`. Return False if it has died."""
        try:
            if self._link.poll(seconds):
                self._link.recv_bytes()
                self._far.close()
                preparation, self._preparation = self._preparation, None
                self.is_ready = preparation is None
                if preparation:
                    self._link.send_bytes(pickle.dumps(preparation))
        except (OSError, EOFError):
            return False
        return self._is_alive()

    def _is_alive(self) -> bool:
        if sys.platform == "win32":
            return _winapi.WaitForSingleObject(self.created[0], 0) == _winapi.WAIT_TIMEOUT
        else:
            try:
                if self.created and os.waitpid(self.created, os.WNOHANG)[0]:
                    self.created = None
            except ChildProcessError:  # The program has collected it.
                self.created = None
            return self.created is not None

    def restore_priority(self) -> None:
        if sys.platform == "win32":
            with contextlib.suppress(OSError):  # It has died, which `advance` tells.
                win_processes.set_priority_class(self.created[0], self._priority)

    def run(self, program: str, descriptors: Sequence[int]) -> bool:
        """Have the spare run `program`, and so become the worker. Return False if it cannot."""
        if not self._is_alive() or any(each >= reserved_descriptors() for each in descriptors):
            return False
        blocked: object = ()
        if sys.platform != "win32":
            blocked = signal.pthread_sigmask(signal.SIG_BLOCK, ())
        try:
            self._link.send_bytes(pickle.dumps((program, descriptors, blocked)))
            for each in descriptors:
                reduction.send_handle(self._link, each, self.created)
        except OSError:
            return False
        self.close_link()
        return True

    def close_link(self) -> None:
        self._link.close()
        self._far.close()

    def end(self) -> None:
        self.close_link()
        if sys.platform == "win32":
            process, thread = self.created[:2]
            with contextlib.suppress(PermissionError):  # It has ended already.
                _winapi.TerminateProcess(process, 1)
            _winapi.WaitForSingleObject(process, 2000)
            _winapi.CloseHandle(process)
            _winapi.CloseHandle(thread)
        elif self._is_alive():
            os.kill(self.created, signal.SIGKILL)
            with contextlib.suppress(ChildProcessError):
                os.waitpid(self.created, 0)


def reserved_descriptors() -> int:
    """Return how many low descriptor numbers a spare keeps free: a worker needs the parent's numbers."""
    if sys.platform == "win32":
        return 0
    else:
        return min(os.sysconf("SC_OPEN_MAX") // 2, 512)
