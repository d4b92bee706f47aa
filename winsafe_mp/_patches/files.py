"""Make the standard library's file functions wait for a held file. Only Windows needs that.

A replacement calls the stock function, and does more only if that fails. Then a function below, with the same
parameters, describes the call. The code that waits is loaded when it is first needed.
"""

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
from .._base.this_process import this_process
from .._files import holds

Function = Callable[..., Any]

_NEED_NO_ADVICE = {
    ("open file", errno.ENOENT),
    ("create file", errno.EEXIST),
    ("create folder", errno.EEXIST),
}


class _Meaning(NamedTuple):
    """What one call does.

    Attributes:
        action: What it does to `path`, in the words of the table of advice.
        waits: Whether it may be repeated.
        written: The file that it changes. A deletion names none: if it were dropped, its caller would
            believe that the file is gone.
        drop: What to do in its place, if that file is droppable and held.
    """

    action: str = ""
    path: Any = None
    waits: bool = True
    written: Any = None
    drop: Callable[[], Any] = lambda: None


def _open(file: Any, mode: str = "r", *more: Any, **options: Any) -> _Meaning:
    overwrites = "w" in mode or "a" in mode
    has_opener = options.get("opener") or len(more) > 5  # An opener may do anything, so never repeat it.
    return _Meaning(
        *("create file" if overwrites or "x" in mode else "open file", file),
        waits=not has_opener,
        written=file if overwrites and not has_opener else None,
        drop=lambda: open(file, mode, *more, **{**options, "opener": _scratch_file}),
    )


def _open_descriptor(path: Any, flags: int, mode: int = 0o777, **options: Any) -> _Meaning:
    return _Meaning(
        *("create file" if flags & os.O_CREAT else "open file", path),
        waits=not flags & os.O_EXCL,  # Lock files and `tempfile` take a refusal as their answer.
        written=path if flags & (os.O_WRONLY | os.O_TRUNC | os.O_APPEND) else None,
        drop=lambda: _scratch_file(path, flags),
    )


def _rename(src: Any, dst: Any, **options: Any) -> _Meaning:
    def drop() -> None:
        from .._files import temps

        if os.path.isdir(src):
            raise IsADirectoryError(f"{os.fsdecode(src)} is a folder, and its droppable target is held.")
        temps.discard(os.fsdecode(src))

    action = f"rename {'folder' if os.path.isdir(src) else 'file'}" if os.path.lexists(src) else ""
    return _Meaning(action, dst, written=dst, drop=drop)


def _remove(path: Any, **options: Any) -> _Meaning:
    return _Meaning()


def _make_folder(path: Any, mode: int = 0o777, **options: Any) -> _Meaning:
    return _Meaning("create folder", path, waits=False)


def _copy(existing_file_name: str, new_file_name: str, *more: Any, **options: Any) -> _Meaning:
    from .._win32 import win_files

    if win_files.probe(existing_file_name, win_files.GENERIC_READ):
        return _Meaning(path=existing_file_name)
    return _Meaning(path=new_file_name, written=new_file_name)


def _attach_to_block(*arguments: Any) -> _Meaning:
    return _Meaning("attach to shared memory", "", waits=False)


