"""What plain pickle refuses travels through queues and pools, and never changes what the receiver has."""

import multiprocessing
import pickle
import threading
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import pytest

from winsafe_mp._pickling.messages import dumps

from ..support import succeeded

PROGRAMS = Path(__file__).with_name("programs")


def test_what_pickle_accepts_is_pickled_as_multiprocessing_does():
    value = {"info": [1.5, range(3)], "function": succeeded}
    assert dumps(value) == bytes(ForkingPickler.dumps(value))


@pytest.mark.parametrize("rest", [lambda: 1, threading.Lock()], ids=["second try", "refused"])
def test_a_failed_try_leaves_no_duplicate_of_a_pipe_end(rest):
    reader, writer = multiprocessing.Pipe(duplex=False)
    try:
        pickle.loads(dumps([writer, rest]))[0].close()
    except TypeError as error:
        assert "obj[1]\n    is a thread lock" in str(error)
    writer.close()
    with reader, pytest.raises(EOFError):
        reader.recv()


def test_an_open_file_is_never_turned_into_a_copy():
    with open(__file__) as file, pytest.raises(TypeError, match=r"info.<closure 'file'>\n +is an open file"):
        dumps(reading := lambda: file.read(), [("info", reading)])


def test_lambdas_closures_and_local_classes_travel(run):
    printed = succeeded(run(PROGRAMS / "local_definitions.py"))
    assert "the global 'late'" in printed and "is a thread lock" in printed and "Fix: " in printed


def test_each_message_is_pickled_as_by_a_new_stock_pickler(run):
    program = PROGRAMS / "many_pickles.py"
    assert succeeded(run(program, "protected")) == succeeded(run(program))


@pytest.mark.parametrize("collected", ["before", "after"])
def test_a_del_method_can_pickle_a_message_during_exit(run, collected):
    """The last collection closes files in an order that earlier collections have decided."""
    script = PROGRAMS / "pickles_in_del.py"
    assert succeeded(run.protected(script, collected)) == succeeded(run(script, collected)) == "close\n"
