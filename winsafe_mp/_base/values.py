"""Checks of the values that users give. Each returns the value to keep, or raises and names the argument."""

from __future__ import annotations

import numbers
import os
from collections.abc import Callable, Iterable
from typing import Any


def seconds(value: object, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number of seconds, not {value!r}.")
    if not float(value) >= 0:
        raise ValueError(f"{name} must be zero or more seconds, not {value!r}.")
    return float(value)


def seconds_or_off(value: object, name: str) -> float:
    return 0.0 if value is None else seconds(value, name)


def time_limit(value: object, name: str) -> float:
    if not (limit := seconds(value, name)):
        raise ValueError(f"{name} must be more than zero seconds, not {value!r}.")
    return limit


def count(value: object, name: str, least: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    if int(value) < least:
        raise ValueError(f"{name} must be {least} or more, not {value!r}.")
    return int(value)


def positive(value: object, name: str) -> int:
    return count(value, name, least=1)


def positive_or_auto(value: object, name: str) -> int | str:
    if isinstance(value, str) and value != "auto":
        raise TypeError(f"{name} must be a whole number or 'auto', not {value!r}.")
    return value if isinstance(value, str) else positive(value, name)


def switch(value: object, name: str) -> bool:
    if value not in (True, False):
        raise TypeError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def file(value: object, name: str, what: str = 'a file, such as "run.log"') -> str:
    """Return an absolute path, which stays right if the script changes its working folder."""
    if not isinstance(value, (str, os.PathLike)) or not os.fspath(value):
        raise TypeError(f"{name} must be the path of {what}, not {value!r}.")
    return os.path.abspath(os.fsdecode(value))


def folder(value: object, name: str) -> str:
    """Accept a folder, or a path where one can be made later."""
    path = file(value, name, 'a folder, such as "rescued"')
    if os.path.lexists(path) and not os.path.isdir(path):
        raise ValueError(f"{name} must be a folder. {path} is a file, and so is not a folder.")
    return path


def patterns(value: object, name: str) -> tuple[str, ...]:
    return _texts(value, f'{name} takes name patterns, such as "curframe_*"', bool)


def packages(value: object, name: str) -> tuple[str, ...]:
    expected = f'{name} takes the names that you import, such as "rlpyt"'
    return _texts(value, expected, lambda text: all(part.isidentifier() for part in text.split(".")))


def _texts(given: object, expected: str, is_valid: Callable[[str], bool]) -> tuple[str, ...]:
    texts: list[Any] = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    for text in texts:
        if not isinstance(text, str) or not is_valid(text):
            raise TypeError(f"{expected}, not {text!r}.")
    return tuple(texts)
