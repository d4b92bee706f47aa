"""Give a writer a path in a temporary folder, then move all that it wrote there into place."""

from __future__ import annotations

import errno
import filecmp
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from .._base.errors import FileBusyError
from . import holds, retry, temps
from .names import AnyPath, checked, plain, reachable, split_name
from .target import Target, prepare, refusal
from .unsaved import keep

_CLOCK_STEP = 4.0  # More than the coarsest file times, which are FAT's.


@contextmanager
def staged(
    path: AnyPath,
    timeout: float | None,
    best_effort: bool,
    *,
    any_suffix: bool = False,
    copy_old: bool = False,
    exclusive: bool = False,
) -> Iterator[str]:
    """Yield a path to write to. It has the real name, which some writers store or derive others from.

    Args:
        any_suffix: The writer makes one file and does not go by its suffix, so that can be ".tmp".
        copy_old: Start with a copy of the old file, for a writer that may append to it or look at it.
        exclusive: Fail if the file has appeared in the meantime.
    """
    given = checked(path)
    name = os.path.basename(given)
    is_folder = os.fsdecode(path).endswith(("/", os.sep))
    # "runs/ppo" may be a folder, while the writer means "runs/ppo.zip".
    target, best_effort = prepare(
        given, timeout, best_effort, may_be_folder=is_folder or not split_name(name)[1]
    )
    stage = target.folder + temps.new_name(".tmp")
    inner = temps.unsynced_name(name) if any_suffix and os.path.splitext(name)[1] else name
    temp = reachable(os.path.join(stage, inner))
    files: list[tuple[str, str]] = []
    try:
        temps.make_folder(stage)
        old = _OldContent(target.path, temp, timeout, best_effort) if copy_old else None
        yield os.path.join(temp, "") if is_folder else temp
        if old and old.dropped:
            return
        if old and old.is_untouched():
            os.unlink(temp)
        files = _outputs(stage, inner, given)
        if not files:
            raise refusal(errno.ENOENT, given, f"Nothing was written to the temporary path {plain(temp)} for")
        if old and old.busy:
            raise old.busy
        if exclusive and files[-1][1] == given:
            open(given, "x").close()
        while files:
            written, final = files[0]
            if final != given:
                os.makedirs(os.path.dirname(final), exist_ok=True)
            Target(final).commit(written, timeout, best_effort)
            del files[0]
    except BaseException as error:
        if isinstance(error, OSError) and error.filename in (temp, stage):
            error.filename = plain(given)
        for written, final in () if best_effort else files:
            keep(written, final, error)
        raise
    finally:
        temps.discard(stage)


def _outputs(stage: str, inner: str, given: str) -> list[tuple[str, str]]:
    """Pair each file that the writer made with its final path.

    The named file goes last, so that whoever sees it can count on its side files.
    """

    def fail(error: OSError) -> None:
        temps.keep_from_sweep(stage)
        raise error

    stage, pairs = reachable(stage, always=True), []
    for folder, _, names in os.walk(stage, onerror=fail):
        for written in (os.path.join(folder, name) for name in names):
            rest = written[len(stage) + 1 :]
            pairs.append(
                (written, given if rest == inner else reachable(os.path.join(os.path.dirname(given), rest)))
            )
    return sorted(pairs, key=lambda pair: pair[1] == given)


class _OldContent:
    """Puts at `temp` what the writer would have found at `path`.

    If the old file cannot be read, the writer still runs, but its output must not replace that file.
    """

    def __init__(self, path: str, temp: str, timeout: float | None, best_effort: bool) -> None:
        self._path, self._temp = path, temp
        self._time: int | None = None
        self.busy: FileBusyError | None = None
        self.dropped = False
        if os.path.isdir(path):
            os.makedirs(temp, exist_ok=True)
        elif os.path.exists(path):
            try:
                self._copy()
            except OSError as error:
                self._wait(error, timeout, best_effort)

    def _wait(self, error: OSError, timeout: float | None, best_effort: bool) -> None:
        if best_effort:
            retry.try_or_drop(self._copy, error, self._path, timeout, partial(setattr, self, "dropped", True))
            return
        try:
            retry.keep_trying(self._copy, error, retry.resolve(timeout))
        except retry.StillHeld as held:
            self.busy = held.as_error()

    def _copy(self) -> None:
        with holds.bypass():
            shutil.copyfile(self._path, self._temp)
        earlier = min(os.path.getmtime(self._path), time.time() - _CLOCK_STEP)
        os.utime(self._temp, (earlier, earlier))
        self._time = os.stat(self._temp).st_mtime_ns

    def is_untouched(self) -> bool:
        # A write through a memory map may leave the time as it was.
        same_time = os.path.isfile(self._temp) and os.stat(self._temp).st_mtime_ns == self._time
        return same_time and filecmp.cmp(self._path, self._temp, shallow=False)
