import multiprocessing
import os
import sys

for _ in range(30):
    child = multiprocessing.get_context("fork").Process(target=sum, args=(range(1 << 60),))
    child.start(), child.terminate(), child.join()
    assert child.exitcode == -15
os.wait() if os.fork() else sys.exit(5)
