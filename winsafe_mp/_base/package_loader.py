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
from types import ModuleType

IS_USED = type(globals()["__loader__"]) is SourceFileLoader  # Not in a frozen program, or from a zip file.


# `mock.patch.dict(sys.modules)` drops the modules that were first imported in its block. Ours must not then
# be made a second time, since the patches still use the first.
_loaded: dict[str, ModuleType] = {}


def remember_loaded() -> None:
    _loaded.update((name, each) for name, each in list(sys.modules.items()) if name.startswith("winsafe_mp."))


@functools.cache
def _listing(folder: str) -> dict[str, os.DirEntry[str]]:
    return {each.name: each for each in os.scandir(folder)}


def find_package_module(name: str, folder: str, *, is_reload: bool) -> ModuleSpec | None:
    """Return the spec of this package's module `name`. `folder` is that of its parent package."""
    if is_reload:
        return None
    entries, last = _listing(folder), name.rpartition(".")[2]
    entry = _listing(entries[last].path).get("__init__.py") if last in entries else entries.get(f"{last}.py")
    return entry and spec_from_file_location(name, entry.path, loader=_Loader(name, entry))


class _Loader(SourceFileLoader):
    def __init__(self, name: str, entry: os.DirEntry[str]) -> None:
        super().__init__(name, entry.path)
        self._stat = entry.stat

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return _loaded.get(self.name)

    def exec_module(self, module: ModuleType) -> None:
        if module is not _loaded.get(self.name):
            super().exec_module(module)
            _loaded[self.name] = module

    def path_stats(self, path: str) -> dict[str, float]:
        return {"mtime": self._stat().st_mtime, "size": self._stat().st_size}

    def get_data(self, path: str) -> bytes:
        descriptor = _open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
        try:
            return b"".join(iter(lambda: os.read(descriptor, 1 << 16), b""))
        finally:
            os.close(descriptor)


_open = sys.modules[os.name].open  # `os.open` may be one of ours, which loads modules when it fails.
