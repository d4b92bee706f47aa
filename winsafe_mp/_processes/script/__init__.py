"""How `__main__` reaches a worker.

A process has one `__main__`. The script's definitions reach it once, at its start, and from then on
messages name them, as with the stock classes.

- `guard` and `source` tell whether a worker can import the script, and `effects` what that would do.
- `plan` decides whether it does, and which globals are sent.
- `snapshot` pickles those in the parent, and `restore` binds them in the worker.
- `inherited`, `modules`, `env_ids` and `loggers` carry what plain pickling would lose.

A name is loaded when it is first used: a plain guarded start needs only `guard`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = [
    "NO_FILE",
    "Snapshot",
    "Unit",
    "fill_main",
    "for_envs",
    "like_fork_advice",
    "load",
    "why_not_importable",
]

if TYPE_CHECKING:
    from .advice import like_fork_advice
    from .guard import NO_FILE, why_not_importable
    from .plan import for_envs
    from .restore import Unit, fill_main, load
    from .snapshot import Snapshot
else:
    _HOMES = {
        "like_fork_advice": "advice",
        **dict.fromkeys(("NO_FILE", "why_not_importable"), "guard"),
        "for_envs": "plan",
        **dict.fromkeys(("Unit", "fill_main", "load"), "restore"),
        "Snapshot": "snapshot",
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
