"""Names that Windows accepts, and paths that it can reach."""

from __future__ import annotations

import functools
import os
import re
import sys
import zlib
from pathlib import Path

from .._base.errors import UnsafeNameError
from .._base.this_process import this_process

AnyPath = str | bytes | os.PathLike[str] | os.PathLike[bytes]

_LONGEST_NAME = 255
_MOST_LINKS = 63  # Windows follows no more.
_LONG_PATH = 190  # The limit is 259, and 247 for a folder; a temporary name adds up to about 50.
BAD_CHARACTER = re.compile(r'[<>:"/\\|?*\x00-\x1f]')
_DEVICE = re.compile(r"(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[1-9\xb9\xb2\xb3]) *(\.|$)", re.IGNORECASE)
_WRAPPERS = {".gz", ".bz2", ".xz", ".zst", ".zip", ".lz4"}


def safe_name(text: object) -> str:
    """Turn `text` into one file or folder name that Windows accepts.

    Forbidden characters become `-`, a device name such as `aux` gains a `_`, trailing dots and
    spaces go, and a name that is too long is cut and given a checksum. A good name stays as it is.

    >>> safe_name("2026-01-31T12:30:00")
    '2026-01-31T12-30-00'
    """
    name = os.fsdecode(text) if isinstance(text, bytes) else str(text)
    name = BAD_CHARACTER.sub("-", name).rstrip(". ") or "_"
    if _DEVICE.match(name):
        name = f"_{name}"
    return tagged(name, "")


def worker_path(path: AnyPath) -> Path:
    """Return `path` with this worker's own tag in its name: `frame.jpg` gives `frame.4812.jpg`.

    The tag is the process id, plus the env's index where one vector-env worker runs several envs.
    """
    folder, name = os.path.split(os.fsdecode(path))
    if name in ("", ".", ".."):
        raise ValueError(f"worker_path() needs a path that ends in a name, not {path!r}.")
    env = "" if this_process.env_index is None else f"-{this_process.env_index}"
    tag = f"{os.getpid()}{env}"
    # After a dot the tag would become the suffix of a bare name, and writers would not add theirs.
    return Path(folder, tagged(name, f".{tag}" if split_name(name)[1] else f"-{tag}"))


def split_name(name: str) -> tuple[str, str]:
    """Split off the suffix that writers go by: `.jpg`, or both parts of `.csv.gz`."""
    stem, suffix = os.path.splitext(name)
    if suffix.lower() in _WRAPPERS:
        stem, inner = os.path.splitext(stem)
        suffix = inner + suffix
    return (stem, suffix) if len(suffix) <= 32 else (name, "")


def tagged(name: str, tag: str) -> str:
    """Put `tag` before the suffix of `name`, cutting the stem if the result would be too long."""
    stem, suffix = split_name(name)
    if _length(name + tag) > _LONGEST_NAME:
        tag = f"-{zlib.crc32(os.fsencode(name)):08x}{tag}"  # Keeps names that differ only late apart.
        stem = stem[:_LONGEST_NAME]
        while _length(stem + tag + suffix) > _LONGEST_NAME:
            stem = stem[:-1]
    return stem + tag + suffix


def _length(name: str) -> int:
    if sys.platform == "win32":
        return len(name.encode("utf-16-le", "surrogatepass")) // 2
    else:
        return len(os.fsencode(name))


@functools.lru_cache(maxsize=256)  # A run uses the same few names over and over.
def objection(name: str) -> str | None:
    if bad := BAD_CHARACTER.search(name):
        if bad.group() == ":":
            return "has a colon (':'), which on Windows would hide the data in a stream of another file"
        return f"has the character {bad.group()!r}, which Windows forbids"
    if _DEVICE.match(name):
        return "is reserved on Windows for a device, which stores nothing"
    if name.endswith((".", " ")) and name not in (".", ".."):
        return "ends in a dot or a space, which Windows drops"
    if len(name) > _LONGEST_NAME // 4 and _length(name) > _LONGEST_NAME:
        return "is too long for a file name"
    return None


def checked(path: AnyPath) -> str:
    """Return `path` in the form to hand to the system, having refused names that Windows mishandles.

    They are refused on every platform, so that a script fails where it is written. Outside Windows,
    folders that exist already may have any name.
    """
    text = os.fsdecode(path)
    if not text:
        raise ValueError("The path is empty.")
    if sys.platform == "win32":
        drive, rest = os.path.splitdrive(plain(text))
        if len(drive) == 2 and rest[:1] not in ("\\", "/"):
            rest = text  # "a:b" is far more likely a name with a colon than a path relative to drive A.
        for name in rest.replace("/", "\\").split("\\"):
            _refuse(name, text)
    else:
        folder, _, name = text.rpartition("/")
        _refuse(name, text)
        while _suspect(folder) and not os.path.isdir(folder):
            folder, _, name = folder.rpartition("/")
            _refuse(name, text)
    return reachable(text)


@functools.lru_cache(maxsize=256)
def _suspect(folder: str) -> bool:
    """Has a part of `folder` a name that Windows mishandles? Asked first, as it costs no `stat`."""
    return any(map(objection, folder.split("/")))


def _refuse(name: str, path: str) -> None:
    if reason := objection(name):
        raise UnsafeNameError(
            f"Cannot use {path}: the name {name!r} {reason}. "
            f"Pass the name through winsafe_mp.safe_name(), which gives {safe_name(name)!r}."
        )


def reachable(path: AnyPath, *, always: bool = False) -> str:
    """Make `path` absolute, and on Windows lift the limit of 260 characters if it is near."""
    text = os.fsdecode(path)
    if sys.platform == "win32":
        if text.startswith(("\\\\?\\", "\\\\.\\")):
            return text
        text = os.path.abspath(text)
        if always or len(text) >= _LONG_PATH:
            return f"\\\\?\\UNC{text[1:]}" if text.startswith("\\\\") else f"\\\\?\\{text}"
        return text
    else:
        # Not `abspath`, which would resolve ".." without regard to links.
        return text if text.startswith("/") else os.path.join(os.getcwd(), text)


def resolved(path: str) -> str:
    """`os.path.realpath`, which fails with error 1005 on rclone's and some other virtual drives."""
    try:
        return os.path.realpath(path)
    except OSError:
        for _ in range(_MOST_LINKS):
            if not os.path.islink(path):
                break
            path = os.path.join(os.path.dirname(path), os.readlink(path))
        return os.path.abspath(path)


def plain(path: str) -> str:
    """Undo the prefix of `reachable`, for a message."""
    if path.startswith("\\\\?\\UNC\\"):
        return f"\\{path[7:]}"
    return path.removeprefix("\\\\?\\")
