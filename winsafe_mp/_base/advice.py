"""From an error that mostly Windows gives to its fix, which is printed last. One table.

A row reads the error as Python prints it, so it also serves one that was raised in another process.
"""

from __future__ import annotations

import ast
import functools
import os
import re
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import util
from typing import NamedTuple

from . import log
from .own_code import PACKAGE_FOLDER, is_own
from .settings import settings

MEMORY = (
    "The machine ran out of memory. Use fewer workers, keep large imports such as torch out of them "
    "(import those inside main(), or use winsafe_mp's vector envs), or enlarge the paging file. "
    "`winsafe-mp doctor --workers N` shows how many fit."
)
ENV_FROM_PARENT = (
    "If an env was built in the parent and sent to the worker, its native pointers mean nothing there. "
    "Build it in the worker: write `lambda: make_env()`, and not `lambda: env`."
)
LIKE_LINUX_NAMES = {
    *("resource", "fcntl", "pwd"),
    *("getuid", "geteuid", "uname", "nice", "sched_getaffinity", "sched_setaffinity"),
    *("setsid", "setpgid", "setpgrp", "getpgid", "getpgrp", "killpg"),
    *("alarm", "setitimer", "getitimer", "ITIMER_REAL"),
    *("SIGHUP", "SIGKILL", "SIGUSR1", "SIGUSR2", "SIGALRM"),
}
_ONLY_ON_UNIX = re.compile(
    r"termios|tty|pty|grp|syslog|_curses|fork\w*|mkfifo|wait[34]|[gs]et[er]*[ug]id|[gs]etp(gid|riority)|getloadavg"
    r"|statvfs|sysconf|chown|sync|pause|SIG[A-Z]+\d?|ITIMER_\w+|O_NONBLOCK|WNOHANG"
)
_FLAG = "winsafe_mp.install(like_linux=True) on the script's first line, or `winsafe-mp run --like-linux`"
_FRAME = re.compile(r'File "([^"\n]+)", line (\d+)')


def _is_own_file(path: str) -> bool:
    return is_own("", path) and not path.startswith(PACKAGE_FOLDER)


class _Error(NamedTuple):
    """What a row knows of an error. `found` is the match of its pattern in `text`."""

    error: BaseException
    text: str
    found: re.Match[str]

    def own_line(self) -> str:
        lines = [(path, number) for path, number in _FRAME.findall(self.text) if _is_own_file(path)]
        return "line {1} of {0}".format(*lines[-1]) if lines else "your code"

    def installed_package(self, word: str) -> str | None:
        """Name the installed package whose line has failed, if that line has `word` in it."""
        frames = [
            each
            for each in self.text[: self.found.start()].split('File "')
            if not each.startswith(PACKAGE_FOLDER)
        ]
        if word not in frames[-1]:
            return None  # A library has only raised a worker's error again.
        for path, _ in reversed(_FRAME.findall(self.text)):
            if _is_own_file(path):
                break
            if (inside := re.search(r"-packages[\\/](\w+)", path)) and inside[1] not in (
                "winsafe_mp",
                "psutil",
            ):
                return None if inside[1] in settings.own_packages else inside[1]
        return None


def _unix_name(error: _Error) -> str:
    name = next(filter(None, reversed(error.found.groups())))
    # The name may be one that a stand-in of ours leaves out.
    is_ours = re.search("winsafe_mp._unix|'Usage'|'faulthandler'", error.found[0])
    if is_ours or name not in LIKE_LINUX_NAMES:
        instead = "Use multiprocessing.Process." if name == "fork" else "Skip that step on Windows."
        is_unix = is_ours or _ONLY_ON_UNIX.fullmatch(name)
        return f"Even with like_linux, Windows lacks this {name!r}. {instead}" if is_unix else ""
    return _like_linux(error, f"Windows has no {name}.", name)


