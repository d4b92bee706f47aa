"""Make the standard library's file functions wait for a held file. Only Windows needs that.

A replacement calls the stock function, and does more only if that fails. The code for that, in
`file_failures`, is loaded when it is first needed.
"""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import errno
import functools
import os
from collections.abc import Callable
from typing import Any

from .. import _win32
from .._base.import_hook import NO_IMPORT
from .._base.this_process import this_process
from .._files import known

Function = Callable[..., Any]

# Any use of such a file first looks for rows that another process has kept beside it. So does any append.
_TABLES = (".csv", ".tsv", ".txt", ".log", ".jsonl", ".ndjson")


def _retrying(kind: str, stock: Function) -> Function:
    """`kind` names the function in `file_failures` that describes a call of `stock`."""
    finalizing = sys.is_finalizing  # A `__del__` may call this after the globals of this module are gone.

    def call(*args: Any, **kwargs: Any) -> Any:
        if finalizing():
            return stock(*args, **kwargs)
        path = args[0] if args else kwargs.get("file", kwargs.get("path"))
        appends = kind == "open_file" and "a" in str(args[1] if len(args) > 1 else kwargs.get("mode", ""))
        if kind == "remove" and known.clean_ups and path:
            from .._files.clean_up import refuse_if_written

            refuse_if_written(os.fsdecode(path))
        paths = args[:2] if kind in ("rename", "copy") else (path,)
        lacking = [each for each in paths if _has_kept_rows(each, appends)]
        if lacking or (kind == "rename" and known.with_kept_rows):
            from .._files.kept_rows import before_call

            if opened := before_call(kind, lacking, functools.partial(stock, *args, **kwargs)):
                return opened
        try:
            result = stock(*args, **kwargs)
        except OSError as error:
            if error.errno == errno.ENOENT and str(path).endswith(known.KEPT_ROWS):
                if kind == "remove":  # It was listed, and has gone into its file since.
                    return None
                if kind == "open_file" and args:
                    return stock(os.devnull, *args[1:], **kwargs)
            if not _may_wait(kind, again := functools.partial(stock, *args, **kwargs), error):
                raise
            first = error
        else:
            if kind == "remove":
                known.deleted.append(path)
            if known.still_held or (kind.startswith("open") and ":" in f"{path}"[2:]):
                _failures().note_success(kind, functools.partial(stock, *args, **kwargs))
            if appends and this_process.takes_part_in_fork:
                from .._files.appends import take_turns

                take_turns(result)
            return result
        return _failures().wait(kind, again, first)

    return call


open_file, open_descriptor, rename, remove, make_folder, remove_folder, copy, attach_to_block = (
    functools.partial(_retrying, kind)
    for kind in (
        *("open_file", "open_descriptor", "rename", "remove"),
        *("make_folder", "remove_folder", "copy", "attach_to_block"),
    )
)


def _has_kept_rows(path: Any, appends: bool) -> bool:
    if not (isinstance(path, (str, os.PathLike)) and isinstance(name := os.fspath(path), str)):
        return False
    may_have = appends or known.with_kept_rows or name.lower().endswith(_TABLES)
    return bool(may_have) and "\0" not in name and os.access(name + known.KEPT_ROWS, os.F_OK)


def _may_wait(kind: str, call: functools.partial[Any], error: OSError) -> bool:
    # To print an uncaught error, Python 3.10 tries to open names such as "<string>". If that made us
    # import anything, Python would forget the exit code of a Ctrl-C.
    if error.errno == errno.EMFILE or (hasattr(sys, "last_value") and str(error.filename).endswith(">")):
        return False
    try:
        failures = _failures()
    except NO_IMPORT:  # The stock error stands.
        return False
    return bool(failures.may_wait(kind, call, error))


def _failures() -> Any:
    with _win32.keeping_crt_error():  # `classify` needs this error code, and an import may overwrite it.
        from . import file_failures
    return file_failures


def one_deadline(stock: Function) -> Function:
    """Wrap a function that makes many file calls, such as `shutil.rmtree`, so that they share one timeout."""
    finalizing = sys.is_finalizing

    def call(*args: Any, **kwargs: Any) -> Any:
        if finalizing():
            return stock(*args, **kwargs)

        from .._files import holds

        with holds.one_deadline():
            return stock(*args, **kwargs)

    return call
