"""In the child: take a factory through every stage of a worker's life, announcing each before it begins."""

from __future__ import annotations

import enum
import importlib
import io
import math
import os
import pickle
import sys
import time
import types
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from types import CodeType
from typing import Any, NamedTuple

from .._base import log
from .._base.backend import Backend, get_backend
from .._base.errors import Fault
from .._base.machine import own_memory
from .._base.settings import settings
from .._crash.recorder import format_error
from .._pickling.locate import Findings, locate
from .._pickling.messages import dumps
from .._pickling.parts import ATOMS, is_shared
from .._start.child import allow_children

_HEAVY = (
    *("torch", "tensorflow", "jax", "stable_baselines3", "ray", "transformers", "numba", "scipy", "sklearn"),
    *("skimage", "pandas", "matplotlib", "cv2", "mujoco", "pygame", "wandb", "tensorboard"),
)


class Message(enum.Enum):
    """The first item of what the child sends. The value says what follows."""

    STAGE = "the name of the stage that it begins"
    RESULTS = "the pickle of what the env has returned"
    FAULTS = "what is wrong with the env"
    ERROR = "the classes, the text and the traceback of an exception"
    DONE = "what it has found out"


class _Faulty(Exception):
    def __init__(self, faults: list[Fault]) -> None:
        self.faults = faults


def run_trial(
    link: Any, shared: list[object], pickler: str, prepare: Callable[[], None] | None, quiet: bool
) -> None:
    allow_children()
    if quiet:  # The caller's stdout carries JSON.
        sys.stdout = sys.stderr
        os.dup2(2, 1)
    built: list[object] = []
    try:
        if prepare:
            prepare()
        link.send((Message.STAGE, "unpickle"))
        facts = _live(link, unpack(link.recv_bytes(), pickler, shared), pickler, built)
    except _Faulty as error:
        link.send((Message.FAULTS, error.faults))
    except Exception as error:
        link.send(
            (Message.ERROR, [kind.__name__ for kind in type(error).__mro__], str(error), format_error(error))
        )
    else:
        link.send((Message.DONE, facts))
    for env in built:  # After a fault, the env must still let go of what it holds.
        try:
            _close(env)
        except Exception as error:
            log.warning(f"after the fault, close() failed too: {error!r}")


def _live(link: Any, factory: Callable[[], Any], pickler: str, built: list[object]) -> dict[str, object]:
    link.send((Message.STAGE, "build"))
    env = factory()
    if env is None:
        raise _Faulty([Fault("", "returned None, not an env.", "End the factory with `return env`.")])
    built.append(env)
    facts: dict[str, Any] = {"built_at": time.time(), "api": "other", "notes": [], "needs_install": []}
    facts["result"] = "function" if isinstance(env, (types.FunctionType, partial)) else type(env).__name__
    made = env if isinstance(env, (list, tuple)) else [env]
    facts["makes_factories"] = any(map(_is_factory, made))
    if not isinstance(env, type) and all(callable(getattr(env, name, None)) for name in ("reset", "step")):
        results = _play(link, env, facts)
        link.send((Message.STAGE, "send"))
        link.send((Message.RESULTS, _pickled(results, pickler, facts)))
    facts.update(memory=own_memory(), heavy=[name for name in _HEAVY if name in sys.modules])
    link.send((Message.STAGE, "close"))
    _close(built.pop())
    return facts


def _is_factory(value: object) -> bool:
    if isinstance(value, type):
        return hasattr(value, "reset") and hasattr(value, "step")
    return isinstance(value, (types.FunctionType, types.MethodType, partial))


def _close(env: Any) -> None:
    if not isinstance(env, type) and callable(getattr(env, "close", None)):
        env.close()


