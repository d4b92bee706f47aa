"""In the child: take a factory through every stage of a worker's life, announcing each before it begins."""

from __future__ import annotations

import importlib
import os
import pickle
import sys
import time
import types
from collections.abc import Callable
from typing import Any

from .. import _log
from .._errors import Fault
from .._pickling import publish
from .._processes import allow_children, format_error
from .memory import own_memory
from .packing import pack

__all__ = ["run_trial"]

_HEAVY = (
    *("torch", "tensorflow", "jax", "stable_baselines3", "ray", "transformers", "numba", "scipy", "sklearn"),
    *("skimage", "pandas", "matplotlib", "cv2", "mujoco", "pygame", "wandb", "tensorboard"),
)


class _Unsendable(Exception):
    def __init__(self, faults: list[Fault]) -> None:
        self.faults = faults


def run_trial(link: Any, shared: list[object], pickler: str, script: str | None, quiet: bool) -> None:
    allow_children()
    publish.shared[:] = shared
    if quiet:  # The caller's stdout carries JSON.
        sys.stdout = sys.stderr
        os.dup2(2, 1)
    built: list[object] = []
    try:
        if script:
            importlib.import_module(script)
        link.send(("stage", "unpickle"))
        facts = _live(link, pickler, built)
    except _Unsendable as error:
        link.send(("faults", error.faults))
    except Exception as error:
        link.send(("error", [kind.__name__ for kind in type(error).__mro__], str(error), format_error(error)))
    else:
        link.send(("done", facts))
    for env in built:  # After a fault, the env must still let go of what it holds.
        try:
            _close(env)
        except Exception as error:
            _log.warning(f"after the fault, close() failed too: {error!r}")


def _live(link: Any, pickler: str, built: list[object]) -> dict[str, object]:
    loads: Callable[[bytes], Any] = (
        importlib.import_module("dill").loads if pickler == "dill" else pickle.loads
    )
    factory = loads(link.recv_bytes())
    link.send(("stage", "build"))
    env = factory()
    built.append(env)
    facts: dict[str, object] = {"built_at": time.time(), "result": type(env).__name__, "api": "other"}
    facts["is_function"] = isinstance(env, types.FunctionType) or type(env).__name__ == "partial"
    if not isinstance(env, type) and all(callable(getattr(env, name, None)) for name in ("reset", "step")):
        results = _play(link, env, facts)
        link.send(("stage", "send"))
        link.send(("results", _pickled(results, pickler)))
    facts.update(memory=own_memory(), heavy=[name for name in _HEAVY if name in sys.modules])
    link.send(("stage", "close"))
    _close(built.pop())
    return facts


def _close(env: Any) -> None:
    if not isinstance(env, type) and callable(getattr(env, "close", None)):
        env.close()


def _play(link: Any, env: Any, facts: dict[str, object]) -> dict[str, object]:
    """Reset and step once. Return what a worker would send back, by name."""
    results = {name: getattr(env, name, None) for name in ("observation_space", "action_space")}
    link.send(("stage", "reset"))
    first = env.reset()
    modern = isinstance(first, tuple) and len(first) == 2 and isinstance(first[1], dict)
    facts["api"] = "gymnasium" if modern else "gym"
    results.update(
        {"reset_observation": first[0], "reset_info": first[1]} if modern else {"reset_observation": first}
    )
    sample = getattr(results["action_space"], "sample", None)
    link.send(("stage", "step"))
    if not callable(sample):
        try:
            step = env.step(0)
        except (TypeError, ValueError, KeyError, IndexError, AttributeError) as error:
            facts["note"] = f"The env has no action_space to sample, and step(0) raised {error!r}."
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
    flags = ("terminated", "truncated") if len(step) == 5 else ("done",)
    # Listed first, so that an object in both infos is reported under the familiar name.
    return {**dict(zip(("observation", "reward", *flags, "info"), step, strict=True)), **results}


def _pickled(results: dict[str, object], pickler: str) -> bytes:
    """Pickle as a stock worker would: plain pickle, even where cloudpickle carried the factory."""
    from .._pickling.locate import locate
    from .._processes import get_backend

    backend = get_backend("multiprocess" if pickler == "dill" else "multiprocessing")
    findings = locate(results.items(), backend.pickler, at_start=False, carried=backend.reducers())
    if findings.faults:
        raise _Unsendable(findings.faults)
    return pack(results, backend.pickler)
