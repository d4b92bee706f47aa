"""Apply the file and process protection to code that we do not own."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable

from ._base.settings import DEFAULT_FILE_TIMEOUT, DEFAULT_STALL_REPORT, check_seconds, disabled, settings


class _Default(float):
    """Tells a second `install()` without arguments from one that asks for the default value."""


def install(
    *,
    file_timeout: float = _Default(DEFAULT_FILE_TIMEOUT),
    droppable: Iterable[str] = (),
    like_fork: bool | None = None,
    stall_report: float | None = _Default(DEFAULT_STALL_REPORT),
    rescue: str | os.PathLike[str] | None = None,
    fast_envs: bool | None = None,
    own_packages: Iterable[str] = (),
    warm_start: bool | None = None,
    like_linux: bool | None = None,
) -> None:
    """Protect this process and every worker that it starts. Call it once, at the top of your script.

    A worker's failure then arrives as `WorkerDied`, with the worker's traceback; the exit is quiet;
    a script written for Linux starts its workers; and on Windows, `open()` and other libraries'
    saves wait while another program holds a file.

    Calling it again is harmless: patterns and packages add up, an option that is given replaces the last, and
    one that is left out stays as it was. A flag of `winsafe-mp run` outranks the same option here.
    Setting the environment variable `WINSAFE_MP_DISABLE=1` turns it off.

    Args:
        file_timeout: Seconds to wait for a held file before raising `FileBusyError`.
        droppable: Name patterns, such as "curframe_*", of files whose writes may be dropped while
            another program holds them.
        like_fork: If true, every worker starts with the script's current globals, as after a fork.
        stall_report: Seconds of waiting for a silent worker, after which its stack is printed.
            None or 0 turns the report off.
        rescue: A folder in which to save a Stable-Baselines3 model whose `learn()` ends badly.
        fast_envs: If true, SB3's `SubprocVecEnv` and Gymnasium's `AsyncVectorEnv` become ours.
        own_packages: Installed packages that count as your own code, so that a worker which starts like a
            fork gets their state too.
        warm_start: If true, spare processes import the workers' libraries ahead of the next start.
        like_linux: If true, `like_fork`, and on Windows your own code gets Unix calls such as `signal.alarm`.
    """
    given: dict[str, object] = {}
    if not isinstance(file_timeout, _Default):
        given["file_timeout"] = check_seconds(file_timeout, "file_timeout")
    if not isinstance(stall_report, _Default):
        given["stall_report"] = 0.0 if stall_report is None else check_seconds(stall_report, "stall_report")
    switches = {
        "like_fork": like_fork,
        "like_linux": like_linux,
        "fast_envs": fast_envs,
        "warm_start": warm_start,
    }
    given |= {name: _check_switch(value, name) for name, value in switches.items() if value is not None}
    if given.get("like_linux"):
        given.setdefault("like_fork", True)
    if rescue is not None:
        given["rescue"] = _check_folder(rescue, "rescue")
    patterns = _check_names(droppable, 'droppable takes name patterns, such as ["curframe_*"]', bool)
    packages = _check_names(
        own_packages, 'own_packages takes names to import, such as ["rlpyt"]', is_module_name
    )
    if disabled():
        return
    from ._start.child import importing_main

    # A worker that imports the script again must not undo what its parent set later on.
    if not (settings.installed and importing_main()):
        vars(settings).update({name: value for name, value in given.items() if name not in settings.pinned})
    settings.droppable = tuple(dict.fromkeys([*settings.droppable, *patterns]))
    settings.own_packages = tuple(dict.fromkeys([*settings.own_packages, *packages]))
    activate()


def activate() -> None:
    """Apply the patches that the settings ask for. Each worker calls this before it imports the script."""
    from ._base import advice
    from ._patches import attach, libraries

    settings.installed, settings.activate = True, activate
    attach("multiprocessing")
    if sys.platform == "win32":
        from ._patches import files

        files.protect()
        # Or Intel's Fortran runtime (in MKL) aborts on Ctrl-C, before any `finally` block can run.
        os.environ.setdefault("FOR_DISABLE_CONSOLE_CTRL_HANDLER", "1")
        if settings.like_linux:
            from . import _unix

            _unix.provide()
    advice.watch_uncaught_errors()
    libraries.protect()


def _check_switch(value: object, name: str) -> bool:
    if value not in (True, False):
        raise TypeError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def _check_folder(value: object, name: str) -> str:
    """Return an absolute path, which stays right if the script changes its working folder."""
    if not isinstance(value, (str, os.PathLike)) or not os.fspath(value):
        raise TypeError(f'{name} must be the path of a folder, such as "rescued", not {value!r}.')
    path = os.path.abspath(os.fsdecode(value))
    if os.path.lexists(path) and not os.path.isdir(path):
        raise ValueError(f"{name} must be a folder, but {path} is a file.")
    return path


def is_module_name(name: str) -> bool:
    return all(part.isidentifier() for part in name.split("."))


def _check_names(given: Iterable[str], expected: str, is_valid: Callable[[str], bool]) -> list[str]:
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    for name in names:
        if not isinstance(name, str) or not is_valid(name):
            raise TypeError(f"{expected}, not {name!r}.")
    return names
