"""Repeat the teardown tests while every core is kept busy, and count the rounds that fail.

python scripts/repeat_teardown.py [--rounds 200] [--jobs 8] [pytest arguments]
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

PLUGIN = "scripts.repeat_teardown"


def pytest_generate_tests(metafunc):
    metafunc.fixturenames.append("_round")
    metafunc.parametrize("_round", range(int(os.environ["TEARDOWN_ROUNDS"])))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--jobs", default="8", help="tests at a time; they mostly wait")
    options, rest = parser.parse_known_args()
    # They end when their stdin closes, so also if this process is killed.
    spin = "import os, threading; threading.Thread(target=lambda: (os.read(0, 1), os._exit(0))).start()"
    spin += "\nwhile True: pass"
    hogs = [
        subprocess.Popen([sys.executable, "-c", spin], stdin=subprocess.PIPE) for _ in range(os.cpu_count())
    ]
    try:
        return subprocess.call(
            [
                sys.executable,
                "-m",
                "pytest",
                "-q",
                "-p",
                PLUGIN,
                "-n",
                options.jobs,
                "tests/watch/test_teardown.py",
                *rest,
            ],
            cwd=Path(__file__).parents[1],
            env={**os.environ, "TEARDOWN_ROUNDS": str(options.rounds)},
        )
    finally:
        for hog in hogs:
            hog.communicate()


if __name__ == "__main__":
    sys.exit(main())
