"""Ways in which the system ends a program, each aimed at this process alone."""

import ctypes
import os
import signal
import sys
import threading


def close_console():
    _end(2, "SIGHUP")


def send_signal():
    _end(1, "SIGTERM")


def _end(console_event, signal_name):
    if sys.platform == "win32":  # Windows delivers a console event by calling this in a new thread.
        routine = ctypes.WinDLL("kernelbase").CtrlRoutine
        threading.Thread(target=routine, args=(console_event,), daemon=True).start()
    else:
        os.kill(os.getpid(), getattr(signal, signal_name))
