"""One worker and its parent, each with a part to play: one_worker.py METHOD WORKER PARENT."""

import contextlib
import ctypes
import io
import multiprocessing
import os
import signal
import sys
import threading
import time

from faults import fail


class Cell(io.TextIOBase):
    """A notebook's stderr, which no worker inherits."""

    def write(self, text):
        print(text, end="")


def work(link, part):
    match part:
        case "crash" | "raise":
            fail(part)
        case "no stderr":
            sys.stderr = None
            fail("raise")
        case "own log":
            sys.stderr = open("worker.log", "w")  # noqa: SIM115
            fail("raise")
        case "sigint":
            signal.raise_signal(signal.SIGINT)
        case "sleep":
            link.send(0)
            time.sleep(1000)
        case "handled exception":
            with contextlib.suppress(OSError):
                ctypes.windll.kernel32.RaiseException(0x8001010D, 0, 0, None)
            os._exit(9)
        case _:
            raise NotImplementedError(part)


if __name__ == "__main__":
    context = multiprocessing.get_context(sys.argv[1])
    near, far = context.Pipe()
    worker = context.Process(target=work, args=(far, sys.argv[2]))
    worker.start()
    for step in sys.argv[3].split(", "):
        match step:
            case "join":
                worker.join()
            case "recv":
                near.recv()
            case "keep the error":
                with contextlib.suppress(EOFError):
                    try:
                        near.recv()
                    finally:
                        kept = sys.exc_info()
            case "interrupt":
                worker.interrupt()
            case "be a notebook":
                sys.stderr = Cell()
            case "wait":
                threading.Event().wait()
            case "exit at once":
                os._exit(0)
            case _:
                raise NotImplementedError(step)
