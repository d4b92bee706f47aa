"""`winsafe-mp patch`: go through a folder or one file, print the diff, and write it if asked."""

from __future__ import annotations

import difflib
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from .._base import log
from .._files.atomic import atomic_write
from .editable_file import EditableFile
from .edits import Patcher

_NOT_THEIRS = {"__pycache__", "node_modules", "site-packages", "winsafe_mp"}
_NO_SCRIPT = """
No script with a main guard was found, so nothing here calls install() yet. Put this line first in the
script that you run: import winsafe_mp; winsafe_mp.install()"""


def patch_folder(given: str, *, write: bool) -> int:
    """Patch a folder, or a single file. Return the exit code: 1 if a file could not be written, else 0."""
    notes: list[str] = []
    changed = failed = 0
    is_folder, installs = os.path.isdir(given), False
    for path in _python_files(given, notes) if is_folder else [Path(given)]:
        name = path.relative_to(given).as_posix() if is_folder else path.name
        try:
            _check_kind(path)
            patcher = Patcher(EditableFile(path.read_bytes()))
            patcher.run()
            text, data = patcher.source.edited()
        except SyntaxError as error:
            notes.append(f"{name}:{error.lineno or 1}: the file does not parse ({error.msg})")
            continue
        except (RecursionError, MemoryError):  # The parser raises either.
            notes.append(f"{name}: it is nested too deeply to be read")
            continue
        except OSError as error:
            notes.append(f"{name}: it cannot be read ({error.strerror})")
            continue
        except ValueError as error:
            notes.append(f"{name}: {error}")
            continue
        installs |= patcher.installs
        notes += [f"{name}:{line}: {reason}" for line, reason in sorted(patcher.left_alone)]
        if text == patcher.source.text:
            continue
        before, after = (
            re.split(r"\r\n?|\n", each.removesuffix(patcher.source.newline))
            for each in (patcher.source.text, text)
        )
        _say("\n".join(difflib.unified_diff(before, after, f"a/{name}", f"b/{name}", lineterm="")))
        try:
            if write:
                with atomic_write(path, "wb") as file:
                    file.write(data)
            changed += 1
        except OSError as error:
            failed += 1
            notes.append(f"{name}: it could not be written: {error}")
    if notes:
        _say("\n".join(["", "Left alone:", *(f"  {note}" for note in notes)]))
    if not installs:
        _say(_NO_SCRIPT)
    if not changed:
        _say("\nNothing was changed." if failed else "\nNothing to change.")
    elif write:
        _say(f"\nChanged {changed} file(s). They now need winsafe_mp, so add it to your requirements.")
    else:
        _say(f"\n{changed} file(s) would change. Nothing was written: run again with --write to apply this.")
    return 1 if failed else 0


def _check_kind(path: Path) -> None:
    if path.is_symlink():
        raise ValueError("it is a link")
    if not path.is_file() or path.suffix.lower() not in (".py", ".pyw", ""):
        raise ValueError("it is not a Python file")


def _say(text: str) -> None:
    print(log.printable(text, sys.stdout))


def _python_files(folder: str, notes: list[str]) -> Iterator[Path]:
    for root, folders, files in os.walk(folder, onerror=lambda error: notes.append(str(error))):
        folders[:] = sorted(name for name in folders if _is_source(Path(root, name)))
        yield from (Path(root, name) for name in sorted(files) if name.endswith(".py"))


def _is_source(folder: Path) -> bool:
    is_environment = any(os.path.exists(folder / marker) for marker in ("pyvenv.cfg", "conda-meta"))
    return not (folder.name.startswith(".") or folder.name in _NOT_THEIRS or is_environment)
