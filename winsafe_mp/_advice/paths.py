"""The fixes for errors about a file or its name. Each is named by a row of `table`."""

from __future__ import annotations

import ast
import errno
import os
import re
from contextlib import suppress
from pathlib import PurePath

from .._files.names import BAD_CHARACTER, plain, safe_name
from .wording import Case, or_like_linux

_LONGEST_PATH, _LONGEST_FOLDER = 259, 247
_LONGEST_MESSAGE = 400  # Only so much of an error's text is searched for a path.

# How Python and native libraries say that they could not open a file.
NOT_OPENED = (
    r"(?im)^\S.*(no such file|not (be )?found|not exist|permission denied|error opening|empty file"
    r"|(cannot|can't|could not|couldn't|failed to|unable to) (\w+ )?(find|open|load|read|create)"
    r"|open file failed|cannot be opened|cannot access|is in use|non-zero exit status)"
)


def bad_name(case: Case) -> str:
    for quoted in re.findall(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""", case.found[1]):
        with suppress(ValueError, SyntaxError):
            for name in re.split(r"[\\/]", re.sub(r"^[A-Za-z]:", "", plain(ast.literal_eval(quoted)))):
                if bad := BAD_CHARACTER.search(name):
                    return (
                        f"Windows forbids the character {bad[0]!r} in a name, and {case.own_line()} uses "
                        f"{name!r}. Pass the name through winsafe_mp.safe_name(), "
                        f"which gives {safe_name(name)!r}."
                    )
    return ""


def colon(case: Case) -> str:
    has_colon = ":" in os.path.splitdrive(plain(case.subject))[1]
    return "Windows allows no colon (':') in a name. Pass the name through winsafe_mp.safe_name()" * has_colon


def folder_as_file(case: Case) -> str:
    if not os.path.isdir(case.subject):
        return ""
    if case.found[2] == "descriptor":  # That is `os.open`, which Linux lets open a folder to sync it.
        return (
            "This is a folder, which Windows cannot open as a file, not even for os.fsync(). "
            'To sync a folder only where that works, do it under `if os.name != "nt":`'
        )
    return "This is a folder, and not a file. Give the path of a file, such as one inside it"


def not_created(case: Case) -> str:
    whole = os.path.abspath(plain(case.subject))
    if not (case.subject and os.path.isdir(os.path.dirname(whole))):
        return ""
    if len(whole) > (_LONGEST_FOLDER if "folder" in case.text else _LONGEST_PATH):
        return "The folder exists, but the path is too long for Windows. Use a shorter one"
    return (
        "The folder exists, so Controlled Folder Access probably blocks Python there. Write to a folder "
        "outside Documents, Pictures and Desktop, or allow python.exe in Windows Security, "
        "under Ransomware protection"
    )


def rename_onto(case: Case) -> str:
    if os.path.isdir(case.subject):
        return "Windows cannot rename onto a folder, even with os.replace(). Remove that folder first"
    fix = "On Windows os.rename() does not overwrite a file. Use os.replace(), which does everywhere."
    return or_like_linux(case, fix).rstrip(".")


def unix_folder(case: Case) -> str:
    named = [getattr(case.subject, each, None) for each in ("filename", "filename2")]
    if any(named) and case.found["folder"][-3:] not in str(named):
        return ""  # The error is about another file.
    if not (isinstance(case.subject, OSError) or re.search(NOT_OPENED, case.text)):
        return ""
    folder = "/" + re.sub(r"[\\/]+", "/", case.found["folder"])
    drive = case.found["drive"]  # A library may have made the path absolute.
    if os.path.exists(drive + folder if drive else folder + case.found["rest"]) and folder != "/dev/null":
        return ""  # The cause is another.
    instead = {"/dev/null": "os.devnull"}.get(folder, "tempfile.gettempdir()")
    return f"Windows has no {folder}, which {case.own_line()} leads to. Use {instead} in its place."


def open_temporary_file(case: Case) -> str:
    """Native code tells no reason. Blame a `NamedTemporaryFile` if the error or a failing line names it."""
    from .._files.holders import TEMPORARY_FILE

    if getattr(case.subject, "errno", None) == errno.ENOENT:  # It had been closed, and so removed.
        return ""
    names_no_file = re.search(NOT_OPENED, case.text) and not getattr(case.subject, "filename", None)
    for name, value in case.variables():
        if type(value).__name__ == "_TemporaryFileWrapper" and getattr(value._closer, "delete", False):
            path = os.fsdecode(value.name)
            if os.path.basename(path) in str(case.subject) or (
                names_no_file and re.search(rf"\b{re.escape(name)}\.name\b", case.text)
            ):
                return f"{path} is a temporary file that this program had open. {TEMPORARY_FILE}"
    return ""


def not_ascii(case: Case) -> str:
    """Look for a file that exists all the same: in the error's text, or in a variable if that is garbled."""
    if isinstance(case.subject, LookupError):
        return ""
    message = str(case.subject)[:_LONGEST_MESSAGE]
    starts = [each.end() for each in re.finditer(r"^|[\s'\"`(\[=]", message)]
    ends = [each.start() for each in re.finditer(r"[\s'\"`)\],;:.]|$", message)]
    paths = [message[start:end] for start in starts for end in ends]
    for _, value in case.variables():
        if type(value) is str or issubclass(type(value), PurePath):
            ending = re.split(r"[^ -~]|[\\/]", path := str(value)[-_LONGEST_MESSAGE:])[-1]
            paths += [path] * (len(ending) > 2 and ending in message)
    for path in paths:
        if not path.isascii() and os.path.isfile(path) and not getattr(case.subject, "filename", None):
            return (
                f"{path} exists, but its path is not ASCII, and many native libraries cannot open such a "
                "path on Windows. Move the file to one with only English letters, such as C:\\data, or "
                "os.chdir() to its folder and give only its name."
            )
    return ""
