"""Objects that are pickled in the place of others."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from typing import Any, NoReturn


class Call:
    """Unpickles as the result of `function(*args)`."""

    def __init__(self, function: Callable[..., object], *args: object) -> None:
        self._call = function, args

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


_BINARY = "add sub mul matmul truediv floordiv mod divmod pow lshift rshift and or xor"
_OTHERS = """
    setattr delattr call bool len iter next reversed contains getitem setitem delitem enter exit aenter
    aexit await aiter anext eq ne lt le gt ge neg pos abs invert int float complex index round str
    repr format bytes fspath instancecheck subclasscheck
"""


class StandIn:
    """Any use raises an error that says why the real object is not here."""

    __slots__ = ("reason",)

    def __init__(self, reason: str | Callable[[StandIn], str]) -> None:
        object.__setattr__(self, "reason", reason)

    def __getattribute__(self, name: str) -> Any:
        # Special attributes do not raise: `isinstance` and `inspect` read them without using the object.
        if name.startswith("__") and not name.startswith("__array"):
            return object.__getattribute__(self, name)
        _refuse(self)

    def __reduce__(self) -> NoReturn:
        _refuse(self)


def reason_of(stand_in: StandIn) -> str:
    reason = object.__getattribute__(stand_in, "reason")
    return str(reason(stand_in) if callable(reason) else reason)


def _refuse(stand_in: StandIn, *args: object, **kwargs: object) -> NoReturn:
    raise pickle.PicklingError(reason_of(stand_in))


for _name in (*_OTHERS.split(), *_BINARY.split(), *(f"r{each}" for each in _BINARY.split())):
    setattr(StandIn, f"__{_name}__", _refuse)
