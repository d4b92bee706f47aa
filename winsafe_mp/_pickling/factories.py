"""Checks on env factories that need no process, shared by `check_factory` and the vector envs."""

from __future__ import annotations

import inspect
from collections.abc import Sequence

from .._advice.table import ENV
from .._base.errors import FactoryError, Fault
from . import objects
from .paths import name_of


def require_factories(named: Sequence[tuple[str, object]]) -> None:
    """Raise `FactoryError` for everything that cannot be called with no arguments."""
    faults = [fault for name, value in named if (fault := _objection(name, value))]
    if faults:
        raise FactoryError("pickle", faults)


def _objection(name: str, value: object) -> Fault | None:
    if objects.is_env(value):
        problem = (
            f"is an env ({type(value).__name__}), where a factory is needed: a function that builds one."
        )
        return Fault(name, problem, ENV)
    if not callable(value):
        example = f"lambda: gym.make({value!r})" if isinstance(value, str) else "lambda: MyEnv()"
        return Fault(
            name, f"is a {type(value).__name__}, which cannot be called.", f"Pass a function: {example}."
        )
    try:
        inspect.signature(value, follow_wrapped=False).bind()
    except TypeError as error:
        fix = (
            f"Bind its arguments: functools.partial({name_of(value)}, ...), or lambda: {name_of(value)}(...)."
        )
        return Fault(name, f"cannot be called without arguments: {error}.", fix)
    except ValueError:
        return None  # Written in C, with no signature. Calling it will tell.
    return None