def _retrying(meaning: Callable[..., _Meaning], stock: Function) -> Function:
    # A `__del__` may call this after the globals of this module have been wiped.
    finalizing, still_held, me = sys.is_finalizing, holds.still_held, this_process
    creates, clean_ups = meaning in (_open, _open_descriptor), holds.clean_ups if meaning is _remove else {}
    if stock.__module__ == "io":
        stock.__module__ = "_io"  # Before 3.12. An earlier alias of `io.open` must still pickle.

    def call(*args: Any, **kwargs: Any) -> Any:
        if clean_ups and args and not (finalizing() or holds.bypassed()):
            from .._files.clean_up import refuse_if_written

            refuse_if_written(os.fsdecode(args[0]))
        try:
            result = stock(*args, **kwargs)
        except OSError as error:
            # To print an uncaught error, Python 3.10 tries to open names such as "<string>". If that made us
            # import anything, Python would forget the exit code of a Ctrl-C.
            if finalizing() or (hasattr(sys, "last_value") and str(error.filename).endswith(">")):
                raise
            failed = meaning(*args, **kwargs)
            # Cloud, network and mapped files give EINVAL. A rename may miss a file that a scanner has.
            maybe_held = error.errno in (errno.EACCES, errno.EINVAL) or error.filename2 is not None
            if not (maybe_held and failed.waits) or holds.bypassed():
                _add_advice(error, failed)
                raise
            first = error
        else:
            if still_held and not finalizing():
                holds.mark_free(_name(meaning(*args, **kwargs).written))
            if creates and args and ":" in f"{args[0]}"[2:] and not finalizing():
                _warn_of_stream(_name(meaning(*args, **kwargs).written))
            if (
                me.takes_part_in_fork
                and creates
                and "a" in str(getattr(result, "mode", ""))
                and not finalizing()
            ):
                from .._files.appends import take_turns

                take_turns(result)
            return result
        return _wait(functools.partial(stock, *args, **kwargs), first, meaning, failed)

    return call


open_file, open_descriptor, rename, remove, make_folder, copy, attach_to_block = (
    functools.partial(_retrying, each)
    for each in (_open, _open_descriptor, _rename, _remove, _make_folder, _copy, _attach_to_block)
)


def one_deadline(stock: Function) -> Function:
    """Wrap a function that makes many file calls, such as `shutil.rmtree`, so that they share one timeout."""
    finalizing = sys.is_finalizing

    def call(*args: Any, **kwargs: Any) -> Any:
        if finalizing():
            return stock(*args, **kwargs)
        with holds.one_deadline():
            return stock(*args, **kwargs)

    return call


def _wait(again: functools.partial[Any], first: OSError, meaning: object, failed: _Meaning) -> Any:
    with _win32.keeping_crt_error():  # `classify` needs this error code, and an import may overwrite it.
        from .._files import classify, clean_up, waiting
    judge: classify.Judge = classify.diagnose_deletion if meaning is _remove else classify.diagnose
    if meaning is _copy:
        judge = functools.partial(classify.diagnose_copy, path=failed.path)
    began = time.time()
    try:
        return waiting.wait_or_drop(again, first, _name(failed.written), failed.drop, judge)
    except OSError as error:
        if meaning is _remove and again.args:
            clean_up.note_wait(began, os.fsdecode(again.args[0]))
        _add_advice(error, failed)
        raise


def _add_advice(error: OSError, failed: _Meaning) -> None:
    if failed.action and (failed.action, error.errno) not in _NEED_NO_ADVICE and error.errno != errno.EMFILE:
        with _win32.keeping_crt_error():
            from .._advice import add_to_file_error

            add_to_file_error(error, failed.action, _name(failed.path))


def _warn_of_stream(path: str | None) -> None:
    """Warn once of a colon: NTFS silently takes "12:30.png" for a hidden stream of the file "12"."""
    stream = os.path.basename(path or "").partition(":")[2]
    if stream and not stream.endswith(("Zone.Identifier", "$DATA")) and log.is_first_time("colon"):
        log.tell_parent(
            f"{path!r} has a colon (':'), so Windows hides its data in a stream of another file, and a copy "
            "or a sync loses it. Pass the name through winsafe_mp.safe_name().",
            key="colon",
        )


def _name(path: Any) -> str | None:
    return os.fsdecode(path) if isinstance(path, (str, bytes, os.PathLike)) else None


def _scratch_file(path: object, flags: int) -> int:
    """Open a file that vanishes when closed. Not the null device: some writers seek and read back."""
    import tempfile

    from .._base.machine import temp_folder

    with tempfile.TemporaryFile(dir=temp_folder()) as file:
        return os.dup(file.fileno())
