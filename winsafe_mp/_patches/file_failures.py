"""What the functions in `files` do once their stock call has failed: wait, go another way, or add the fix."""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import errno
import functools
import os
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from .. import _win32
from .._base import log
from .._base.errors import FileBusyError
from .._files import holds, known

_NEED_NO_ADVICE = {
    ("open file", errno.ENOENT),
    ("open descriptor", errno.ENOENT),
    ("create file", errno.EEXIST),
    ("create folder", errno.EEXIST),
}


class Meaning(NamedTuple):
    """What one call does. Each function below that returns one has the parameters of that call.

    Attributes:
        action: What it does to `path`, in the words of the table of advice.
        waits: Whether it may be repeated.
        written: The file that it changes.
        drop: What to do in its place, if that file is droppable and held.
        appends: Whether it opens that file to add to it.
    """

    action: str = ""
    path: Any = None
    waits: bool = True
    written: Any = None
    drop: Callable[[], Any] = lambda: None
    appends: bool = False


def open_file(file: Any, mode: str = "r", *more: Any, **options: Any) -> Meaning:
    overwrites = "w" in mode or "a" in mode
    has_opener = options.get("opener") or len(more) > 5  # An opener may do anything, so never repeat it.
    return Meaning(
        *("create file" if overwrites or "x" in mode else "open file", file),
        waits=not has_opener,
        written=file if overwrites and not has_opener else None,
        drop=lambda: open(file, mode, *more, **{**options, "opener": _scratch_file}),
        appends="a" in mode,
    )


def open_descriptor(path: Any, flags: int, mode: int = 0o777, **options: Any) -> Meaning:
    return Meaning(
        *("create file" if flags & os.O_CREAT else "open descriptor", path),
        waits=not flags & os.O_EXCL,  # Lock files and `tempfile` take a refusal as their answer.
        written=path if flags & (os.O_WRONLY | os.O_TRUNC | os.O_APPEND) else None,
        drop=_scratch_file,
    )


def rename(src: Any, dst: Any, **options: Any) -> Meaning:
    def drop() -> None:
        from .._files import temps

        if os.path.isdir(src):
            raise IsADirectoryError(f"{os.fsdecode(src)} is a folder, and its droppable target is held.")
        temps.discard(os.fsdecode(src))

    action = f"rename {'folder' if os.path.isdir(src) else 'file'}" if os.path.lexists(src) else ""
    return Meaning(action, dst, written=dst, drop=drop)


def remove(path: Any, **options: Any) -> Meaning:
    return Meaning(path=path, written=path)


remove_folder = remove


def make_folder(path: Any, mode: int = 0o777, **options: Any) -> Meaning:
    return Meaning("create folder", path, waits=False)


def copy(existing_file_name: str, new_file_name: str, *more: Any, **options: Any) -> Meaning:
    from .._win32 import win_files

    if win_files.probe(existing_file_name, win_files.GENERIC_READ):
        return Meaning(path=existing_file_name)
    return Meaning(path=new_file_name, written=new_file_name)


def attach_to_block(*arguments: Any) -> Meaning:
    return Meaning("attach to shared memory", "", waits=False)


def _meaning(kind: str, call: functools.partial[Any]) -> Meaning:
    found: Meaning = globals()[kind](*call.args, **call.keywords)
    return found


def may_wait(kind: str, call: functools.partial[Any], error: OSError) -> bool:
    """May a hold be the cause of `error`? If not, it gains its fix."""
    failed = _meaning(kind, call)
    # Cloud, network and mapped files give EINVAL. A rename may miss a file that a scanner has.
    maybe_held = error.errno in (errno.EACCES, errno.EINVAL, errno.ENOTEMPTY) or error.filename2 is not None
    if maybe_held and failed.waits and not holds.bypassed():
        return True
    _add_advice(error, failed)
    return False


def wait(kind: str, call: functools.partial[Any], first: OSError) -> Any:
    with _win32.keeping_crt_error():  # `classify` needs this error code, and an import may overwrite it.
        from .._files import classify, clean_up, waiting

        failed, began = _meaning(kind, call), time.time()
    judges: dict[str, classify.Judge] = {
        "remove": classify.diagnose_deletion,
        "remove_folder": clean_up.diagnose_folder,
        "copy": functools.partial(classify.diagnose_copy, path=failed.path),
    }
    if kind == "remove_folder" and clean_up.has_only_skipped_files(os.fsdecode(failed.path)):
        return None
    if kind == "rename" and first.errno == errno.EEXIST and os.path.abspath(failed.path) in known.still_held:
        return os.replace(*call.args, **call.keywords)  # The program has deleted it, and that was skipped.
    try:
        judge = judges.get(kind, classify.diagnose)
        return waiting.wait_or_drop(call, first, _name(failed.written), failed.drop, judge)
    except OSError as error:
        if kind == "remove":
            clean_up.note_wait(began, os.fsdecode(failed.path))
        if not (failed.appends and _is_held_by_others(error)):
            _add_advice(error, failed)
            raise
        busy = error
    from .._files.kept_rows import open_beside

    try:
        with holds.bypass():
            return open_beside(call.func, *call.args, **call.keywords)
    except OSError as error:
        log.info(f"nothing can be kept beside {failed.path}: {error}")
    raise busy


def _is_held_by_others(error: OSError) -> bool:
    from .._files.own_holds import is_deleted_on_close

    return isinstance(error, FileBusyError) and not is_deleted_on_close(error.filename)


def _add_advice(error: OSError, failed: Meaning) -> None:
    if failed.action and (failed.action, error.errno) not in _NEED_NO_ADVICE:
        with _win32.keeping_crt_error():
            from .._advice import add_to_file_error

            add_to_file_error(error, failed.action, _name(failed.path))


def note_success(kind: str, call: functools.partial[Any]) -> None:
    """Note that a file is free. Warn once of a colon: NTFS takes "12:30.png" for a hidden stream of "12"."""
    known.mark_free(path := _name(_meaning(kind, call).written))
    stream = os.path.basename(path or "").partition(":")[2] if kind.startswith("open") else ""
    if stream and not stream.endswith(("Zone.Identifier", "$DATA")) and log.is_first_time("colon"):
        log.tell_parent(
            f"{path!r} has a colon (':'), so Windows hides its data in a stream of another file, and a copy "
            "or a sync loses it. Pass the name through winsafe_mp.safe_name().",
            key="colon",
        )


def _name(path: Any) -> str | None:
    return os.fsdecode(path) if isinstance(path, (str, bytes, os.PathLike)) else None


def _scratch_file(*_: object) -> int:
    from .._files import temps

    return temps.scratch_descriptor()
