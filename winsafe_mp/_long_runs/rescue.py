"""Save a Stable-Baselines3 model whose `learn()` ends badly."""

from __future__ import annotations

import functools
import itertools
import multiprocessing.util
import numbers
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import FunctionType
from typing import Any

from .._base import log
from .._base.settings import settings
from .._files.atomic import atomic_path
from .signals import before_being_ended

_learning: set[int] = set()  # The ids of the models that are inside `learn()`.


def watch_learn(base: Any) -> None:
    """Wrap `learn` in every algorithm, present or future: some never call the one of their base class."""

    def init_subclass(algorithm: Any, /, **options: Any) -> None:
        super(base, algorithm).__init_subclass__(**options)
        _wrap(algorithm)

    base.__init_subclass__ = classmethod(init_subclass)
    _wrap(base)


def _wrap(algorithm: Any) -> None:
    if isinstance(stock := vars(algorithm).get("learn"), FunctionType):

        @functools.wraps(stock)
        def learn(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            steps = kwargs.get("total_timesteps", args[0] if args else 0)
            return _learn(self, steps, functools.partial(stock, self, *args, **kwargs))

        algorithm.learn = learn
    for subclass in algorithm.__subclasses__():
        _wrap(subclass)


def _learn(model: Any, steps: Any, learn: Callable[[], Any]) -> Any:
    if settings.rescue is None or id(model) in _learning:
        return learn()
    rescue = _Rescue(model, steps, Path(settings.rescue))
    cancel = before_being_ended(rescue.save)
    _learning.add(id(model))
    try:
        return learn()
    except BaseException as error:
        reason = "Ctrl-C" if isinstance(error, KeyboardInterrupt) else type(error).__name__
        rescue.save(reason, exit_follows=True)
        raise
    finally:
        _learning.discard(id(model))
        cancel()


class _Rescue:
    def __init__(self, model: Any, steps: Any, folder: Path) -> None:
        self._steps = steps if isinstance(steps, numbers.Real) else 0
        self._model, self._folder, self._pid = model, folder, os.getpid()
        self._lock, self._done = threading.RLock(), False
        nearest = next((each for each in (folder, *folder.parents) if os.path.lexists(each)), folder)
        if not (os.path.isdir(nearest) and os.access(nearest, os.W_OK)):  # Warn early, not after a night.
            problem = (
                f"No model can be rescued to {folder}: {nearest} is not a folder that may be written to."
            )
            log.warn(f"{problem} Give `rescue` another one.", RuntimeWarning)

    def save(self, reason: str, *, exit_follows: bool = False) -> None:
        """Save only once: a closed console calls this from a thread, and makes `learn()` fail as well.

        If an orderly exit follows, the way to resume is printed again at its end, below the tracebacks.
        """
        with self._lock:
            if self._done or self._pid != os.getpid():
                return
            try:
                outcome = f"To resume: {self._write()}"
                if exit_follows:
                    # The lowest priority comes last: after the workers' reports, and after any advice.
                    multiprocessing.util.Finalize(None, log.tell, (outcome,), exitpriority=-200)
            except Exception as error:  # The error that ended learn() is the one to raise.
                outcome = f"The rescue to {self._folder} failed: {error!r}"
            self._done = True
            with suppress(OSError):  # The console may be gone.
                log.tell(f"learn() was ended by {reason}. {outcome}")

    def _write(self) -> str:
        """Return the code that loads what was written."""
        model, algorithm = self._model, type(self._model).__name__
        self._folder.mkdir(parents=True, exist_ok=True)
        stem = f"{algorithm}_{model.num_timesteps}_steps_{time.strftime('%Y-%m-%d_%H-%M-%S')}_{self._pid}"
        paths = (self._folder / f"{stem}{f'_{n}' if n else ''}.zip" for n in itertools.count())
        path = next(each for each in paths if not each.exists())
        _save(model, path)
        code = f"model = {algorithm}.load({path.as_posix()!r}, env); "
        if (statistics := model.get_vec_normalize_env()) is not None:
            _save(statistics, path := path.with_name(f"{path.stem}_vecnormalize.pkl"))
            code = f"env = VecNormalize.load({path.as_posix()!r}, env); {code}"
        left = max((getattr(model, "_total_timesteps", 0) or self._steps) - model.num_timesteps, 0)
        return f"{code}model.learn({int(left)}, reset_num_timesteps=False)"


def _save(owner: Any, path: Path) -> None:
    with atomic_path(path) as temporary:
        owner.save(str(temporary))
