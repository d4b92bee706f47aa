"""A worker that starts the stock way has no notebook to import. Give it what the notebook's imports did."""

from __future__ import annotations

import importlib
import pickle
import sys
from typing import Any

from .._base import log
from .._base.own_code import is_own_module
from .._pickling.substitutes import Call


def set_up(pickler: Any) -> list[Call]:
    """Return calls that import the installed packages, and add the env ids that own code has registered.

    Own modules are left out: nothing here would keep their effects from happening again.
    """
    from .allow_list import notebook_imports
    from .env_ids import env_ids

    calls = [Call(_import, [each for each in notebook_imports() if not is_own_module(each)])]
    if "gymnasium" in sys.modules or "gym" in sys.modules:
        try:
            calls += env_ids(lambda value: bytes(pickler.dumps(value)))
        except (pickle.PicklingError, TypeError, RuntimeError) as error:
            log.info(f"a notebook's workers do not get its env ids: {error}")
    return calls


def _import(modules: list[str]) -> None:
    for name in modules:
        try:
            importlib.import_module(name)
        except Exception as error:  # The stock start would not have tried.
            log.info(f"a worker cannot import the notebook's {name}: {error!r}")
