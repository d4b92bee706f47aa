"""The tables of what a worker's import of own code must not do again, apart from writing files.

A call is skipped where a harmless answer exists. Any other raises `Stop`.

An audit hook would need no table, but none can be removed, and one halves the speed of `copy.deepcopy`.
"""

from __future__ import annotations

import io
import os
import re
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from .._base import log
from .._base.backend import BACKENDS
from .._base.own_code import is_own_frame
from .._base.stack import callers

PROGRAM, SIGNAL, CONNECTION = "start a program", "send a signal", "use a connection"
INPUT, MEMORY, WRITE = "read input", "open named shared memory", "write a file"
ALL_THE_SAME = "The worker has the parent's functions and globals all the same, but not what"

# What these modules do for own code is only to ask the machine something, or to fill a cache.
HARMLESS_MODULES = (
    *("importlib._bootstrap.", "importlib._bootstrap_external.", "platform.", "uuid.", "ctypes.util."),
    *("cffi.", "cpuinfo.", "imageio_ffmpeg._utils.", "matplotlib.font_manager.", "numba.", "pyximport."),
    *("torch.utils.cpp_extension.", "torch._inductor.", "multiprocessing.resource_tracker."),
    f"{log.__name__}.",
)
# These commands only ask something. They are run again, since the import may go by their answer.
_QUERY = re.compile(
    r"(?!.*--output)((git (-C \S+ |--no-pager )*"
    r"(rev-parse|rev-list|describe|log|show|status|diff|cat-file|ls-files|(--)?version)"
    r"|nproc|uname|lscpu|which|where)( [^;&|<>`$\n]*)?|hostname|whoami|git branch( --show-current)?"
    r"|nvidia-smi( (-L|-q|--list-gpus|--query\S*|--format\S*))*)"
    r"( *[12&]?> *(/dev/null|(?i:nul)|&1))*"
)


class Stop(SystemExit):
    """Ends the import of one own module. The argument says what it was about to do.

    As a `SystemExit` it passes `except Exception`.
    """


def _alike(value: Any, names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), value)


def _is_read(stock: Any, options: dict[str, Any]) -> bool:
    """Does this call that runs a program ask for its output?"""
    is_piped = options.get("stdout") == getattr(sys.modules.get("subprocess"), "PIPE", "")
    return bool(is_piped or options.get("capture_output") or stock.__name__ == "popen")


def _is_query(command: Any) -> bool:
    words = command if isinstance(command, (list, tuple)) else [command]
    return bool(_QUERY.fullmatch(" ".join(map(str, words))))


def runs_again(stock: Any, command: Any, options: dict[str, Any]) -> bool:
    """Is this a query? Not a mere check for a clean tree: the parent has passed it, and has since worked."""
    return _is_query(command) and (_is_read(stock, options) or not re.search("diff|status", str(command)))


def ask_quietly(stock: Callable[..., object], command: Any, *args: Any, **options: Any) -> object:
    """Run a query again, and drop what it prints, unless the caller reads that."""
    if stock.__name__ == "system":
        command = f"{command} >{os.devnull} 2>&1"
    elif not _is_read(stock, options):
        subprocess = sys.modules["subprocess"]
        errors = subprocess.PIPE if options.get("stderr") == subprocess.PIPE else subprocess.DEVNULL
        options |= {"stdout": subprocess.DEVNULL, "stderr": errors}
    return stock(command, *args, **options)


def _start(stock: Callable[..., None], popen: Any, command: object, *rest: object) -> None:
    if not (popen.stdout and _is_query(command)):
        raise Stop(PROGRAM)
    stock(popen, command, *rest)


def _bind(stock: Callable[..., None], socket: object, address: Any) -> None:
    if address[1:2] != (0,):  # Port 0 asks for any free one.
        raise Stop(CONNECTION)
    stock(socket, address)


def _open_raw(
    stock: Callable[..., object], file: object, mode: str = "r", *args: Any, **options: Any
) -> object:
    if not (isinstance(file, int) or set(mode).isdisjoint("wax+")):
        raise Stop(WRITE)
    return stock(file, mode, *args, **options)


def _map(stock: Callable[..., object], *args: Any, **options: Any) -> object:
    if sys.platform == "win32" and (args[2] if args[2:] else options.get("tagname")):
        raise Stop(MEMORY)
    return stock(*args, **options)


