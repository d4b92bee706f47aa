import multiprocessing
import os
import signal
import sys
import time


def check_signals():
    """A handler would never get its turn while native code runs, and `terminate()` would do nothing."""
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    assert signal.SIGTERM not in signal.pthread_sigmask(signal.SIG_BLOCK, ())


assert callable(signal.getsignal(signal.SIGTERM))

# A signal must not be lost if it comes before the child has had a turn, as it mostly does on one core.
if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
for _ in range(30):
    if not (pid := os.fork()):
        time.sleep(20)
        os._exit(0)
    os.kill(pid, signal.SIGTERM)
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == -15

child = multiprocessing.get_context("fork").Process(target=check_signals)
child.start(), child.join()
assert child.exitcode == 0

for _ in range(30):
    child = multiprocessing.get_context("fork").Process(target=sum, args=(range(1 << 60),))
    child.start(), child.terminate(), child.join()
    assert child.exitcode == -15
os.wait() if os.fork() else sys.exit(5)
