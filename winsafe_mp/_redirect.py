"""Change what a function does and keep the object, so that every earlier reference to it is covered."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any

__all__ = ["can_redirect", "redirect"]


def can_redirect(function: object) -> bool:
    """Not so for a wrapper that another library has put in its place: a closure's code cannot be swapped."""
    return isinstance(function, FunctionType) and not function.__closure__


def redirect(function: Any, change: Callable[[Any], Any]) -> None:
    """Make `function` call `change(copy of function)`."""
    stock = FunctionType(function.__code__, function.__globals__, None, function.__defaults__)
    stock.__kwdefaults__ = function.__kwdefaults__
    for name in functools.WRAPPER_ASSIGNMENTS:
        setattr(stock, name, getattr(function, name))
    stock.__dict__ = dict(vars(function))

    def forward(*args: Any, _winsafe_mp: Any, **kwargs: Any) -> Any:
        return _winsafe_mp(*args, **kwargs)

    function.__kwdefaults__ = {"_winsafe_mp": change(stock)}
    function.__code__, function.__defaults__ = forward.__code__, None
    vars(function)["__wrapped__"] = stock
