"""What this process knows about itself. Unlike `settings`, none of it is sent to a worker."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from . import forks

if TYPE_CHECKING:
    from .._crash.recorder import Recorder


class _ThisProcess:
    def __init__(self) -> None:
        self.is_exiting = False  # The exit of multiprocessing has begun.
        self.interrupted_at: float | None = None  # When it was last seen to have had Ctrl-C.
        self.failed_workers = 0  # Theirs count too.
        self.told: set[object] = set()  # What the user is told only once.
        # By the script's text: why a worker cannot import it, or None. A reason, once found, is kept.
        self.unguarded: dict[str, str | None] = {}
        # The handlers and the alarm of `like_linux`, which `signal` does not know.
        self.unix_handlers: dict[Any, Any] = {}
        self.has_unix_alarm: Callable[[], object] = bool
        self.around_acquire: Callable[[Any], Any] = lambda acquire: acquire  # `like_linux` wraps a lock's.
        self.shell_advice = ""  # For the last command with Unix syntax that `os.system` gave to cmd.exe.

        self.recorder: Recorder | None = None  # A worker writes to its parent through this.
        self.ask_parent: Callable[[str], None] | None = None  # Fetches a global from the parent.
        self.is_starting = False  # This worker is importing own code, or unpickling its target.
        self.started_like_fork = False  # If so, its own workers need its state too.
        self.takes_part_in_fork = False  # It, or a worker of its own, has started like a fork.
        self.lacks_script = False  # It was sent parts of the script, and has not imported it.
        self.ties_children = False  # This process runs an env, so its children must end with it.
        self.env_index: int | None = None  # Set while a worker with several envs runs one of them.

    def forget_after_fork(self) -> None:
        if self.recorder:
            self.recorder.after_fork()
        self.recorder, self.is_exiting, self.failed_workers = None, False, 0


this_process = _ThisProcess()
forks.at_fork(forks.ForkStage.TABLES, in_child=this_process.forget_after_fork)
