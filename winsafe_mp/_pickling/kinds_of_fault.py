"""Say what kind of thing an unpicklable object is, and how to do without sending it."""

from __future__ import annotations

import io
import re
import types

from .objects import is_shared

GENERAL = "Create it in the worker (inside the factory or the target function), and send only plain values."
ENV = 'Build the env inside the factory, so that each worker makes its own: lambda: gym.make("CartPole-v1").'

_EMULATOR = "Start the emulator or simulator inside the factory, and send only its settings, such as a path."
# Matched against "module.Name" of the type and of each of its bases.
_BY_TYPE = (
    (
        r"_thread\.(lock|RLock|LockType)|threading\.(Condition|Event|Semaphore|Barrier|Lock)",
        "a thread lock",
        "Create the lock in the worker. To lock across processes, use multiprocessing.Lock(); "
        "for a file, winsafe_mp.locked(path).",
    ),
    (
        r"_?socket\.socket|ssl\.",
        "a socket",
        "Send the address, and connect in the worker: each needs a connection of its own.",
    ),
    (
        r"builtins\.(generator|coroutine|async_generator)",
        "a generator",
        "Send a list of its values, or create the generator in the worker, from its arguments.",
    ),
    (
        r"_?ctypes\.",
        "a ctypes pointer or library",
        "Load the library in the worker, from its path: an address means nothing in another process.",
    ),
    (
        r"_?weakref(set)?\.",
        "a weak reference",
        "Send the object itself, and make the weak reference in the worker.",
    ),
    (
        r"(pyboy|ale_py|retro|stable_retro|mujoco|pybullet|vizdoom|nes_py|pygame|Box2D)\b",
        "an emulator handle",
        _EMULATOR,
    ),
    (r"sqlite3\.", "a database connection", "Send the database's path, and connect in the worker."),
    (r"mmap\.", "a memory map", "Send the file's path, and map it in the worker."),
    (
        r"builtins\.module",
        "a module",
        "Import it inside the function that uses it, or send its name.",
    ),
    (
        r"multiprocess(ing)?\.(pool|managers|process)\.|concurrent\.futures\.",
        "a pool, manager or process",
        "Keep it in the parent. To talk to the parent, give the worker a multiprocessing.Queue.",
    ),
)


def is_env(value: object) -> bool:
    kind = type(value)
    return callable(getattr(kind, "step", None)) and callable(getattr(kind, "reset", None))


def advise(value: object) -> tuple[str, str]:
    """Return what `value` is, and the fix."""
    kind = type(value)
    name = f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")
    if is_shared(value):
        return f"a multiprocessing object ({name})", (
            "Give it to the process when that starts (in args=, or captured by the factory), "
            "or use one from a multiprocessing.Manager()."
        )
    if issubclass(kind, io.IOBase):
        return f"an open file ({getattr(value, 'name', name)})", (
            "Send the path, and open the file in the worker. "
            "If workers share one file, use winsafe_mp.append(path, line)."
        )
    if kind is types.FunctionType or issubclass(kind, type):
        return "a lambda, or a function or class that cannot be imported by its name", (
            "Define it with `def` or `class` at the top level of a module; functools.partial can bind "
            "its arguments. Under winsafe_mp.install(), lambdas and closures travel as they are."
        )
    bases = [f"{base.__module__}.{base.__name__}" for base in kind.__mro__]
    for pattern, what, fix in _BY_TYPE:
        if any(re.match(pattern, base) for base in bases):
            return f"{what} ({name})", fix
    if is_env(value):
        return f"a prebuilt env ({name})", ENV
    if re.search(r"emulator|simulator|capsule", name, re.IGNORECASE):
        return f"an emulator or other native handle ({name})", _EMULATOR
    return f"a {name}", GENERAL
