"""Print what a guarded start sends, and what its worker holds. A helper under the guard names much more."""

import collections
import ctypes
import io
import json
import logging.handlers
import multiprocessing as mp
import os
import stat
import sys
from multiprocessing.reduction import ForkingPickler


class Counted:
    pickled = 0

    def __getstate__(self):
        self.pickled += 1
        return {"rewards": [1.5] * 100_000}


def open_kinds():
    if sys.platform == "win32":
        kinds = {1: "file", 3: "pipe"}
        return [kinds.get(ctypes.windll.kernel32.GetFileType(each)) for each in range(4, 4096, 4)]
    found = [each for each in map(int, os.listdir("/dev/fd")) if os.path.exists(f"/dev/fd/{each}")]
    kinds = {stat.S_IFREG: "file", stat.S_IFIFO: "pipe", stat.S_IFSOCK: "socket"}
    return [kinds.get(stat.S_IFMT(os.fstat(each).st_mode)) for each in found]


def work(*arguments):
    print(json.dumps(collections.Counter(filter(None, open_kinds()))), flush=True)


def compare_with_stock(process):
    from winsafe_mp._start import parent

    def deliver(popen, file, head, data):
        times = counted.pickled
        ForkingPickler(stock := io.BytesIO()).dump(process)
        counted.pickled = times
        sent.update(is_stock=data == stock.getvalue(), head_is_small=len(head) < 10_000)
        real(popen, file, head, data)

    sent, real, parent.deliver = {}, parent.deliver, deliver
    return sent


if __name__ == "__main__":
    context = mp.get_context("spawn")
    pipes, table = [context.Pipe(duplex) for duplex in (True, False) * 3], list(map(str, range(100_000)))
    logging.root.addHandler(log := logging.handlers.RotatingFileHandler("run.log"))

    def helper():
        return pipes, table, log

    worker = context.Process(target=work, args=(counted := Counted(), {"gamma": 0.9}, work))
    facts = compare_with_stock(worker) if "winsafe_mp" in sys.modules else {}
    worker.start()
    worker.join()
    print(json.dumps({**facts, "pickled": counted.pickled}))
