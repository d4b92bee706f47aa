"""Ask for fork inside many kinds of handler. The library reads their source."""

import contextlib
import multiprocessing as mp


def fork():
    return type(mp.get_context("fork")).__name__


try:
    print(fork())
except (OSError, ValueError):
    print("its own way")
with contextlib.suppress(Exception):
    print(fork())


def maybe():
    try:
        print(fork())
    except Exception:
        return


maybe()
try:  # noqa: SIM105
    print(fork())
except RuntimeError:
    pass
try:
    print(fork())
except ValueError:
    raise SystemExit("needs Linux")  # noqa: B904
try:
    print(fork())
except KeyboardInterrupt:
    pass
except Exception as error:
    print("It crashed:", error)
try:
    print(fork())
except ValueError as error:
    print("like_fork" in error.__notes__[0])
