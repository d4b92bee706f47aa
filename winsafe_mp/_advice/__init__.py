"""Find the fix for an error, an exit code or an object in `table`."""

from __future__ import annotations

import errno
import re
import sys
import traceback

from .table import ERROR, FILE_CALL, TABLE, WINDOWS_ERROR
from .wording import Case


def look_up(about: str, text: str, subject: object = None) -> tuple[str, str]:
    """Return the name and the fix from the first row that fits. Both are empty if none does."""
    kinds = (ERROR, WINDOWS_ERROR) if about is ERROR and sys.platform == "win32" else (about,)
    for row in TABLE:
        if row.about in kinds and (found := re.search(row.pattern, text)):
            if isinstance(row.fix, str):
                return row.name, row.fix
            if fix := row.fix(Case(subject, text, found)):
                return row.name, fix
    return "", ""


def for_error(error: BaseException) -> str:
    """Return the fix for `error`, or nothing."""
    if kept := vars(error).get("_winsafe_fix"):
        return str(kept)
    text = "".join(traceback.format_exception(error, chain=False))
    if type(error.__cause__).__name__.endswith("Traceback"):  # It was raised in a worker, at these lines.
        text += str(error.__cause__)
    if fix := look_up(ERROR, text, error)[1]:
        return "" if text.rstrip().endswith(fix) else fix
    return for_error(error.__cause__) if error.__cause__ and not error.__cause__.__cause__ else ""


def add_to_file_error(error: OSError, action: str, path: str | None) -> None:
    """Add the fix to the error's text. Its type and its codes stay as they are."""
    text = f"{action}: {errno.errorcode.get(error.errno or 0)} {getattr(error, 'winerror', None)}"
    fix = "" if path is None else look_up(FILE_CALL, text, path)[1]
    if fix and error.strerror and fix not in error.strerror:
        error.strerror = f"{error.strerror.rstrip('.')}. {fix}"
        error.args = (error.errno, error.strerror, *error.args[2:])  # A pickled error is rebuilt from these.
