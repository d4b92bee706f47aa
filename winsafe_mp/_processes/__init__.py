"""Processes, pipes and queues that end with one clear error or none.

Other layers import only the names that this file offers.

How a failure travels
---------------------
1. `patches.launch` gives each child a report (`crash.report`): a file that both sides have open.
2. In the child, `crash.recorder` writes the traceback there, and `faulthandler` a native crash's stack.
3. In the parent, `crash.record` keeps one record per child, and `watch.peers` notes which children hold
   which end of a pipe. A pipe that breaks is explained at once. But a dead child's end can stay open
   elsewhere, so a blocked call (`watch.wait`) also wakes on every tick, and looks for proof that it is
   hopeless (`watch.verdict`).
4. The call raises `WorkerDied`. If Python does not print that soon, `crash.printing` prints the report.

The order at exit
-----------------
1. Threads end and `atexit` hooks run, while queues and workers still work.
2. Workers that are handling Ctrl-C get time for their `finally` blocks, and those that use a Manager
   finish ahead of it (`watch.exit`).
3. multiprocessing closes queues, terminates daemon workers and joins the others. One that is proved to
   wait for something that cannot come is told so (`watch.wait`).
4. Reports that nobody has seen are printed.
5. `__del__` methods run. Their messages to workers that step 3 ended are logged, not raised.
"""

from .context import get_context, make_process
from .crash.exit_codes import advise, last_line
from .crash.printing import add_cause, leave_to_caller, raised, settle
from .crash.record import Worker, is_starting
from .crash.recorder import format_error
from .crash.report import Ending, Question
from .monitor import when_awake
from .patches import attach
from .patches.backend import Backend, get_backend
from .patches.child import (
    THREAD_VARIABLES,
    allow_children,
    cap_threads,
    importing_main,
    own_children,
)
from .patches.comparing import look_for_differences
from .patches.imports import list_more_imports, tell_imports
from .patches.popen import worker_of
from .patches.starting import Inherited, Options, call_in_new_interpreter, program_with_package
from .sharing import SpawnableLocks, as_if_starting, backend_for, for_start, fork_only_locks, sharing_of
from .teardown import shutdown, stop
from .watch.parent_death import CLEANUP_SECONDS, follow_parent
from .watch.peers import TICK
from .watch.stall import Stall

__all__ = [
    "CLEANUP_SECONDS",
    "THREAD_VARIABLES",
    "TICK",
    "Backend",
    "Ending",
    "Inherited",
    "Options",
    "Question",
    "SpawnableLocks",
    "Stall",
    "Worker",
    "add_cause",
    "advise",
    "allow_children",
    "as_if_starting",
    "attach",
    "backend_for",
    "call_in_new_interpreter",
    "cap_threads",
    "follow_parent",
    "for_start",
    "fork_only_locks",
    "format_error",
    "get_backend",
    "get_context",
    "importing_main",
    "is_starting",
    "last_line",
    "leave_to_caller",
    "list_more_imports",
    "look_for_differences",
    "make_process",
    "own_children",
    "program_with_package",
    "raised",
    "settle",
    "sharing_of",
    "shutdown",
    "stop",
    "tell_imports",
    "when_awake",
    "worker_of",
]
