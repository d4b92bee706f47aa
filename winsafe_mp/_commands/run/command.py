"""The options of `winsafe-mp run`, and what it does with them before the script starts."""

from __future__ import annotations

import argparse
import os
import sys
from contextlib import AbstractContextManager, ExitStack
from typing import Any

from ... import _log
from ..._install import install
from ..._settings import disabled, settings
from ..arguments import count, count_or_auto, folder, limit, number, seconds
from .program import run_module, run_script

__all__ = ["add_arguments"]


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
    from ..._long_runs.run_log import logged

    try:
        _log.open_log(os.path.abspath(options.log))
    except OSError as error:
        options.parser.error(f"cannot open the log {options.log!r}: {error.strerror}")
    settings.log_file = os.path.abspath(options.log)
    return logged(options.command_line)


def _keep_awake() -> None:
    if sys.platform == "win32":
        from ..._long_runs import win32

        if not win32.keep_awake():
            _log.warning("Windows refused to stay awake, so it may sleep during this run")


def _install(options: argparse.Namespace) -> None:
    settings.worker_threads = options.worker_threads
    settings.fast_env_options = _given(options, "workers", "step_timeout", "restarts")
    if settings.fast_env_options:
        options.fast_envs = True
    given = _given(options, "file_timeout", "like_fork", "stall_report", "rescue", "fast_envs")
    install(droppable=options.droppable, **given)
    settings.pinned = frozenset(given)


def _given(options: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(options, name)) is not None}