def _play(link: Any, env: Any, facts: dict[str, Any]) -> dict[str, object]:
    """Reset and step once. Return what a worker would send back, by name."""
    results = {name: getattr(env, name, None) for name in ("observation_space", "action_space")}
    link.send((Message.STAGE, "reset"))
    first = env.reset()
    modern = isinstance(first, tuple) and len(first) == 2 and isinstance(first[1], dict)
    facts["api"] = "gymnasium" if modern else "gym"
    results.update(
        {"reset_observation": first[0], "reset_info": first[1]} if modern else {"reset_observation": first}
    )
    space = None if hasattr(env, "num_envs") else results["observation_space"]
    if not modern and any(
        f"{kind.__module__}.{kind.__name__}" == "gymnasium.core.Env" for kind in type(env).__mro__
    ):
        problem = f"is a Gymnasium env, but its reset() returned {type(first).__name__}."
        raise _Faulty([Fault("", problem, "End reset() with `return observation, {}`.")])
    _check_fit(results["reset_observation"], space, facts)
    sample = getattr(results["action_space"], "sample", None)
    link.send((Message.STAGE, "step"))
    if not callable(sample):
        try:
            step = env.step(0)
        except (TypeError, ValueError, KeyError, IndexError, AttributeError) as error:
            facts["notes"].append(f"The env has no action_space to sample, and step(0) raised {error!r}.")
            return results
    else:
        step = env.step(sample())
    if not isinstance(step, (tuple, list)) or len(step) not in (4, 5):
        if callable(sample):
            raise TypeError(
                f"step() must return (observation, reward, terminated, truncated, info), not {step!r:.200}"
            )
        facts["api"] = "other"
        return {**results, "step()": step}
    facts["api"] = "gymnasium" if len(step) == 5 else "gym"
    _check_fit(step[0], space, facts)
    flags = ("terminated", "truncated") if len(step) == 5 else ("done",)
    # Listed first, so that an object in both infos is reported under the familiar name.
    return {**dict(zip(("observation", "reward", *flags, "info"), step, strict=True)), **results}


def _check_fit(observation: object, space: object, facts: dict[str, Any]) -> None:
    found = list(misfits("observation", observation, space))
    if rejected := [each.fault for each in found if each.rejected]:
        raise _Faulty(rejected)
    for path, problem, fix, _ in (each.fault for each in found):
        if not any(note.startswith(f"{path} ") for note in facts["notes"]):  # Once for reset() and step().
            facts["notes"].append(f"{path} {problem}\nFix: {fix}")


def _pickled(results: dict[str, object], pickler: str, facts: dict[str, Any]) -> bytes:
    """Pickle as a stock worker would: plain pickle, even where cloudpickle carried the factory."""
    findings, used = examine(results.items(), "dill" if pickler == "dill" else "pickle", at_start=False)
    if findings.faults:
        raise _Faulty(findings.faults)
    if used == "winsafe_mp":
        facts["needs_install"].append("its results hold a lambda or a class that plain pickle cannot send")
    return pack(results, used)


# Compare an observation with its space, as the vector envs will.

_AGREE = "Change the observation or `observation_space`, so that the two agree."


class Misfit(NamedTuple):
    fault: Fault
    rejected: bool  # The vector envs cannot store it in the array that they make from the space.


def misfits(path: str, value: Any, space: Any) -> Iterator[Misfit]:
    """The spaces are known by their attributes, so that those of the old gym work too."""
    kinds = {kind.__name__ for kind in type(space).__mro__}
    if kinds & {"Dict", "Tuple"}:
        parts = dict(space.spaces.items() if "Dict" in kinds else enumerate(space.spaces))
        for key, part in parts.items():
            try:
                inner = value[key]
            except (LookupError, TypeError):
                problem = f"is a {type(value).__name__} with no [{key!r}], which its space has."
                yield Misfit(Fault(path, problem, _AGREE), True)
                return
            yield from misfits(f"{path}[{key!r}]", inner, part)
        if len(value) > len(parts):
            problem = f"has {len(value)} parts, but its space has {len(parts)}."
            yield Misfit(Fault(path, problem, _AGREE), not isinstance(value, Mapping))
    elif kinds & {"Box", "Discrete", "MultiBinary", "MultiDiscrete"}:
        if found := _array_misfit(value, space):
            yield Misfit(Fault(path, *found[:2]), found[2])
    elif "Space" in kinds and not _contains(space, value):
        yield Misfit(Fault(path, f"is not in its space, {space}.", _AGREE), False)


