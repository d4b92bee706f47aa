"""joblib's workers are started by loky, which has a launcher of its own and does not import the script."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._base.settings import settings
from .._start.new_interpreter import call_in_new_interpreter


def _install(options: dict[str, object]) -> None:
    vars(settings).update(options)
    settings.protect()


def preparation_data(stock: Callable[..., dict[str, Any]]) -> Callable[..., dict[str, Any]]:
    """Wrap loky's `get_preparation_data`, so that its workers install this package.

    That data is the first thing that a worker unpickles, and loky ignores a key that it does not know.
    """

    def get_preparation_data(*args: Any, **kwargs: Any) -> dict[str, Any]:
        return {
            **stock(*args, **kwargs),
            "winsafe_mp": call_in_new_interpreter(_install, settings.for_worker()),
        }

    return get_preparation_data
