"""`winsafe-mp run`: run a script under `install()`, without editing it."""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .._base.options import TABLE
from .._base.settings import disabled, settings
from .._install import apply, checked
from .program import run_module, run_script


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-m", dest="module", action="store_true", help="run a module, as `python -m` does")
    parser.add_argument("program", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    parser.set_defaults(handler=_run, parser=parser)
    for name, row in TABLE.items():
        how: dict[str, Any] = {"action": "store_const", "const": True}
        text = row.help + (f"; turns on {_flag(row.implies)}" if row.implies else "")
        if row.metavar:
            how = {"metavar": row.metavar, "type": flag_type(row.check, row.metavar)}
        if isinstance(row.default, tuple):
            how["action"], text = "extend", f"{text}; may be repeated"
        elif isinstance(row.default, float):
            text += f" (default: {row.default:g})"
        parser.add_argument(_flag(name), dest=name, help=text, **how)


def _flag(name: str) -> str:
    return TABLE[name].flag or f"--{name.replace('_', '-')}"


def flag_type(check: Callable[[Any, str], Any], metavar: str) -> Callable[[str], Any]:
    """Turn a check from `values` into a `type` for argparse."""

    def parse(text: str) -> Any:
        value: object = text
        with suppress(ValueError):  # The check then says what it wants instead.
            value = {"N": int, "SECONDS": float}.get(metavar, str)(text)
        try:
            return check(value, "it")
        except (TypeError, ValueError) as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return parse


def _run(options: argparse.Namespace) -> int:
    program = options.program[1:] if options.program[:1] == ["--"] else options.program
    if not program:
        options.parser.error("give the script to run, as in: winsafe-mp run train.py")
    if not options.module and not os.path.exists(program[0]):
        hint = " Leave out the word `python`." if program[0].lower().startswith("python") else ""
        options.parser.error(f"can't open file {os.path.abspath(program[0])!r}: it does not exist.{hint}")
    if not disabled():
        given = checked({name: value for name in TABLE if (value := getattr(options, name)) is not None})
        try:
            apply({"allow_sleep": False, **given}, options.command_line)
        except OSError as error:
            options.parser.error(f"cannot open the log {options.log!r}: {error.strerror}")
        settings.pinned = frozenset(given)
    try:
        (run_module if options.module else run_script)(program[0], program[1:])
    except BaseException as error:
        _note_end(error)
        raise
    _note_end(None)
    return 0


def _note_end(error: BaseException | None) -> None:
    if settings.rescue:
        from .._long_runs.rescue import rescuer

        rescuer.script_ended(error)
    if settings.log:
        from .._long_runs.run_log import run_log

        run_log.script_ended(error)