def _array_misfit(value: Any, space: Any) -> tuple[str, str, bool] | None:
    import numpy as np

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # About the cast, which is reported below.
            array = np.asarray(value, dtype=space.dtype)
    except (TypeError, ValueError, OverflowError) as error:
        return f"is a {type(value).__name__}, which cannot become {space.dtype} ({error}).", _AGREE, True
    if array.shape != tuple(space.shape):
        problem = f"has the shape {array.shape}, but its space has {tuple(space.shape)}."
        return problem, _AGREE, array.size not in (1, math.prod(space.shape))
    if _contains(space, value):
        return None
    if _contains(space, array):
        kind = getattr(value, "dtype", type(value).__name__)
        fix = f"Convert it: np.asarray(observation, dtype=np.{space.dtype})."
        return f"is {kind}, but its space has {space.dtype}.", fix, False
    problem = f"has values from {array.min()} to {array.max()}, which are outside its space, {space}."
    return problem, "Widen the space, or clip the observation.", False


def _contains(space: Any, value: Any) -> bool:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Gymnasium's own word on the same misfit.
        try:
            return bool(space.contains(value))
        except NotImplementedError:  # A custom space that cannot tell.
            return True


# Pickle a value with the pickler under test.

PICKLERS = ("cloudpickle", "pickle", "dill")


def examine(named: Iterable[tuple[str, object]], pickler: str, *, at_start: bool) -> tuple[Findings, str]:
    """Return what is wrong with the `named` values, and the pickler that will carry them.

    Where plain pickle refuses a lambda or a local class, `install()` sends a copy, as cloudpickle does.
    """
    named = list(named)
    carried = _backend(pickler).reducers() if pickler == "pickle" or not at_start else ()
    findings = locate(named, pickler, at_start=at_start, carried=carried)
    if findings.faults and pickler == "pickle":
        copied = locate(named, "winsafe_mp", at_start=at_start, carried=carried)
        if settings.installed:
            return copied, "winsafe_mp"
        if not copied.faults:
            fix = (
                "Call winsafe_mp.install() first, which sends it. Or define it at the top level of a module."
            )
            findings.faults = [fault._replace(fix=fix) for fault in findings.faults]
    return findings, pickler


def pack(value: object, pickler: str, shared: list[object] | None = None) -> bytes:
    """With `shared` this is a factory, and without it a reply.

    A factory's queues and locks can be pickled only while a process starts. They go into `shared`, which
    must reach the worker as an argument, for `unpack`.
    """
    copies_functions = pickler in ("cloudpickle", "winsafe_mp")
    if copies_functions and shared is None:
        return dumps(value)
    base: Any = _backend(pickler).reduction.ForkingPickler
    if copies_functions:
        from cloudpickle import CloudPickler

        from .._pickling.recipes import RECIPES

        # Its own recipe for code drops the file name, and the worker's traceback would show no source.
        table = {**CloudPickler.dispatch_table, CodeType: RECIPES[CodeType]}
        base = type("Pickler", (CloudPickler,), {"dispatch_table": table})

    class Careful(base):  # type: ignore[misc]
        def persistent_id(self, each: Any) -> int | None:
            # This sees every object, even one that `locate` could not reach.
            name = getattr(each, "name", None) if issubclass(type(each), io.IOBase) else None
            if name not in (None, "<stdout>", "<stderr>") and (each.closed or each.writable()):
                raise pickle.PicklingError(f"{name} is an open file, which loading could wipe")
            if shared is None or type(each) in ATOMS or not is_shared(each):
                return None
            if not any(each is other for other in shared):
                shared.append(each)
            return next(index for index, other in enumerate(shared) if other is each)

    file = io.BytesIO()
    Careful(file).dump(value)
    return file.getvalue()


def unpack(data: bytes, pickler: str, shared: list[object]) -> Any:
    base: Any = importlib.import_module("dill" if pickler == "dill" else "pickle").Unpickler
    find_shared = {"persistent_load": staticmethod(shared.__getitem__)}
    return type("Unpickler", (base,), find_shared)(io.BytesIO(data)).load()


def _backend(pickler: str) -> Backend:
    return get_backend("multiprocess" if pickler == "dill" else "multiprocessing")