def _like_linux(error: _Error, problem: str, word: str | None = None) -> str:
    """With a `word`, the flag helps only own code, and the failing line has that word."""
    package = None if word is None else error.installed_package(word)
    own = f'own_packages=["{package}"] or `--own-package {package}`'
    if settings.like_linux:
        return f"{problem} That line is in an installed package, so add {own}." if package else ""
    more = f" That line is in an installed package, so add {own} too." if package else ""
    return f"{problem} Use {_FLAG}.{more}"


def _before_exec(error: _Error) -> str:
    problem = "Windows cannot run a preexec_fn."
    only_setsid = f"{problem} With like_linux it may be os.setsid itself, and nothing else."
    return only_setsid if settings.like_linux else _like_linux(error, problem, "")


def _bad_name(error: _Error) -> str:
    from .._files.names import BAD_CHARACTER, plain, safe_name

    for quoted in re.findall(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""", error.found[1]):
        with suppress(ValueError, SyntaxError):
            for name in re.split(r"[\\/]", re.sub(r"^[A-Za-z]:", "", plain(ast.literal_eval(quoted)))):
                if bad := BAD_CHARACTER.search(name):
                    return (
                        f"Windows forbids the character {bad[0]!r} in a name, and {error.own_line()} uses "
                        f"{name!r}. Pass the name through winsafe_mp.safe_name(), "
                        f"which gives {safe_name(name)!r}."
                    )
    return ""


def _missing_program(error: _Error) -> str:
    frames = [frame for frame, _ in traceback.walk_tb(error.error.__traceback__)]
    given = next((each.f_locals for each in frames if each.f_code.co_name == "_execute_child"), {})
    if given.get("cwd") and not os.path.isdir(given["cwd"]):
        return f"The working folder {given['cwd']!r} of the program does not exist."
    words = re.match(r'"([^"]+)"|(\S+)', str(given.get("executable") or given.get("args") or ""))
    program = (
        f"the program {words[1] or words[2]!r}" if words else f"the program that {error.own_line()} starts"
    )
    return (
        f"Windows cannot find {program}. Install it and add its folder to PATH, or give its whole path. "
        "For Python itself, use sys.executable."
    )


class Advice(NamedTuple):
    """One kind of error.

    Attributes:
        example: A part of its text, as docs/symptoms.md has it.
        pattern: Finds it in a traceback.
        fix: The fix, or a function that words it. An empty one leaves the error to the later rows.
        anywhere: It is tried on every platform, and not only on Windows.
    """

    example: str
    pattern: str
    fix: str | Callable[[_Error], str]
    anywhere: bool = False


def _needs_flag(problem: str) -> Callable[[_Error], str]:
    return functools.partial(_like_linux, problem=problem)


TABLE = (
    Advice("No module named 'resource'", r"No module named '(\w+)'", _unix_name),
    Advice(
        "module 'signal' has no attribute 'SIGALRM'",
        r"(?:module '(?:os|signal|faulthandler|winsafe_mp\._unix\.\w+)'|'Usage' object)"
        r" has no attribute '(\w+)'"
        r"|cannot import name '(\w+)' from '(?:os|signal|winsafe_mp\._unix\.\w+)'",
        _unix_name,
    ),
    Advice("preexec_fn is not supported on Windows", "preexec_fn is not supported on Windows", _before_exec),
    Advice(
        "[WinError 10038]",
        r"select\(.*\n(?:.*\n)*?OSError: \[WinError 100(38|45|93)\]",
        f"On Windows select() takes only sockets. For the pipes of multiprocessing, use {_FLAG}. "
        "Read any other pipe or file in a thread.",
    ),
    Advice(
        "[WinError 87]",
        r"in nice_set\n(?:.*\n)*?\w*Error: |priority .* not valid|invalid priority",
        _needs_flag("Windows has classes of priority in place of a niceness."),
    ),
    Advice(
        "cannot instantiate 'PosixPath'",
        "cannot instantiate 'PosixPath'",
        _needs_flag("This file holds a path object that was saved on Linux."),
    ),
    Advice(
        "'charmap' codec can't encode character",
        r"'(charmap|gbk|cp9\d\d)' codec can't (en|de)code",
        _needs_flag(
            "On Windows, output and text files are UTF-8 only with the variable PYTHONUTF8=1, or a flag."
        ),
    ),
    Advice("[WinError 123]", r"\[WinError (?:123|267)\][^\n]*?: (['\"][^\n]*)", _bad_name, anywhere=True),
    Advice(
        "[Errno 22] Invalid argument",
        r"\[(?:Errno 22?|WinError (?:2|3|87))\][^\n]*: (['\"][^\n]*)",
        _bad_name,
    ),
    Advice(
        "[WinError 1314]",
        r"\[WinError 1314\]",
        "Windows lets you make a symbolic link only in Developer Mode. Turn that on in Settings (search for "
        '"Developer Mode"), or copy the file instead.',
        anywhere=True,
    ),
    Advice(
        "[WinError 2]", r"in _execute_child\n(?:.*\n)*?FileNotFoundError: \[WinError 2\]", _missing_program
    ),
    Advice(
        "Distributed package doesn't have NCCL built in",
        r"have NCCL built in",
        'NCCL exists only on Linux. Pass backend="gloo" to torch.distributed.init_process_group().',
        anywhere=True,
    ),
    Advice(
        "cuda runtime error (801)",
        r"cuda runtime error \(801\)|_(share|new_shared)_cuda(?:.*\n)*?.*CUDA error: operation not supported",
        "Windows cannot share a CUDA tensor with another process. Send `tensor.cpu()`, or keep the shared "
        "model on the CPU, and move it to the GPU in the worker.",
        anywhere=True,
    ),
    Advice(
        "exception: access violation", r"OSError: exception: access violation", ENV_FROM_PARENT, anywhere=True
    ),
    Advice(
        "[WinError 1455]",
        r"WinError 1455\]|error code: <1455>|paging file is too small",
        MEMORY,
        anywhere=True,
    ),
)


def for_error(error: BaseException) -> str:
    """Return the fix for `error`, or nothing."""
    if kept := vars(error).get("_winsafe_fix"):
        return str(kept)
    text = "".join(traceback.format_exception(error, chain=False))
    if type(error.__cause__).__name__.endswith("Traceback"):  # It was raised in a worker, at these lines.
        text += str(error.__cause__)
    for row in TABLE:
        if (row.anywhere or sys.platform == "win32") and (found := re.search(row.pattern, text)):
            fix = row.fix if isinstance(row.fix, str) else row.fix(_Error(error, text, found))
            if fix:
                return "" if text.rstrip().endswith(fix) else fix
    return for_error(error.__cause__) if error.__cause__ and not error.__cause__.__cause__ else ""


def keep_for_parent(error: object) -> None:
    """In a pool's worker: the name of a missing program is only in the frames, which do not travel."""
    if sys.platform == "win32" and type(error) is FileNotFoundError and (fix := for_error(error)):
        vars(error)["_winsafe_fix"] = fix


def say_last(message: str) -> None:
    """Print `message` at the very end of the exit: after the workers' reports, and after any fix."""
    util.Finalize(None, log.tell, (message,), exitpriority=-200)


@functools.cache
def watch_uncaught_errors() -> None:
    util.Finalize(None, _advise_at_exit, exitpriority=-100)
    if sys.platform == "win32":
        theirs = threading.excepthook

        def excepthook(failure: threading.ExceptHookArgs) -> None:
            theirs(failure)
            _advise(failure.exc_value)

        threading.excepthook = excepthook


def _advise_at_exit() -> None:
    """Python leaves an uncaught error in `sys`. So do test runners and prompts, but from their own frames."""
    frames = getattr(sys, "last_traceback", None)
    if frames and not hasattr(sys, "ps1"):
        callers = traceback.walk_stack(frames.tb_frame.f_back) if frames.tb_frame.f_back else ()
        if all(
            re.match("winsafe_mp|runpy|__main__", str(each.f_globals.get("__name__"))) for each, _ in callers
        ):
            _advise(getattr(sys, "last_value", None))


def _advise(error: BaseException | None) -> None:
    if isinstance(error, Exception) and not getattr(error, "advice", "") and (fix := for_error(error)):
        log.tell(fix)
