"""End by the statement in the first argument, which may use any name here."""

# ruff: noqa: F401
import faulthandler
import signal
import sys
import threading
import time
import weakref

from tests.long_runs.programs.endings import close_console, send_signal


def ctrl_c():
    signal.default_int_handler(signal.SIGINT, None)


def wait():
    while True:
        time.sleep(0.01)


exec(sys.argv[1])
