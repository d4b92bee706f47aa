"""The `winsafe-mp` command."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence

from . import __version__
from ._base import values
from ._commands import run
from ._commands.run import flag_type

__all__ = ["main"]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="winsafe-mp",
        description="Keep multiprocess training runs alive, and show the real error when one fails.",
    )
    parser.add_argument("--version", action="version", version=f"winsafe-mp {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    run.add_arguments(
        commands.add_parser(
            "run",
            help="run a script with protection, without editing it",
            usage="winsafe-mp run [options] (SCRIPT | -m MODULE) [ARGS ...]",
            description="Run a script as `python` would, under install(). Options go before the script.",
            allow_abbrev=False,
        )
    )

    check = commands.add_parser(
        "check",
        help="prove that an env factory works in a spawned worker",
        usage="winsafe-mp check [options] TARGET [-- SCRIPT ARGS ...]",
        description="Pickle a factory, then build, reset, step and close its env in a real worker. "
        "The exit code is 0 if all of that works, else 1.",
    )
    check.add_argument(
        "target",
        metavar="TARGET",
        help="""file.py:factory, pkg.module:factory, "file.py:factory('argument', 0)" or an env's id""",
    )
    check.add_argument("--pickler", choices=("cloudpickle", "pickle", "dill"), default="cloudpickle")
    check.add_argument(
        "--timeout",
        type=flag_type(values.seconds, "SECONDS"),
        default=60.0,
        metavar="SECONDS",
        help="per stage (default: 60)",
    )
    check.add_argument("--json", action="store_true", help="print the outcome as JSON")
    check.set_defaults(handler=_check)

    patch = commands.add_parser(
        "patch",
        help="add install() to the scripts of a project, such as PokemonRedExperiments",
        description="Print the edits that make the project safe. Nothing is changed without --write.",
    )
    patch.add_argument("path", type=_existing_path, metavar="PATH", help="a folder, or one Python file")
    patch.add_argument("--write", action="store_true", help="apply the edits")
    patch.set_defaults(handler=_patch)

    doctor = commands.add_parser(
        "doctor",
        help="look for what will break a long run on this machine",
        description="Examine an output folder and this machine. No setting is changed. "
        "The exit code is 1 if a probe fails, else 0.",
    )
    doctor.add_argument(
        "folder",
        type=flag_type(values.folder, "DIR"),
        nargs="?",
        default=".",
        metavar="DIR",
        help="default: this one",
    )
    doctor.add_argument(
        "--workers",
        type=flag_type(values.positive, "N"),
        metavar="N",
        help="check that N processes fit in memory",
    )
    doctor.add_argument("--json", action="store_true", help="print the findings as JSON, for a bug report")
    doctor.set_defaults(handler=_doctor)
    return parser


def _existing_path(text: str) -> str:
    if not os.path.exists(text):
        raise argparse.ArgumentTypeError(f"{os.path.abspath(text)} is not a folder or a file")
    return text


def _check(options: argparse.Namespace) -> int:
    from ._commands.check import check_target

    return check_target(
        options.target, options.script_arguments, options.pickler, options.timeout, options.json
    )


def _patch(options: argparse.Namespace) -> int:
    from ._commands.patch import patch_folder

    return patch_folder(options.path, write=options.write)


def _doctor(options: argparse.Namespace) -> int:
    from ._commands.doctor import examine

    return examine(options.folder, options.workers, as_json=options.json)


def main(argv: Sequence[str] | None = None) -> int:
    parser, arguments = _parser(), sys.argv[1:] if argv is None else argv
    if not arguments:
        parser.exit(2, parser.format_help())
    if arguments[0].lower().endswith(".py"):
        parser.error(f"to run a script, write: winsafe-mp run {' '.join(arguments)}")
    options = argparse.Namespace(command_line=[parser.prog, *arguments], script_arguments=[])
    if arguments[0] == "check" and "--" in arguments[2:]:
        cut = arguments.index("--", 2)
        arguments, options.script_arguments = arguments[:cut], arguments[cut + 1 :]
    _, unknown = parser.parse_known_args(arguments, options)
    if unknown:
        hint = " The script's own arguments go after `--`." if arguments[0] == "check" else ""
        parser.error(f"unrecognized arguments: {' '.join(unknown)}.{hint}")
    return int(options.handler(options))


if __name__ == "__main__":
    sys.exit(main())
