"""What the rescue saves of Stable-Baselines3: the model, its statistics and its replay buffer."""

from __future__ import annotations

import functools
import itertools
import numbers
import os
import time
import weakref
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any

from .._base import forks
from .._files.atomic import atomic_path
from . import rolling
from .rescue import reason_of, rescuer, savers
from .saving import Saving
from .signals import before_being_ended

_LARGEST_ROLLING_BUFFER = 250e6  # Bytes. A slow disk writes that in 1% of ten minutes.

_learning: dict[int, Any] = {}  # By the id of each model that is inside `learn()`: the steps asked for.
_models: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()  # The last to learn is last.
forks.at_fork(forks.ForkStage.TABLES, in_child=_models.clear)


def watch_learn(base: Any) -> None:
    """Wrap `learn` in every algorithm, present or future: some never call the one of their base class."""

    def init_subclass(algorithm: Any, /, **options: Any) -> None:
        super(base, algorithm).__init_subclass__(**options)
        _wrap(algorithm)

    base.__init_subclass__ = classmethod(init_subclass)
    _wrap(base)
    savers["SB3"] = _save_models


def _wrap(algorithm: Any) -> None:
    for name, ours in (("learn", _learn), ("collect_rollouts", _collect)):
        if isinstance(stock := vars(algorithm).get(name), FunctionType):
            setattr(algorithm, name, _method(stock, ours))
    for subclass in algorithm.__subclasses__():
        _wrap(subclass)


def _method(stock: Callable[..., Any], ours: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(stock)
    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return ours(stock, self, *args, **kwargs)

    return method


def _collect(stock: Callable[..., Any], model: Any, /, *args: Any, **kwargs: Any) -> Any:
    if id(model) in _learning:
        rescuer.between_updates()
    return stock(model, *args, **kwargs)


def _learn(stock: Callable[..., Any], model: Any, /, *args: Any, **kwargs: Any) -> Any:
    if id(model) in _learning or not rescuer.begin():
        return stock(model, *args, **kwargs)
    steps = kwargs.get("total_timesteps", args[0] if args else 0)
    _learning[id(model)] = steps if isinstance(steps, numbers.Real) else 0
    _models[id(model)] = _models.pop(id(model), model)
    pid, collects = os.getpid(), hasattr(model, "collect_rollouts")
    rescuer.learning_begins()
    rescuer.rollouts += collects
    cancel = before_being_ended(lambda reason: rescuer.being_ended(reason))
    try:
        return stock(model, *args, **kwargs)
    except BaseException as error:
        if pid == os.getpid():
            rescuer.rescue("learn()", reason_of(error), error, model=model)
        raise
    finally:
        rescuer.rollouts -= collects
        del _learning[id(model)]
        cancel()


def _save_models(saving: Saving) -> None:
    models = [model for ref in _models.valuerefs() if (model := ref()) is not None]
    chosen = [each for each in models if id(each) in _learning] or models[-1:]
    others = [each for each in models if id(each) not in map(id, chosen)]
    if saving.failed_model is not None:  # The program may catch that error, as a search does in many trials.
        chosen, others = [saving.failed_model], []
    for number, model in enumerate(others):
        saving.later.append(functools.partial(_save_other, saving, model, number + 1))
    for model in chosen:
        before = len(saving.last)
        with saving.part(f"the {type(model).__name__} model"):
            _save_model(saving, model)
        if len(saving.last) == before:  # Its weights are then saved as those of any other trainer.
            models = [each for each in models if each is not model]
    for model in models:
        for owner in (model, *getattr(getattr(model, "policy", None), "modules", tuple)()):
            saving.handled.update(map(id, vars(owner).values()))


def _save_other(saving: Saving, model: Any, number: int) -> None:
    """Save a model that has learned earlier, such as the other side in self-play."""
    with saving.part(f"another {type(model).__name__} model"):
        saving.folder.mkdir(parents=True, exist_ok=True)
        name = f"other_{number}_{type(model).__name__}_{model.num_timesteps}_steps.zip"
        with atomic_path(saving.folder / name) as temporary:
            model.save(str(temporary))
        if number == 1:
            saving.remarks.append(f"The models that have learned earlier are in {saving.final}.")


def _save_model(saving: Saving, model: Any) -> None:
    algorithm, folder = type(model).__name__, saving.folder if saving.is_rolling else saving.folder.parent
    folder.mkdir(parents=True, exist_ok=True)
    stem = f"{algorithm}_{model.num_timesteps}_steps_{time.strftime('%Y-%m-%d_%H-%M-%S')}_{os.getpid()}"
    stems = (f"{stem}{f'_{n}' if n else ''}" for n in itertools.count())
    stem = next(each for each in stems if not (folder / f"{each}.zip").exists())
    name = f"model_{len(saving.last) + 1}" if saving.last else "model"

    def write(save: Callable[[str], object], ending: str) -> str:
        path: Path = folder / f"{stem}{ending}"
        with atomic_path(path) as temporary:
            save(str(temporary))
        return saving.quoted(path)

    def write_buffer() -> None:
        with saving.part("the replay buffer"):
            path = write(model.save_replay_buffer, "_replay_buffer.pkl")
            saving.code.append(f"{name}.load_replay_buffer({path})")

    saving.code.append(f"{name} = {algorithm}.load({write(model.save, '.zip')}, env)")
    total = getattr(model, "_total_timesteps", 0) or _learning.get(id(model), 0)
    saving.last.append(f"{name}.learn({int(max(total - model.num_timesteps, 0))}, reset_num_timesteps=False)")
    if (statistics := model.get_vec_normalize_env()) is not None:
        saving.code.insert(-1, f"env = VecNormalize.load({write(statistics.save, '_vecnormalize.pkl')}, env)")
        if statistics is not model.get_env():
            saving.remarks.append("Put the statement with VecNormalize where you wrap the env in that class.")
    if (buffer := getattr(model, "replay_buffer", None)) is not None and buffer.size():
        if saving.is_rolling and _bytes(vars(buffer)) > _LARGEST_ROLLING_BUFFER:
            problem = "the rolling copy leaves out the replay buffer, which is too large to write that often."
            rolling.tell("buffer", f"{problem} A rescue saves it. After a kill, let it fill again.")
        else:
            saving.later.append(write_buffer)


def _bytes(value: Any) -> int:
    return sum(map(_bytes, value.values())) if isinstance(value, dict) else getattr(value, "nbytes", 0)