def _call_stock(stock: Callable[..., object], *args: Any, **options: Any) -> object:
    return stock(*args, **options)


def stopping(effect: str) -> Callable[..., NoReturn]:
    def stop(*args: object, **kwargs: object) -> NoReturn:
        raise Stop(effect)

    return stop


def answering(value: object) -> Callable[..., object]:
    return lambda *args, **kwargs: value


def _completed(stock: object, *args: Any, **options: Any) -> object:
    subprocess = sys.modules["subprocess"]
    is_text = any(map(options.get, ("text", "universal_newlines", "encoding", "errors")))
    output = (_no_output() if is_text else _no_output().encode()) if _is_read(stock, options) else None
    return subprocess.CompletedProcess(options.get("args", args[:1]), 0, output, output)


def _no_output() -> str:
    line = next(filter(is_own_frame, callers()))
    log.tell_parent(
        f"a worker's import of {line.f_code.co_filename} does not run the program of line {line.f_lineno} "
        f"again, and takes its output to be empty. {ALL_THE_SAME} that output changes inside "
        "installed libraries."
    )
    return ""


def _map_privately(stock: Any, kind: type, filename: Any, *args: Any, **options: Any) -> object:
    """Be `numpy.memmap`, but copy-on-write: a scratch file would cost the array's size on disk."""
    options |= zip(("dtype", "mode", "offset", "shape", "order"), args, strict=False)
    if options.get("mode") not in ("r", "readonly") and not hasattr(filename, "read"):
        options["mode"] = "c"
    try:
        return stock(kind, filename, **options)
    except (OSError, ValueError):  # The parent has removed the file, or made it smaller.
        raise Stop(WRITE) from None


# Each function below is given the stock one, and then its arguments. The keys are "module:name".
# If own code itself runs a program to its end, it seems to succeed and to print nothing. A library gets no
# such answer, since it might remember it.
PROGRAMS: dict[str, Callable[..., object]] = {
    **_alike(answering(0), "os:system subprocess:call"),
    "subprocess:run": _completed,
    "os:popen": lambda *args, **kwargs: io.StringIO(_no_output()),
}
CALLS: dict[str, Callable[..., object]] = {
    "subprocess:Popen._execute_child": _start,
    **{f"{each}.process:BaseProcess.start": stopping(PROGRAM) for each in BACKENDS},
    **_alike(stopping(PROGRAM), "os:execv os:execve os:spawnv os:spawnve os:posix_spawn os:posix_spawnp"),
    **_alike(stopping(PROGRAM), "os:fork os:forkpty os:startfile"),
    **_alike(stopping(SIGNAL), "os:kill os:killpg signal:raise_signal psutil:Process.send_signal"),
    **_alike(stopping(SIGNAL), "psutil:Process.kill psutil:Process.terminate psutil:Process.suspend"),
    **{f"{each}.connection:Client": stopping(CONNECTION) for each in BACKENDS},
    **_alike(stopping(CONNECTION), "socket:socket.connect socket:socket.connect_ex socket:socket.sendto"),
    "socket:socket.bind": _bind,
    # These connect or name memory only for this process, and what they call is not intercepted.
    **_alike(
        _call_stock, "socket:socketpair multiprocessing.heap:Arena.__init__ multiprocess.heap:Arena.__init__"
    ),
    **_alike(stopping(CONNECTION), "zmq.sugar.socket:Socket.connect zmq.sugar.socket:Socket.bind"),
    **_alike(stopping(INPUT), "builtins:input getpass:getpass"),
    **_alike(stopping(INPUT), "sys:stdin.read sys:stdin.readline sys:stdin.readlines"),
    "multiprocessing.shared_memory:SharedMemory.__init__": stopping(MEMORY),
    # A worker inherits what these have set. A fork has no alarm, and no exit hook of its parent's.
    **_alike(answering(None), "os:setsid os:setpgrp os:setpgid os:sched_setaffinity os:setpriority"),
    **_alike(answering(None), "fcntl:flock fcntl:lockf msvcrt:locking"),
    "os:nice": lambda stock, increment: stock(0),
    "signal:alarm": answering(0),
    "signal:setitimer": answering((0.0, 0.0)),
    "atexit:register": lambda stock, function, *args, **kwargs: function,
    "io:FileIO": _open_raw,
    "mmap:mmap": _map,
    "numpy:memmap.__new__": _map_privately,
}
