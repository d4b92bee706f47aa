import csv
import decimal
import gc
import json
import multiprocessing as mp
import os
import socket
import sys
import tempfile
import threading

import old

from tests.state.programs.workers import in_worker

mp.set_start_method(sys.argv[1], force=True)
decimal.getcontext().prec = 5
csv.field_size_limit(12345678)
csv.register_dialect("mine", delimiter=";")
socket.setdefaulttimeout(3)
gc.disable()
gc.set_threshold(555)
os.mkdir("scratch")
tempfile.tempdir = os.path.abspath("scratch")
sys.setswitchinterval(0.1)
threading.stack_size(1 << 20)
sys.modules["ujson"], sys.modules["new"], sys.modules["colorsys"] = json, old, None


def show():
    print(
        *(decimal.Decimal(1) / 3, csv.field_size_limit(), csv.get_dialect("mine").delimiter),
        *(socket.getdefaulttimeout(), gc.isenabled(), gc.get_threshold()[0]),
        *(os.path.basename(tempfile.gettempdir()), round(sys.getswitchinterval(), 7), threading.stack_size()),
    )
    import new
    import ujson

    try:
        import colorsys  # noqa: F401
    except ImportError:
        print(ujson.__name__, new is old, "blocked")


in_worker(show)
