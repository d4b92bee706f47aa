"""Processes, pipes and queues that end with one clear error or none.

How a failure travels
---------------------
1. `launch` gives each child a *report*: an unnamed file that both sides can read and write.
2. In the child, `recorder` writes the traceback there, and `faulthandler` a native crash's stack.
3. In the parent, `workers` keeps one record per child, and `links` notes which children hold
   which end of a pipe. A blocked call looks at those records on every tick, because a dead child
   can leave its pipe end open (in the parent, a sibling or a grandchild), and its sentinel too.
4. The call raises `WorkerDied`, and `announce` sees that the report reaches stderr exactly once.
   A child that someone may be waiting for holds its traceback back for a second, so that the
   parent can take it over. If the parent does not, the child prints it: it is never lost.

The order at exit
-----------------
1. Threads end and `atexit` hooks run, while queues and workers still work.
2. Workers that are handling Ctrl-C get time for their `finally` blocks (`teardown`).
3. multiprocessing closes queues, terminates daemon workers and joins the others. If those all wait
   for a parent that only waits for them, they are told that it has hung up.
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
