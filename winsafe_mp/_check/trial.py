"""In the child: take a factory through every stage of a worker's life, announcing each before it begins."""

from __future__ import annotations

import enum
import os
import sys
import time
import types
from collections.abc import Callable
from functools import partial
from typing import Any

from .._base import log
from .._base.capacity import own_memory
from .._base.errors import Fault
from .._crash.recorder import format_error
from .._start.child import allow_children
from .fit import misfits
from .packing import examine, pack, unpack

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
