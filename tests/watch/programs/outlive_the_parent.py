"""Print the pids of this, of a daemon worker, and of two processes that must outlive both."""

import os
import subprocess
import sys
import threading

import winsafe_mp

WAIT = "import time; time.sleep(200)"


def spawn_helper(link):
    link.send(subprocess.Popen([sys.executable, "-c", WAIT]).pid)
    threading.Event().wait()


def wait(link):
    link.send(os.getpid())
    threading.Event().wait(200)


if __name__ == "__main__":
    near, far = winsafe_mp.Pipe()
    daemon = winsafe_mp.Process(target=spawn_helper, args=(far,), daemon=True)
    daemon.start()
    winsafe_mp.Process(target=wait, args=(far,)).start()
    print(os.getpid(), daemon.pid, near.recv(), near.recv(), flush=True)
    threading.Event().wait()
