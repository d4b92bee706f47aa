"""The ways in which a process can fail, and what its error must then say."""

import faulthandler
import os
import signal
import sys
import threading


class Unpicklable(Exception):
    def __init__(self, text, second):
        super().__init__(text)
        self.lock = threading.Lock()


def fail(fault, tag="planted"):
    if fault == "raise":
        raise ValueError(f"{tag} bug")
    if fault == "unpicklable":
        raise Unpicklable(f"{tag} bug", 2)
    if fault == "memory":
        bytearray(1 << 60)
    if fault == "paging":  # As torch's import fails. Exhausting the commit limit would harm the machine.
        raise OSError(f"[WinError 1455] {tag}: the paging file is too small")
    if fault == "sys.exit":
        sys.exit(7)
    if fault == "os._exit":
        os._exit(9)
    if fault == "crash":
        if sys.platform == "win32":
            faulthandler._raise_exception(faulthandler._EXCEPTION_ACCESS_VIOLATION)
        faulthandler._sigsegv()
    if fault == "killed":
        os.kill(os.getpid(), getattr(signal, "SIGKILL", 15))
    raise AssertionError(f"no fault named {fault!r}")


# The exit code (None where it varies), and words that the error must hold.
EXPECTED = {
    "raise": (1, ["ValueError", "in fail"]),
    "unpicklable": (1, ["Unpicklable", "in fail"]),
    "memory": (1, ["MemoryError", "fewer workers"]),
    "paging": (1, ["WinError 1455", "fewer workers", "enlarge the paging file"]),
    "sys.exit": (7, ["SystemExit: 7", "in fail"]),
    "os._exit": (9, ["os._exit"]),
    "crash": (None, ["access violation" if sys.platform == "win32" else "SIGSEGV", "in fail", "Native code"]),
    "killed": (15 if sys.platform == "win32" else -9, ["something outside ended it"]),
}
