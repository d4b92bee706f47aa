"""Processes, pipes and queues that end with one clear error or none.

Other layers import only the names that this file offers, and the package `script`.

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
   wait for something that cannot come is told so (`watch.join`).
4. Reports that nobody has seen are printed.
5. `__del__` methods run. Their messages to workers that step 3 ended are logged, not raised.
"""

from . import script
from .classes import get_context, make_process
from .crash.exit_codes import advise, last_line
from .crash.printing import add_cause, raised, settle
from .crash.record import Worker
from .crash.recorder import format_error
from .monitor import each_tick
from .patches.apply import attach
from .patches.backend import Backend, get_backend
from .patches.bootstrap import FIND_PACKAGE, HOME
from .patches.child import allow_children, importing_main, own_children
from .patches.options import Options
from .patches.popen import worker_of
from .patches.starting import Inherited
from .patches.thread_cap import THREAD_VARIABLES, cap_threads
from .sharing import StandIns, backend_for, fork_only_locks
from .shutdown import stop
from .watch.parent_death import follow_parent
from .watch.peers import TICK
from .watch.stall import Stall

__all__ = [
    "FIND_PACKAGE",
    "HOME",
    "THREAD_VARIABLES",
    "TICK",
    "Backend",
    "Inherited",
    "Options",
    "Stall",
    "StandIns",
    "Worker",
    "add_cause",
    "advise",
    "allow_children",
    "attach",
    "backend_for",
    "cap_threads",
    "each_tick",
    "follow_parent",
    "fork_only_locks",
    "format_error",
    "get_backend",
    "get_context",
    "importing_main",
    "last_line",
    "make_process",
    "own_children",
    "raised",
    "script",
    "settle",
    "stop",
    "worker_of",
]
