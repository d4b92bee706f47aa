"""`winsafe-mp check`: check the factory that a target names, and print a short verdict."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import functools
import json
import re
import sys
from collections.abc import Sequence
from typing import Any

from .._base import log
from .._base.errors import FactoryError, Fault
from .._base.settings import settings
from .._check.probe import check_made, check_named
from .._check.report import NO_GUARD, FactoryReport
from .._check.statements import Statements
from .._check.target import CheckTarget
from .._install import install

_SOMETHING_IS_MISSING = r"(Name|Attribute|Key)Error|NotFound|UnregisteredEnv|does not exist"
_MOST_FAULTS, _MOST_TRACEBACK_LINES = 3, 12


def check_target(text: str, arguments: Sequence[str], pickler: str, timeout: float, as_json: bool) -> int:
    """Return the exit code: 0 if the factory works, else 1. `arguments` are the script's own."""
    install()
    settings.pinned = frozenset({"log"})  # A check is no run, so it stays out of the log of the script.
    target = CheckTarget(text, arguments)
    outcome: dict[str, Any] = {"target": text, "pickler": pickler}
    try:
        with contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout):
            reports = _check(target, pickler, timeout, as_json)
    except FactoryError as failure:
        error = FactoryError(
            failure.stage, [_refit(each, target) for each in failure.faults], failure.traceback
        )
        faults = [fault._asdict() for fault in error.faults]
        outcome.update(ok=False, stage=error.stage, path=error.path, faults=faults, traceback=error.traceback)
        verdict = outcome["message"] = _failure(error)
    else:
        outcome.update(ok=True, reports=[dataclasses.asdict(report) for report in reports])
        verdict = _success(reports)
    outcome["skipped_lines"] = skipped = (
        [each.lineno for each in target.statements.skipped] if target.statements else []
    )
    if skipped:
        lines = ", ".join(map(str, skipped[:8])) + ", ..." * (len(skipped) > 8)
        verdict = f"These lines may train or change a file, and were left out: {lines}.\n\n{verdict}"
    print(json.dumps(outcome, indent=2) if as_json else log.printable(verdict, sys.stdout))
    return 0 if outcome["ok"] else 1


def _check(target: CheckTarget, pickler: str, timeout: float, quiet: bool) -> list[FactoryReport]:
    named = target.find(pickler)
    check = functools.partial(
        check_named, pickler=pickler, timeout=timeout, prepare=target.in_worker, quiet=quiet
    )
    try:
        reports = check(named)
    except FactoryError as error:
        # A function that only makes the factory is never sent to a worker, so it need not pickle.
        if error.stage != "pickle" or not target.by_name or error.path == named[0][0]:
            raise
        reports = []
        with contextlib.suppress(FactoryError):  # The first error is the one that the user would meet.
            reports = check([(named[0][0], target.by_name)])
        if not (reports and reports[0].makes_factories):
            raise
    reports = check_made(named, reports, check)
    for node, name in target.statements.skipped_changes() if target.statements else ():
        reports[0].warnings.append(f"Line {node.lineno} changes {name}, and was left out of this check.")
    if target.statements and target.statements.seems_to_train():
        if not settings.installed:
            fix = 'Put the lines that train under `if __name__ == "__main__":`.'
            raise FactoryError("start", [Fault(target.text, "is in a script with no main guard.", fix)])
        for report in reports:
            report.needs_install.append(NO_GUARD)
    return reports


def _refit(fault: Fault, target: CheckTarget) -> Fault:
    """Give the fix that suits a command line."""
    if fault.problem.startswith("cannot be called without arguments") and target.by_name:
        name = target.text.partition("(")[0] if target.text.endswith(")") else target.text
        return fault._replace(fix=f"Give its arguments, as in: winsafe-mp check \"{name}('CartPole-v1', 0)\"")
    if not (statements := target.statements):
        return fault
    missing = re.search(r"name '(\w+)' is not defined|has no '(\w+)", fault.problem)
    if missing and (cause := statements.cause_of(name := missing[1] or missing[2])):
        instead = f"To check this factory, set {name} inside it, or in a module that the script imports."
        return fault._replace(fix=f"{_left_out(cause, statements)}, so {name} is not set. {instead}")
    if re.search(_SOMETHING_IS_MISSING, fault.problem) and statements.skipped:
        first = _left_out(next(iter(statements.skipped)), statements)
        instead = "If the factory needs that line, move it there, or into a module that the script imports."
        return fault._replace(fix=f"{fault.fix} {first}. {instead}")
    return fault


def _left_out(node: ast.stmt, statements: Statements) -> str:
    line = f"Line {node.lineno} (`{ast.unparse(node).splitlines()[0]}`) was left out"
    unknown = statements.skipped[node]
    return f"{line}, since check does not know `{unknown}` to be harmless" if unknown else line


def _failure(error: FactoryError) -> str:
    """Give each different fault once, and the end of the traceback. The JSON has all of both."""
    different: dict[tuple[str, str], Fault] = {}
    for fault in error.faults:
        different.setdefault((fault.problem, fault.where), fault)
    shown = list(different.values())[:_MOST_FAULTS]
    lines = error.traceback.splitlines()
    if (cut := len(lines) - _MOST_TRACEBACK_LINES) > 1:
        innermost_first = "most recent call first" in error.traceback
        lines = [*lines[:-cut], "  ..."] if innermost_first else ["  ...", *lines[cut:]]
    head, _, rest = str(FactoryError(error.stage, shown, "\n".join(lines))).partition("\n")
    more = len(error.faults) - len(shown)
    return f"{head}{f' Add --json to see {more} more.' if more else ''}\n{rest}"


def _success(reports: list[FactoryReport]) -> str:
    if len(reports) == 1:
        return str(reports[0])
    names = [report.name for report in reports]
    listed = ", ".join(names if len(names) <= 4 else [*names[:2], "...", names[-1]])
    return f"All {len(reports)} factories work: {listed}. The first:\n{reports[0].with_notes_of(reports)}"
