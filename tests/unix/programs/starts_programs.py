"""Start programs that each print a line once this script has ended."""

import multiprocessing
import os
import subprocess
import sys

WAITS = """
import os, time
while not os.path.exists("script has ended"):
    time.sleep(0.05)
os.write(1, b"alive ")
"""


def start(**options):
    subprocess.Popen([sys.executable, "-c", WAITS], stdout=sys.stdout, **options)


if __name__ == "__main__":
    os.setsid()
    start()
    start(start_new_session=True)
    worker = multiprocessing.Process(target=start)
    worker.start()
    worker.join()
