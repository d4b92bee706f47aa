"""Print whether `install()` has left the standard library as it was."""

import builtins
import io
import os
import sys
from multiprocessing import connection, context, pool, process, queues, reduction, spawn, synchronize

import winsafe_mp  # noqa: F401


def snapshot():
    owners = [connection, context, pool, process, queues, reduction, spawn, synchronize]
    owners += [each for owner in owners for each in vars(owner).values() if isinstance(each, type)]
    found = [each for owner in (builtins, io, os, *owners) for each in vars(owner).values()]
    found = [getattr(each, "__code__", each) for each in found if callable(each)]
    return [*found, *sys.meta_path, sys.excepthook]


before = snapshot()
from winsafe_mp import *  # noqa: E402, F403

install(like_fork=True, fast_envs=True, rescue="rescued")  # noqa: F405
print(before == snapshot())
