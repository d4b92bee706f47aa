"""In a spare process: import a worker's libraries, wait for the parent's order, and become that worker."""

from __future__ import annotations

import contextlib
import importlib
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from multiprocessing import connection, reduction
from typing import Any

from .._base import log
from .._base.import_hook import add_hook, remove_hook
from .child import take_settings
from .spare import Preparation, reserved_descriptors

if sys.platform == "win32":
    import _winapi


def wait_as_spare(parent_pid: int, link_number: int) -> str:
    """Wait for the parent's order, and return the code to run as its worker. On any error, exit.

    The parent then starts a new process instead.
    """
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
    """Return the pipe to the parent, and descriptors that keep libraries from taking the low numbers."""
    if sys.platform == "win32":
        parent = _winapi.OpenProcess(_winapi.PROCESS_DUP_HANDLE, False, parent_pid)
        link = connection.PipeConnection(reduction.duplicate(number, source_process=parent))
        _winapi.CloseHandle(parent)
        return link, []
    else:
        signal.pthread_sigmask(signal.SIG_SETMASK, ())  # Undo the creating thread's block of all signals.
        placeholders = [number]
        while (last := os.open(os.devnull, os.O_RDONLY)) < reserved_descriptors():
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
    """Collect what is printed in this block, to be shown only if this process becomes a worker."""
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


def _give_up(name: str, found: object) -> None:
    """Exit, because a library is importing `name`, which is one of the program's own modules.

    An `ImportError` could be caught, and the library would then differ from that of a new worker.
    """
    log.debug(f"a spare process gives up: a library imports the program's own {name}")
    os._exit(1)


def _import(preparation: Preparation) -> None:
    """Do what a new worker does before it imports the script, and then import its libraries."""
    info = preparation.info
    take_settings(info)
    # A library may set itself up only in "MainProcess".
    info.backend.process.current_process().name = info.name
    info.backend.context._default_context.set_start_method("spawn", force=True)
    sys.path, sys.argv = preparation.path, preparation.arguments
    add_hook(_give_up, preparation.imports.own.__contains__)
    for name in preparation.imports.libraries:
        if name not in sys.modules:
            importlib.import_module(name)
    remove_hook(_give_up)
