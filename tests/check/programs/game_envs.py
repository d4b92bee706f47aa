"""The test copies this into a package that offers `Toy`."""

import threading

from . import Toy

print("noise at import")


def good():
    return Toy()


def make_env():
    lock = threading.Lock()
    return lambda: lock and Toy()
