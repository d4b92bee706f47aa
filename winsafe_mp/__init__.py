"""Keep multiprocess training runs alive on Windows, and show the real error when one fails.

One line is enough::

    import winsafe_mp; winsafe_mp.install()
"""

__version__ = "0.2.0"

__all__ = [
    "FactoryError",
    "FileBusyError",
    "FileBusyWarning",
    "Pipe",
    "Process",
    "Queue",
    "WorkerDied",
    "WorkerTimeout",
    "append",
    "atomic",
    "atomic_path",
    "atomic_write",
    "check_factory",
    "claim_dir",
    "get_context",
    "install",
    "locked",
    "on_rescue",
    "remove",
    "replace",
    "retry_io",
    "rmtree",
    "safe_name",
    "shutdown",
    "worker_path",
]

TYPE_CHECKING = False  # Importing it from `typing` would double the cost of this import.
if TYPE_CHECKING:
    from ._base.errors import FactoryError, FileBusyError, FileBusyWarning, WorkerDied, WorkerTimeout
    from ._check.probe import check_factory
    from ._files.atomic import atomic_path, atomic_write
    from ._files.atomic_call import atomic
    from ._files.claims import claim_dir
    from ._files.locks import append, locked
    from ._files.names import safe_name, worker_path
    from ._files.operations import remove, replace, retry_io, rmtree
    from ._install import install
    from ._long_runs.rescue import on_rescue
    from ._processes.context import Pipe, Process, Queue, get_context
    from ._processes.teardown import shutdown
else:
    # Every worker imports this file, so a name loads its module only when it is first used.
    _HOMES = {
        "_check.probe": ("check_factory",),
        "_base.errors": ("FactoryError", "FileBusyError", "FileBusyWarning", "WorkerDied", "WorkerTimeout"),
        "_files.atomic": ("atomic_path", "atomic_write"),
        "_files.atomic_call": ("atomic",),
        "_files.claims": ("claim_dir",),
        "_files.locks": ("append", "locked"),
        "_files.names": ("safe_name", "worker_path"),
        "_files.operations": ("remove", "replace", "retry_io", "rmtree"),
        "_install": ("install",),
        "_long_runs.rescue": ("on_rescue",),
        "_processes.context": ("Pipe", "Process", "Queue", "get_context"),
        "_processes.teardown": ("shutdown",),
    }

    # In a zip file, this may be relative to a working folder that the program then leaves.
    __path__ = list(map(__import__("os").path.abspath, __path__))

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name in ("gymnasium", "sb3", "testing"):
            return import_module(f"{__name__}.{name}")
        for home, names in _HOMES.items():
            if name in names:
                value = globals()[name] = getattr(import_module(f"{__name__}.{home}"), name)
                return value
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
