"""One rescue or rolling copy while it is written: its files, the code that loads them, and what failed."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType

from .._files.atomic import atomic_write
from .._files.target import sync

NOTE = "how_to_load.txt"
_OWN = "own"  # The folder for `on_rescue`, whose files may have the names of ours.


class Saving:
    """What the savers of all libraries share.

    Attributes:
        folder: Where the files are written. A rolling copy is renamed to `final` once it is whole.
        frames: Those of the program, from the outermost. Their variables give the files their names.
        is_last: The program will not go on.
        code: The statements that load what has been written. `last` follows them.
        handled: The ids of the optimizers that are part of an SB3 model, and need no file of their own.
        later: Large parts of less value, to write when all else is safe.
    """

    def __init__(self, final: Path, frames: list[FrameType], *, is_rolling: bool, is_last: bool) -> None:
        self.final, self.frames, self.is_rolling, self.is_last = final, frames, is_rolling, is_last
        self.folder = final.with_name(f"{final.name}.tmp") if is_rolling else final
        self.code, self.last, self.problems = list[str](), list[str](), list[str]()
        self.remarks: list[str] = []
        self.handled: set[int] = set()
        self.later: list[Callable[[], None]] = []
        self.failed_model: object = None  # The SB3 model whose `learn()` has failed.
        self.has_own_files = False

    @contextmanager
    def part(self, what: str) -> Iterator[None]:
        """Note a failure in the block, and go on: it must neither cost the rest nor hide the run's error."""
        try:
            yield
        except BaseException as error:
            is_full = errno.ENOSPC in (getattr(each, "errno", 0) for each in (error, error.__context__))
            if self.is_rolling and (is_full or not isinstance(error, Exception)):
                raise  # Half a copy would only fill the disk, and Ctrl-C is meant for the program.
            self.problems.append(f"Saving {what} failed: {type(error).__name__}: {error}.")

    def quoted(self, path: Path) -> str:
        """Return the literal with which code finds the file that has been written at `path`."""
        return repr((self.final / path.name if self.is_rolling else path).as_posix())

    def call(self, save: Callable[[Path], object]) -> None:
        """Call a function that was given to `on_rescue`."""
        with self.part(f"with your function {getattr(save, '__name__', save)}"):
            (folder := self.folder / _OWN).mkdir(parents=True, exist_ok=True)
            save(folder)
            for path in folder.rglob("*"):
                self.has_own_files = True
                if path.is_file() and os.access(path, os.W_OK):
                    with open(path, "rb+") as file:  # A power cut must not leave it empty.
                        sync(file.fileno())

    def advice(self) -> str:
        """Say how to load what has been saved. Empty if that is nothing."""
        own = f"The files of on_rescue are in {self.final / _OWN}." * self.has_own_files
        build = "Build the same objects first." * bool(self.code and not self.last)
        code = f"To resume: {'; '.join(self.code + self.last)}" * bool(self.code)
        return " ".join(filter(None, (own, build, code)))

    def outcome(self) -> str:
        return " ".join(filter(None, (*self.problems, *self.remarks[:3], self.advice())))

    def write_note(self) -> None:
        """Keep the outcome beside the files: after a kill or a closed console, no screen has it."""
        with self.part(NOTE):
            self.folder.mkdir(parents=True, exist_ok=True)
            with atomic_write(self.folder / NOTE, errors="backslashreplace") as file:
                file.write(f"{self.outcome()}\n")
