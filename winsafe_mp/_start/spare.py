"""One spare process: it imports a worker's libraries ahead of time, and then becomes that worker.

It talks with its parent over one pipe:

1. The spare says that it is there, and the parent sends a `Preparation`.
2. The spare imports, and says that it is ready.
3. The parent sends the program that the stock start would have given a new interpreter. The spare runs it.
"""

from __future__ import annotations

import contextlib
import importlib
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from multiprocessing import connection, reduction
from typing import Any, NamedTuple

from .._base import log
from .._base.settings import settings
from .child import cap_threads
from .handover import Create, Plan, program_with_package
from .import_list import Imports

if sys.platform == "win32":
    import _winapi

    from .. import _win32

_IDLE_PRIORITY_CLASS = 0x40


class Preparation(NamedTuple):
    plan: Plan
    imports: Imports
    path: list[str]
    arguments: list[str]


class Spare:
    """The parent's side.

    Attributes:
        created: What `create` has returned, for the stock start to go on with.
    """

    def __init__(self, create: Create, preparation: Preparation) -> None:
        self._preparation: Preparation | None = preparation
        self.is_ready = False
        stock_pipe: Any = getattr(connection.Pipe, "__wrapped__", connection.Pipe)
        self._link, self._far = stock_pipe()
        call = f"wait_as_spare({os.getpid()}, {self._far.fileno()})"
        program = program_with_package(f"from {__name__} import wait_as_spare\nexec({call})")
        self.created = create(program, [self._far.fileno()])
        if sys.platform == "win32":
            self._priority = _win32.priority_class(self.created[0])
            _win32.set_priority_class(self.created[0], _IDLE_PRIORITY_CLASS)

    def advance(self, seconds: float = 0) -> bool:
        """Answer what it has said within `seconds`. Return False if it has died."""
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
                _win32.set_priority_class(self.created[0], self._priority)

    def run(self, program: str, descriptors: Sequence[int]) -> bool:
        """Have it become the worker. Return False if it cannot."""
        if not self._is_alive() or any(each >= _reserved_descriptors() for each in descriptors):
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


def _reserved_descriptors() -> int:
    """A worker's descriptors have the numbers that they have in its parent. A spare keeps this many free."""
    if sys.platform == "win32":
        return 0
    else:
        return min(os.sysconf("SC_OPEN_MAX") // 2, 512)


# In the spare


def wait_as_spare(parent_pid: int, link_number: int) -> str:
    """Return the worker's program. If anything goes wrong first, exit, and the start is a cold one."""
    order: list[Any] = []
    try:
        link, placeholders = _open_link(parent_pid, link_number)
        link.send_bytes(b"here")
        preparation = pickle.loads(link.recv_bytes())
        listener = threading.Thread(target=_await_order, args=(link, order), name="spare", daemon=True)
        listener.start()
        with _held_back_output() as output:
            _import(preparation)
        # Ctrl-C reaches every process of the console, and one that came now is not for the worker.
        handler = signal.signal(signal.SIGINT, lambda *_: None)
        link.send_bytes(b"ready")
        listener.join()
        link.close()
        signal.signal(signal.SIGINT, handler or signal.SIG_DFL)
    except BaseException as error:
        log.debug(f"a spare process gives up: {error!r}")
        os._exit(1)
    program, received, blocked = order
    for number in placeholders:
        os.close(number)
    for number, descriptor in received.items():
        os.dup2(descriptor, number)
        os.close(descriptor)
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
    for stream, text in output:
        stream.write(text)
    importlib.invalidate_caches()
    sys.argv = ["-c", "--multiprocessing-fork"]
    main = vars(sys.modules["__main__"])
    for name in [each for each in main if not each.startswith("__")]:
        del main[name]
    return str(program)


def _open_link(parent_pid: int, number: int) -> tuple[Any, list[int]]:
    """Return the link, and the descriptors that keep the libraries from taking the low numbers."""
    if sys.platform == "win32":
        parent = _winapi.OpenProcess(_winapi.PROCESS_DUP_HANDLE, False, parent_pid)
        link = connection.PipeConnection(reduction.duplicate(number, source_process=parent))
        _winapi.CloseHandle(parent)
        return link, []
    else:
        signal.pthread_sigmask(signal.SIG_SETMASK, ())  # The thread that created it takes no signals.
        placeholders = [number]
        while (last := os.open(os.devnull, os.O_RDONLY)) < _reserved_descriptors():
            placeholders.append(last)
        os.dup2(number, last, inheritable=False)
        return connection.Connection(last), placeholders


def _await_order(link: Any, order: list[Any]) -> None:
    try:
        program, numbers, blocked = pickle.loads(link.recv_bytes())
        order += program, {each: reduction.recv_handle(link) for each in numbers}, blocked
    except (OSError, EOFError):  # The parent has ended.
        os._exit(1)


@contextlib.contextmanager
def _held_back_output() -> Iterator[list[tuple[Any, str]]]:
    """What a library prints as it is imported is shown only if the spare becomes a worker."""
    output: list[tuple[Any, str]] = []

    def holder(stream: Any) -> Callable[[str], int]:
        def write(text: str) -> int:
            if vars(stream).get("write") is not write:  # A library has kept this function.
                return int(stream.write(text))
            output.append((stream, text))
            return len(text)

        return write

    streams = [each for each in (sys.stdout, sys.stderr) if each]
    for stream in streams:
        vars(stream)["write"] = holder(stream)
    yield output
    for stream in streams:
        del vars(stream)["write"]


class _OwnCodeRefuser:
    def __init__(self, own: Sequence[str]) -> None:
        self._own = own

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name in self._own:  # An `ImportError` could be caught, and the library then differ.
            log.debug(f"a spare process gives up: a library imports the program's own {name}")
            os._exit(1)


def _import(preparation: Preparation) -> None:
    """Do what a new worker does before it imports the script, and then import its libraries."""
    plan = preparation.plan
    vars(settings).update(plan.settings)
    backend = plan.attach()
    backend.process.current_process().name = plan.name  # A library may set itself up only in "MainProcess".
    backend.context._default_context.set_start_method("spawn", force=True)
    if plan.threads:
        cap_threads(plan.threads)
    if settings.activate:
        settings.activate()
    sys.path, sys.argv = preparation.path, preparation.arguments
    sys.meta_path.insert(0, refuser := _OwnCodeRefuser(preparation.imports.own))
    for name in preparation.imports.libraries:
        if name not in sys.modules:
            importlib.import_module(name)
    sys.meta_path.remove(refuser)
