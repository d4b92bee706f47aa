"""Ways in which the system ends a program, each aimed at this process alone."""

import ctypes
import os
import signal
import sys
import threading

_handlers = []


def close_console():
    _end(2, "SIGHUP")


def end_as_windows_does():
    """End this process once the newer console handlers have run. Wine's own exit can hang in torch's DLLs."""
    if sys.platform == "win32":
        kernel32 = ctypes.WinDLL("kernel32")
        kind = ctypes.WINFUNCTYPE(ctypes.c_int, ctypes.c_uint)
        _handlers.append(kind(lambda event: kernel32.TerminateProcess(ctypes.c_void_p(-1), 1)))
        kernel32.SetConsoleCtrlHandler(_handlers[-1], True)


def send_signal():
    _end(1, "SIGTERM")


def _end(console_event, signal_name):
    if sys.platform == "win32":  # Windows delivers a console event by calling this in a new thread.
        routine = ctypes.WinDLL("kernelbase").CtrlRoutine
        threading.Thread(target=routine, args=(console_event,), daemon=True).start()
    else:
        os.kill(os.getpid(), getattr(signal, signal_name))
