"""A worker that is sent a notebook's code by cloudpickle has no script to import. Give it the imports."""

from __future__ import annotations

import pickle

from .._base import log
from .._base.backend import Backend
from .._base.own_code import is_own_module
from .._pickling.substitutes import Call
from .allow_list import notebook_imports
from .env_ids import env_ids
from .packages import try_to_import


def set_up(backend: Backend) -> bytes:
    """Return a pickle that imports the installed packages, and adds the env ids.

    Own modules are left out: nothing here would keep their effects from happening again.
    """
    calls = [Call(try_to_import, [each for each in notebook_imports() if not is_own_module(each)])]
    popen = backend.context.get_spawning_popen()
    backend.context.set_spawning_popen(None)  # An id's arguments must not hand the worker a lock or a pipe.
    try:
        calls += env_ids(lambda value: bytes(backend.reduction.ForkingPickler.dumps(value)))
    except Exception as error:  # The stock start would not have tried.
        log.info(f"a notebook's workers do not get its env ids: {error!r}")
    finally:
        backend.context.set_spawning_popen(popen)
    return pickle.dumps(calls)
