"""Cross every fault with one moment: matrix.py API METHOD MOMENT. Prints one line of JSON per cell."""

import gc
import itertools
import json
import multiprocessing
import os
import statistics
import sys
import threading

from faults import EXPECTED, fail

import winsafe_mp

API, METHOD, MOMENT = sys.argv[1:]
if __name__ == "__mp_main__" and MOMENT in ("payload", "import") and "FAULT" in os.environ:
    fail(os.environ["FAULT"])


class Trap:
    def __init__(self, fault):
        self.fault = fault

    def __reduce__(self):
        return fail, (self.fault,)


def half_a_message(link):
    if sys.platform == "win32":  # Messages go whole there, so begin one that is too large to be buffered.
        import _winapi

        link.pending = _winapi.WriteFile(link.fileno(), bytes(1 << 22), overlapped=True)
    else:
        os.write(link.fileno(), (5000).to_bytes(4, "big") + bytes(100))


def work(trap, link, fault, payload):
    link.send("alive")
    if MOMENT == "message":
        half_a_message(link)
    if MOMENT == "exit":
        multiprocessing.util.Finalize(None, fail, (fault,), exitpriority=1)
    else:
        fail(fault)


def cell(context, fault, keep_ends):
    os.environ["FAULT"] = fault
    near, far = context.Pipe()
    trap = Trap(fault) if MOMENT == "unpickle" else None
    payload = bytes(1 << 20) if MOMENT == "payload" else None
    process = context.Process(target=work, args=(trap, far, fault, payload), name=f"cell-{fault}")
    received = []
    try:
        process.start()
        if not keep_ends:
            far.close()
        received.append(near.recv())
        if MOMENT == "message" and sys.platform == "win32":
            multiprocessing.connection.wait([process.sentinel])
        while True:
            near.recv_bytes()
    except EOFError as error:
        facts = {name: getattr(error, name, None) for name in ("name", "exitcode", "errno")}
        print(
            json.dumps(
                {"fault": fault, "type": type(error).__name__, "text": str(error), **facts, "got": received}
            )
        )
    if process.pid:
        process.join()
        process.close()
    near.close()
    far.close()


def open_handles():
    gc.collect()
    if sys.platform != "win32":
        return len(os.listdir("/dev/fd"))
    import ctypes

    if sys.version_info < (3, 13):  # A thread lock is a handle there, so count only files and pipes.
        return sum(bool(ctypes.windll.kernel32.GetFileType(each)) for each in range(4, 1024, 4))
    flags = ctypes.c_ulong()
    return sum(
        ctypes.windll.kernel32.GetHandleInformation(each, ctypes.byref(flags)) for each in range(4, 1024, 4)
    )


if __name__ == "__main__":
    if API == "install":
        winsafe_mp.install()
    context = (multiprocessing if API == "install" else winsafe_mp).get_context(METHOD)
    # An exception in a finalizer is printed and passed over by multiprocessing, so it is no death.
    faults = ["os._exit", "crash", "killed"] if MOMENT == "exit" else list(EXPECTED)
    counts = []
    for number, fault in enumerate(faults):
        cell(context, fault, keep_ends=number % 2 == (API == "install"))
        counts.append(open_handles())
    # Windows opens some handles of its own on first use. A leak grows with every cell.
    assert statistics.median_low(b - a for a, b in itertools.pairwise(counts)) <= 0, f"handles leak: {counts}"
    assert threading.active_count() == 1
