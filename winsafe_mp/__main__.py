"""The `winsafe-mp` command."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence

from . import __version__
from ._settings import settings

__all__ = ["main"]


def _seconds(text: str) -> float:
    if not (value := float(text)) >= 0:
        raise argparse.ArgumentTypeError(f"must be zero or more seconds, not {text}")
    return value


def _count(text: str) -> int:
    if (value := int(text)) < 1:
        raise argparse.ArgumentTypeError(f"must be 1 or more, not {text}")
    return value


def _folder(text: str) -> str:
    if not os.path.isdir(text):
        raise argparse.ArgumentTypeError(f"{os.path.abspath(text)} is not a folder")
    return text


_seconds.__name__, _count.__name__ = "seconds", "count"  # For argparse's "invalid ... value".


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="winsafe-mp",
        description="Keep multiprocess training runs alive, and show the real error when one fails.",
    )
    parser.add_argument("--version", action="version", version=f"winsafe-mp {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    run = commands.add_parser(
        "run",
        help="run a script with protection, without editing it",
        usage="winsafe-mp run [options] (SCRIPT | -m MODULE) [ARGS ...]",
        description="Run a script as `python` would, under install(). Options go before the script.",
        allow_abbrev=False,
    )
    run.add_argument(
        "--file-timeout",
        type=_seconds,
        metavar="SECONDS",
        help="how long to wait for a held file (default: 30)",
    )
    run.add_argument(
        "--droppable",
        action="append",
        default=[],
        metavar="PATTERN",
        help='files whose writes may be dropped while held, such as "preview_*"; may be repeated',
    )
    run.add_argument("--log", metavar="FILE", help="append retries, drops and crash reports to FILE")
    run.add_argument("--worker-threads", type=_count, metavar="N", help="cap BLAS threads in each worker")
    run.add_argument("-m", dest="module", action="store_true", help="run a module, as `python -m` does")
    run.add_argument("program", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    run.set_defaults(handler=_run, parser=run)

    check = commands.add_parser(
        "check",
        help="prove that an env factory works in a spawned worker",
        description="Pickle a factory, then build, reset, step and close its env in a real worker. "
        "The exit code is 0 if all of that works, else 1.",
    )
    check.add_argument("target", metavar="TARGET", help="pkg.module:factory or file.py:factory")
    check.add_argument("--pickler", choices=("cloudpickle", "pickle", "dill"), default="cloudpickle")
    check.add_argument(
        "--timeout", type=_seconds, default=60.0, metavar="SECONDS", help="per stage (default: 60)"
    )
    check.add_argument("--json", action="store_true", help="print the outcome as JSON")
    check.set_defaults(handler=_check)

    patch = commands.add_parser(
        "patch",
        help="make a checkout of PokemonRedExperiments, or a fork of it, safe",
        description="Print the edits that make the checkout safe. Nothing is changed without --write.",
    )
    patch.add_argument("folder", type=_folder, metavar="DIR")
    patch.add_argument("--write", action="store_true", help="apply the edits")
    patch.set_defaults(handler=_patch)

    doctor = commands.add_parser(
        "doctor",
        help="look for what will break a long run on this machine",
        description="Examine an output folder and this machine. No setting is changed. "
        "The exit code is 1 if a probe fails, else 0.",
    )
    doctor.add_argument(
        "folder", type=_folder, nargs="?", default=".", metavar="DIR", help="default: this one"
    )
    doctor.add_argument("--workers", type=_count, metavar="N", help="check that N workers fit in memory")
    doctor.add_argument("--json", action="store_true", help="print the findings as JSON, for a bug report")
    doctor.set_defaults(handler=_doctor)
    return parser


def _run(options: argparse.Namespace) -> int:
    from . import _install, _log
    from ._commands import run

    program = options.program[1:] if options.program[:1] == ["--"] else options.program
    if not program:
        options.parser.error("give the script to run, as in: winsafe-mp run train.py")
    if not options.module and not os.path.exists(program[0]):
        hint = " Leave out the word `python`." if program[0].lower().startswith("python") else ""
        options.parser.error(f"can't open file {os.path.abspath(program[0])!r}: it does not exist.{hint}")
    if "" in options.droppable:
        options.parser.error('--droppable needs a pattern, such as "preview_*"')
    if not _install.disabled():
        if options.log:
            try:
                _log.open_log(os.path.abspath(options.log))
            except OSError as error:
                options.parser.error(f"cannot open the log {options.log!r}: {error.strerror}")
            settings.log_file = os.path.abspath(options.log)
        if options.file_timeout is not None:
            settings.file_timeout, settings.timeout_pinned = options.file_timeout, True
        settings.worker_threads = options.worker_threads
        _install.install(droppable=options.droppable)
    (run.run_module if options.module else run.run_script)(program[0], program[1:])
    return 0


def _check(options: argparse.Namespace) -> int:
    from ._commands.check import check_target

    return check_target(options.target, options.pickler, options.timeout, options.json)


def _patch(options: argparse.Namespace) -> int:
    from ._commands.patch.command import patch_folder

    return patch_folder(options.folder, write=options.write)


def _doctor(options: argparse.Namespace) -> int:
    from ._commands.doctor import examine

    return examine(options.folder, options.workers, as_json=options.json)


def main(argv: Sequence[str] | None = None) -> int:
    parser, arguments = _parser(), sys.argv[1:] if argv is None else argv
    if not arguments:
        parser.exit(2, parser.format_help())
    if arguments[0].lower().endswith(".py"):
        parser.error(f"to run a script, write: winsafe-mp run {' '.join(arguments)}")
    options = parser.parse_args(arguments)
    return int(options.handler(options))


if __name__ == "__main__":
    sys.exit(main())
