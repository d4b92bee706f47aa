"""The table of options. It gives `install()` its arguments and `run` its flags, and workers inherit them."""

import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from . import values

if TYPE_CHECKING:  # This is what tells type checkers and editors the arguments of `install()`.
    from dataclasses import dataclass
else:
    dataclass = lambda **_: lambda kind: kind  # noqa: E731


class Option(NamedTuple):
    """One row.

    Attributes:
        check: Is given a value and the option's name. Returns the value to keep, or says what is wrong.
        metavar: What `--help` shows after the flag. A switch has none.
        implies: A switch that this option turns on.
        flag: The flag, if that is not the option's name with dashes.
    """

    default: Any
    check: Callable[[Any, str], Any]
    metavar: str
    help: str
    implies: str = ""
    flag: str = ""


_row: Any = Option


@dataclass(kw_only=True)
class Options:
    file_timeout: float = _row(30.0, values.seconds, "SECONDS", "wait this long for a held file")
    droppable: Iterable[str] = _row(
        (), values.patterns, "PATTERN", 'files whose writes may be dropped while held, such as "preview_*"'
    )
    like_fork: bool | None = _row(False, values.switch, "", "start workers with the script's current globals")
    like_linux: bool | None = _row(
        False, values.switch, "", "start workers like a fork, and give Windows the Unix calls", "like_fork"
    )
    own_packages: Iterable[str] = _row(
        (), values.packages, "NAME", "count this installed package as your own code", flag="--own-package"
    )
    warm_start: bool | None = _row(False, values.switch, "", "keep spare workers that have done the imports")
    stall_report: float | None = _row(
        60.0, values.seconds_or_off, "SECONDS", "say who waits for whom after this long, or with 0 never"
    )
    worker_threads: int | None = _row(None, values.positive, "N", "cap BLAS threads in each worker")
    fast_envs: bool | None = _row(False, values.switch, "", "replace SubprocVecEnv and AsyncVectorEnv")
    workers: int | str | None = _row(
        None, values.positive_or_auto, "N", "share the envs among N processes, or `auto`", "fast_envs"
    )
    step_timeout: float | None = _row(
        None, values.time_limit, "SECONDS", "end an env's worker whose step takes longer", "fast_envs"
    )
    restarts: int | None = _row(None, values.count, "N", "rebuild a failed env up to N times", "fast_envs")
    log: str | os.PathLike[str] | None = _row(
        None, values.file, "FILE", "append the start, retries, crash reports and the ending to FILE"
    )
    rescue: str | os.PathLike[str] | None = _row(
        None, values.folder, "DIR", "save the model in DIR on a failure"
    )
    rescue_every: float | None = _row(
        600.0, values.seconds_or_off, "SECONDS", "with rescue, keep a copy this often, or with 0 never"
    )
    allow_sleep: bool | None = _row(True, values.switch, "", "do not keep Windows awake during the run")


TABLE = {name: row for name, row in vars(Options).items() if isinstance(row, Option)}
