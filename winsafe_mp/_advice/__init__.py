"""Find the fix for an error, an exit code or an object in `table`."""

from __future__ import annotations

import errno
import re
import sys
import traceback

from .._base.errors import FileBusyError
from .._base.this_process import this_process
from .table import ERROR, FILE_CALL, TABLE, WINDOWS_ERROR
from .wording import Case

_LONGEST_CHAIN = 30
_HAVE_OTHER_CAUSES = (NameError, TypeError, AttributeError, ArithmeticError, FileBusyError)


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
    """Return the fix for `error`, or for an earlier one that a library has buried under it, or nothing."""
    for each in _chain(error):
        if fix := for_one_error(each):
            if fix in str(error) or isinstance(error, FileBusyError):  # Its own text has the fix.
                return ""
            return fix if each is error else f"An earlier {type(each).__name__} may be the cause. {fix}"
    return ""


def for_last_command(error: BaseException) -> str:
    """Return the fix for a command that `os.system` could not run. Use it only if there is no other."""
    if not this_process.shell_advice or isinstance(error, _HAVE_OTHER_CAUSES) or for_one_error(error):
        return ""
    return f"An earlier command may be the cause. {this_process.shell_advice}"


def _chain(error: BaseException) -> list[BaseException]:
    """Return `error` and all that led to it, also what `from None` hides, the latest first."""
    found = {id(error): error}
    for each in (errors := [error]):
        members = getattr(each, "exceptions", ()) if type(each).__name__ == "ExceptionGroup" else ()
        for earlier in (each.__cause__, each.__context__, *members):
            if earlier is not None and id(earlier) not in found and len(errors) < _LONGEST_CHAIN:
                errors.append(found.setdefault(id(earlier), earlier))
    return errors


def for_one_error(error: BaseException) -> str:
    if kept := vars(error).get("_winsafe_fix"):
        return str(kept)
    text = "".join(traceback.format_exception(error, chain=False))
    if type(error.__cause__).__name__.endswith("Traceback"):  # It was raised in a worker, at these lines.
        text += str(error.__cause__)
    return look_up(ERROR, text, error)[1]


def add_to_file_error(error: OSError, action: str, path: str | None) -> None:
    """Add the fix to the error's text. Its type and its codes stay as they are."""
    text = f"{action}: {errno.errorcode.get(error.errno or 0)} {getattr(error, 'winerror', None)}"
    fix = "" if path is None else look_up(FILE_CALL, text, path)[1]
    if fix and error.strerror and fix not in error.strerror:
        vars(error)["_winsafe_fix"] = fix
        error.strerror = f"{error.strerror.rstrip('.')}. {fix}"
        error.args = (error.errno, error.strerror, *error.args[2:])  # A pickled error is rebuilt from these.
