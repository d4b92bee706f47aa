"""joblib's workers are started by loky, which has a launcher of its own and does not import the script."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._processes import FIND_PACKAGE, HOME
from .._settings import settings

__all__ = ["preparation_data"]

_INSTALL = f"""{FIND_PACKAGE}
from winsafe_mp import _install, _settings
vars(_settings.settings).update(options)
_install.activate()
"""


class _InstallWhenUnpickled:
    def __reduce__(self) -> tuple[Any, ...]:
        return exec, (_INSTALL, {"home": HOME, "options": {**vars(settings), "env_index": None}})


def preparation_data(stock: Callable[..., dict[str, Any]]) -> Callable[..., dict[str, Any]]:
    """This is the first thing that a worker unpickles. loky ignores a key that it does not know."""

    def get_preparation_data(*args: Any, **kwargs: Any) -> dict[str, Any]:
        return {**stock(*args, **kwargs), "winsafe_mp": _InstallWhenUnpickled()}

    return get_preparation_data
