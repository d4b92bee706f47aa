"""Load this package's own modules with few system calls, since each worker loads dozens.

Python asks about a module's file five times, which is most of what a small module costs. This asks once,
and on Windows not at all, because there the listing of a folder tells the size and the time of each file.
"""

from __future__ import annotations

import functools
import os
import sys
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location

IS_USED = type(globals()["__loader__"]) is SourceFileLoader  # Not in a frozen program, or from a zip file.


@functools.cache
def _listing(folder: str) -> dict[str, os.DirEntry[str]]:
    return {each.name: each for each in os.scandir(folder)}


def find_package_module(name: str, folder: str) -> ModuleSpec | None:
    """Return the spec of this package's module `name`. `folder` is that of its parent package."""
    entries, last = _listing(folder), name.rpartition(".")[2]
    entry = _listing(entries[last].path).get("__init__.py") if last in entries else entries.get(f"{last}.py")
    return entry and spec_from_file_location(name, entry.path, loader=_Loader(name, entry.path))


class _Loader(SourceFileLoader):
    def path_stats(self, path: str) -> dict[str, float]:
        status = _listing(os.path.dirname(path))[os.path.basename(path)].stat()
        return {"mtime": status.st_mtime, "size": status.st_size}

    def get_data(self, path: str) -> bytes:
        descriptor = _open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
        try:
            return b"".join(iter(lambda: os.read(descriptor, 1 << 16), b""))
        finally:
            os.close(descriptor)


_open = sys.modules[os.name].open  # `os.open` may be one of ours, which loads modules when it fails.
