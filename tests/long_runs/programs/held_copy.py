"""On Windows: a scanner holds a file of the rolling copy, and then the console closes within an update."""

import gc
import time
from contextlib import ExitStack
from pathlib import Path

import winsafe_mp
from tests.long_runs.programs import learns
from tests.long_runs.programs.endings import close_console, end_as_windows_does
from winsafe_mp._long_runs import updates
from winsafe_mp._long_runs.rescue import rescuer
from winsafe_mp.testing import held

updates.PATIENCE = 100  # The machine may be busy.
end_as_windows_does()
winsafe_mp.install(rescue="kept", rescue_every=1e-9)
with ExitStack() as holds:
    learns.hold = lambda: holds.enter_context(held(next(Path("kept").glob("*/*.pt"))))
    learns.train("hold()")
gc.collect()  # torch's first imports leave the first trainer's optimizers in a cycle.
learns.train(updates=2)
(copy,) = Path("kept").iterdir()


def close():
    close_console()
    while rescuer.updates.hold_by == float("inf"):
        time.sleep(0.01)


learns.close = close
winsafe_mp.install(rescue_every=0)
learns.train("close()", updates=10**9)
