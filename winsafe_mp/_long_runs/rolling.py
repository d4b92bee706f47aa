"""The rolling copy: a folder that gets its name once it is whole. Only then is the one before it removed.

No file is ever replaced, so a program that holds one of the old copy cannot stop the new.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from .._base import log
from .._base.options import TABLE
from .._base.settings import settings
from .._files.operations import replace, rmtree
from .saving import Saving

_SHARE = 0.01  # Of the run's time, at the default `rescue_every`. Whoever asks for more copies pays more.


class Rolling:
    def __init__(self) -> None:
        self._last = math.inf
        self._costs = 0.0, 0.0  # Of the last two copies. One alone may be slow by chance, as across a sleep.
        self._copies: list[Path] = []
        self._complete: Path | None = None  # The newest of which no part has failed.

    def _gap(self) -> float:
        every = settings.rescue_every
        return float(max(every, min(self._costs) / _SHARE * min(1, every / TABLE["rescue_every"].default)))

    def is_due(self) -> bool:
        self._last = min(self._last, now := time.monotonic())
        return bool(settings.rescue_every) and now - self._last >= self._gap()

    def is_late(self) -> bool:
        return time.monotonic() - self._last > self._gap() * 1.05 + 1

    def take(self, saving: Saving, write: Callable[[Saving], None]) -> None:
        began, self._last = time.monotonic(), math.inf  # A step within `write` starts no second copy.
        try:
            write(saving)
            self._costs = self._costs[1], time.monotonic() - began
            if saving.advice():
                saving.write_note()
                replace(saving.folder, saving.final)
                self._complete = self._complete if saving.problems else saving.final
                older = [each for each in self._copies if each != self._complete]
                self._copies = [each for each in self._copies if each not in older] + [saving.final]
                self._copies += remove(older, timeout=0)
                log.info(f"rolling copy in {saving.final}, after {time.monotonic() - began:.2f} s")
        except Exception as error:
            saving.problems.append(f"Saving it failed: {type(error).__name__}: {error}.")
        finally:
            self._copies += remove([saving.folder], timeout=0)
            self._last = time.monotonic()
        if saving.problems:
            tell(
                "failed",
                f"a rolling copy in {saving.final.parent} is incomplete or missing. "
                f"{' '.join(saving.problems)} Training goes on, and the last complete copy is kept. "
                "Mend that cause, or a kill will cost more work.",
            )
        if self._gap() > settings.rescue_every:
            tell(
                "slow",
                f"a rolling copy took {self._costs[1]:.0f} s, so to keep training fast the next comes in "
                f"{self._gap():.0f} s. For more copies, give `rescue` a folder on a faster disk.",
            )


def tell(topic: str, message: str) -> None:
    """Log `message`. Print the first on its topic, once for all workers."""
    if log.is_first_time((__name__, topic)):
        log.tell_parent(message, f"rescue {topic}")
    else:
        log.warning(message)


def remove(copies: Iterable[Path], timeout: float) -> list[Path]:
    """Remove copies, each renamed first so that none is left in part under its name. Return what is left."""
    left = []
    for path in copies:
        try:
            if path.suffix != ".tmp" and path.exists():
                replace(path, doomed := path.with_name(f"{path.name}.tmp"), timeout=timeout)
                path = doomed
            rmtree(path, timeout=timeout, missing_ok=True)
        except OSError as error:
            log.info(f"{path} cannot be removed now: {error}")
            left.append(path)
    return left
