"""Print how this was started, then run the statement in the first argument."""

import atexit
import sys


def at_exit():
    print(sys.modules["__main__"].__dict__ is globals())


atexit.register(at_exit)
print(sys.argv, sys.path[0], __name__, __file__, __package__, __spec__ and __spec__.name)
print(type(__loader__).__name__, type(__builtins__).__name__, sorted(globals()))
exec(sys.argv[1])
