"""The fixes that depend on more than an error's kind. Each is named by a row of `table`.

Those about a file or its name are in `paths`.
"""

from __future__ import annotations

import os
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from .._base.own_code import PACKAGE_FOLDER, is_own
from .._base.settings import settings
from .shell import for_command

LIKE_LINUX_NAMES = {
    *("resource", "fcntl", "pwd"),
    *("getuid", "geteuid", "uname", "nice", "sched_getaffinity", "sched_setaffinity"),
    *("setsid", "setpgid", "setpgrp", "getpgid", "getpgrp", "killpg"),
    *("alarm", "setitimer", "getitimer", "ITIMER_REAL"),
    *("SIGHUP", "SIGKILL", "SIGUSR1", "SIGUSR2", "SIGALRM"),
}
_ONLY_ON_UNIX = re.compile(
    r"termios|tty|pty|grp|syslog|fork\w*|wait[34]|[gs]et[er]*[ug]id|[gs]etp(gid|riority)|getloadavg"
    r"|statvfs|sysconf|chown|sync|pause|SIG[A-Z]+\d?|ITIMER_\w+|O_NONBLOCK|WNOHANG"
)
FLAG = "winsafe_mp.install(like_linux=True) on the script's first line, or `winsafe-mp run --like-linux`"
_FRAME = re.compile(r'File "([^"\n]+)", line (\d+)')


def _is_own_file(path: str) -> bool:
    return is_own("", path) and not path.startswith(PACKAGE_FOLDER)


class Case(NamedTuple):
    """What a row of advice has matched: an error, a message or a path, its `text`, and the match."""

    subject: Any
    text: str
    found: re.Match[str]

    def own_line(self) -> str:
        lines = [(path, number) for path, number in _FRAME.findall(self.text) if _is_own_file(path)]
        return "line {1} of {0}".format(*lines[-1]) if lines else "your code"

    def variables(self) -> Iterator[tuple[str, Any]]:
        """Yield the variables of the frames that the error has passed, and the attributes of each `self`."""
        for frame, _ in traceback.walk_tb(self.subject.__traceback__):
            yield from (scope := dict(frame.f_locals)).items()
            with suppress(AttributeError, KeyError):
                yield from list(object.__getattribute__(scope["self"], "__dict__").items())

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


def unix_name(case: Case) -> str:
    name = next(filter(None, reversed(case.found.groups())))
    # The name may be one that our versions of the Unix modules leave out.
    is_ours = re.search("winsafe_mp._unix|'Usage'|'faulthandler'", case.found[0])
    if is_ours or name not in LIKE_LINUX_NAMES:
        instead = "Use multiprocessing.Process." if name == "fork" else "Skip that step on Windows."
        is_unix = is_ours or _ONLY_ON_UNIX.fullmatch(name)
        return f"Even with like_linux, Windows lacks this {name!r}. {instead}" if is_unix else ""
    return like_linux(case, f"Windows has no {name}.", name)


def like_linux(case: Case, problem: str, word: str | None = None) -> str:
    """Advise `like_linux`. With a `word`, advise `own_packages` too if a library's failing line has it."""
    package = None if word is None else case.installed_package(word)
    own = f'own_packages=["{package}"] or `--own-package {package}`'
    if settings.like_linux:
        return f"{problem} That line is in an installed package, so add {own}." if package else ""
    more = f" That line is in an installed package, so add {own} too." if package else ""
    return f"{problem} Use {FLAG}.{more}"


def or_like_linux(case: Case, fix: str) -> str:
    """Give a fix that needs an edit. Offer the flag too, if it is off."""
    return fix if settings.like_linux else f"{fix} Or, for your own code, use {FLAG}."


def unix_command(case: Case) -> str:
    command = vars(case.subject).get("cmd")  # A list is given to no shell.
    return for_command(f"shell=True in {case.own_line()}", command) if isinstance(command, str) else ""


def before_exec(case: Case) -> str:
    problem = "Windows cannot run a preexec_fn."
    only_setsid = f"{problem} With like_linux it may be os.setsid itself, and nothing else."
    return only_setsid if settings.like_linux else like_linux(case, problem, "")


def missing_program(case: Case) -> str:
    frames = [frame for frame, _ in traceback.walk_tb(case.subject.__traceback__)]
    given = next((each.f_locals for each in frames if each.f_code.co_name == "_execute_child"), {})
    if given.get("cwd") and not os.path.isdir(given["cwd"]):
        return f"The working folder {given['cwd']!r} of the program does not exist."
    words = re.match(r'"([^"]+)"|(\S+)', str(given.get("executable") or given.get("args") or ""))
    program = (
        f"the program {words[1] or words[2]!r}" if words else f"the program that {case.own_line()} starts"
    )
    return (
        f"Windows cannot find {program}. Install it and add its folder to PATH, or give its whole path. "
        "For Python itself, use sys.executable."
    )


def missing_module(case: Case) -> str:
    module = (re.findall(r"'([^']+)'", case.subject) or ["the module"])[0]
    if module not in sys.modules:
        return f"Install {module!r} into this Python, or add its folder to sys.path."
    return (
        f"This process has {module!r}, but a worker cannot import it: it was made at run time, or "
        "loaded from a folder that is not on sys.path. Install it, or add its folder to sys.path."
    )


def unknown_env_id(case: Case) -> str:
    registries = (
        getattr(sys.modules.get(f"{each}.envs.registration"), "registry", ()) for each in ("gymnasium", "gym")
    )
    known = [str(each) for registry in registries if isinstance(registry, dict) for each in registry]
    quoted = re.findall(
        r"`([^`]+)`|Namespace (\S+)|Environment (\S+)", case.subject.partition("Did you mean")[0]
    )
    wanted = {word.strip("`") for groups in quoted for word in groups if word}
    here = [each for each in known if wanted & {each, *re.split(r"/|-v(?=\d+$)", each)}]
    if not here:
        return "No env has that id, here or in the worker. Check its spelling, and import its package."
    return (
        f"{here[-1]!r} is registered here only: the registration stayed in the parent, because it ran "
        'under `if __name__ == "__main__":` or inside a function. Register it at the top level of a module '
        "that the worker imports, or inside the factory. Or call winsafe_mp.install(like_fork=True)."
    )
