"""Save a Stable-Baselines3 model whose `learn()` ends badly."""

from __future__ import annotations

import functools
import itertools
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import FunctionType
from typing import Any

from .. import _log
from .._files.atomic import atomic_path
from .._long_runs.signals import before_being_ended
from .._settings import settings
from ._rows import OtherShape

__all__ = ["watch_learn"]

_learning: set[int] = set()  # The ids of the models that are inside `learn()`.


def watch_learn(base: Any) -> None:
    """Wrap `learn` in every algorithm, present or future: some never call the one of their base class."""
    if not all(hasattr(base, name) for name in ("learn", "save", "get_vec_normalize_env")):
        raise OtherShape("it lacks learn, save or get_vec_normalize_env")

    def init_subclass(algorithm: Any, /, **options: Any) -> None:
        super(base, algorithm).__init_subclass__(**options)
        _wrap(algorithm)

    base.__init_subclass__ = classmethod(init_subclass)
    _wrap(base)


def _wrap(algorithm: Any) -> None:
    if isinstance(stock := vars(algorithm).get("learn"), FunctionType):

        @functools.wraps(stock)
        def learn(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            return _learn(self, functools.partial(stock, self, *args, **kwargs))

        algorithm.learn = learn
    for subclass in algorithm.__subclasses__():
        _wrap(subclass)


def _learn(model: Any, learn: Callable[[], Any]) -> Any:
    if settings.rescue is None or id(model) in _learning:
        return learn()
    rescue = _Rescue(model, Path(settings.rescue))
    cancel = before_being_ended(rescue.save)
    _learning.add(id(model))
    try:
        return learn()
    except BaseException as error:
        rescue.save("Ctrl-C" if isinstance(error, KeyboardInterrupt) else type(error).__name__)
        raise
    finally:
        _learning.discard(id(model))
        cancel()


class _Rescue:
    def __init__(self, model: Any, folder: Path) -> None:
        self._model, self._folder, self._pid = model, folder, os.getpid()
        self._lock, self._done = threading.RLock(), False
        nearest = next((each for each in (folder, *folder.parents) if os.path.lexists(each)), folder)
        if not (os.path.isdir(nearest) and os.access(nearest, os.W_OK)):  # Better now than after a night.
            problem = (
                f"No model can be rescued to {folder}: {nearest} is not a folder that may be written to."
            )
            _log.warn(f"{problem} Give `rescue` another one.", RuntimeWarning)

    def save(self, reason: str) -> None:
        """Save once, though a closed console calls this from its own thread and ends the workers too."""
        with self._lock:
            if self._done or self._pid != os.getpid():
                return
            try:
                outcome = f"To resume: {self._write()}"
            except Exception as error:  # The error that ended learn() is the one to raise.
                outcome = f"The rescue to {self._folder} failed: {error!r}"
            self._done = True
            _log.warning(message := f"learn() was ended by {reason}. {outcome}")
            with suppress(OSError):  # The console may be gone.
                _log.to_stderr(f"winsafe_mp: {message}")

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
        return f"{code}model.learn(steps, reset_num_timesteps=False)"


def _save(owner: Any, path: Path) -> None:
    with atomic_path(path) as temporary:
        owner.save(str(temporary))
