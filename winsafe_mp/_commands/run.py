"""`winsafe-mp run`: run a script under `install()`, without editing it."""

from __future__ import annotations

import argparse
import os
import sys
from argparse import ArgumentTypeError
from contextlib import AbstractContextManager, ExitStack
from typing import Any

from .._base import log
from .._base.settings import disabled, settings
from .._install import install, is_module_name
from .program import run_module, run_script


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-m", dest="module", action="store_true", help="run a module, as `python -m` does")
    parser.add_argument("program", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    parser.set_defaults(handler=_run, parser=parser)

    add = parser.add_argument_group("files").add_argument
    add(
        "--file-timeout", type=seconds, metavar="SECONDS", help="wait this long for a held file (default: 30)"
    )
    add(
        "--droppable",
        action="append",
        default=[],
        metavar="PATTERN",
        help='files whose writes may be dropped while held, such as "preview_*"; may be repeated',
    )

    add = parser.add_argument_group("workers").add_argument
    add(
        "--like-fork",
        action="store_const",
        const=True,
        help="start workers with the script's current globals",
    )
    add(
        "--like-linux",
        action="store_const",
        const=True,
        help="the same, and give Windows the usual Unix calls",
    )
    add(
        "--own-package",
        action="append",
        default=[],
        metavar="NAME",
        help="count this installed package as your own code; may be repeated",
    )
    add(
        "--warm-start", action="store_const", const=True, help="keep spare workers that have done the imports"
    )
    add(
        "--stall-report",
        type=seconds,
        metavar="SECONDS",
        help="say who waits for whom after this long (default: 60; 0 turns it off)",
    )
    add("--worker-threads", type=count, metavar="N", help="cap BLAS threads in each worker")

    add = parser.add_argument_group(
        "vector envs", "Each of the last three turns on --fast-envs."
    ).add_argument
    add("--fast-envs", action="store_const", const=True, help="replace SubprocVecEnv and AsyncVectorEnv")
    add("--workers", type=count_or_auto, metavar="N", help="share the envs among N processes, or `auto`")
    add("--step-timeout", type=limit, metavar="SECONDS", help="end a worker whose step takes longer")
    add("--restarts", type=number, metavar="N", help="rebuild a failed env up to N times")

    add = parser.add_argument_group("long runs").add_argument
    add("--log", metavar="FILE", help="append the start, retries, crash reports and the ending to FILE")
    add("--rescue", type=folder, metavar="DIR", help="save SB3's model in DIR if learn() ends badly")
    add("--allow-sleep", action="store_true", help="do not keep Windows awake while the script runs")


def _run(options: argparse.Namespace) -> int:
    program = options.program[1:] if options.program[:1] == ["--"] else options.program
    if not program:
        options.parser.error("give the script to run, as in: winsafe-mp run train.py")
    if not options.module and not os.path.exists(program[0]):
        hint = " Leave out the word `python`." if program[0].lower().startswith("python") else ""
        options.parser.error(f"can't open file {os.path.abspath(program[0])!r}: it does not exist.{hint}")
    if "" in options.droppable:
        options.parser.error('--droppable needs a pattern, such as "preview_*"')
    if not all(map(is_module_name, options.own_package)):
        options.parser.error("--own-package needs the name that you import, such as rl_zoo3")
    with ExitStack() as stack:
        if not disabled():
            if options.log:
                stack.enter_context(_start_log(options))
            _install(options)
            if not options.allow_sleep:
                _keep_awake()
        (run_module if options.module else run_script)(program[0], program[1:])
    return 0


def _start_log(options: argparse.Namespace) -> AbstractContextManager[None]:
    from .._long_runs.run_log import logged

    try:
        log.open_log(os.path.abspath(options.log))
    except OSError as error:
        options.parser.error(f"cannot open the log {options.log!r}: {error.strerror}")
    settings.log_file = os.path.abspath(options.log)
    return logged(options.command_line)


def _keep_awake() -> None:
    if sys.platform == "win32":
        from .._win32 import win_power

        if not win_power.keep_awake():
            log.warning("Windows refused to stay awake, so it may sleep during this run")


def _install(options: argparse.Namespace) -> None:
    settings.worker_threads = options.worker_threads
    settings.fast_env_options = _given(options, "workers", "step_timeout", "restarts")
    if settings.fast_env_options:
        options.fast_envs = True
    options.like_fork = options.like_fork or options.like_linux
    given = _given(
        options,
        "like_linux",
        "file_timeout",
        "like_fork",
        "stall_report",
        "rescue",
        "fast_envs",
        "warm_start",
    )
    install(droppable=options.droppable, own_packages=options.own_package, **given)
    settings.pinned = frozenset(given)


def _given(options: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(options, name)) is not None}


def seconds(text: str) -> float:
    if not (value := float(text)) >= 0:
        raise ArgumentTypeError(f"must be zero or more seconds, not {text}")
    return value


def limit(text: str) -> float:
    if not (value := float(text)) > 0:
        raise ArgumentTypeError(f"must be more than zero seconds, not {text}")
    return value


def number(text: str, least: int = 0) -> int:
    if (value := int(text)) < least:
        raise ArgumentTypeError(f"must be {least} or more, not {text}")
    return value


def count(text: str) -> int:
    return number(text, least=1)


def count_or_auto(text: str) -> int | str:
    return text if text == "auto" else count(text)


def existing_path(text: str) -> str:
    if not os.path.exists(text):
        raise ArgumentTypeError(f"{os.path.abspath(text)} is not a folder or a file")
    return text


def folder(text: str) -> str:
    """Accept a folder, or a path where one can be made later."""
    if not text or (os.path.lexists(text) and not os.path.isdir(text)):
        raise ArgumentTypeError(f"{os.path.abspath(text) if text else repr(text)} is not a folder")
    return text
