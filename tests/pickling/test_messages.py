"""What plain pickle refuses travels through queues and pools, and never changes what the receiver has."""

import multiprocessing
import pickle
import sys
import threading
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import pytest

from winsafe_mp._pickling.messages import dumps

from ..support import succeeded

PROGRAMS = Path(__file__).with_name("programs")
READS_LOCALS = sys.version_info >= (3, 13)


def test_what_pickle_accepts_is_pickled_as_multiprocessing_does():
    value = {"info": [1.5, range(3)], "function": succeeded}
    assert dumps(value) == bytes(ForkingPickler.dumps(value))


@pytest.mark.parametrize("make", [lambda: lambda: 1, threading.Lock], ids=["second try", "refused"])
def test_a_failed_try_leaves_no_duplicate_of_a_pipe_end(make):
    (reader, writer), rest = multiprocessing.Pipe(duplex=False), make()
    try:
        pickle.loads(dumps([writer, rest]))[0].close()
    except TypeError as error:
        assert ("rest" if READS_LOCALS else "<the list>[1]") + "\n    is a thread lock" in str(error)
    writer.close()
    with reader, pytest.raises(EOFError):
        reader.recv()


def test_an_open_file_is_never_turned_into_a_copy():
    with open(__file__) as file, pytest.raises(TypeError, match=r"\.<closure 'file'>\n +is an open file"):
        dumps(reading := lambda: file.read(), [("info", reading)])


def test_lambdas_closures_and_local_classes_travel(run):
    printed = succeeded(run(PROGRAMS / "local_definitions.py"))
    assert "the global 'late'" in printed and "is a thread lock" in printed and "Fix: " in printed


def test_the_path_in_a_message_starts_at_a_variable_or_else_at_a_description(run):
    assert succeeded(run.protected(PROGRAMS / "names_in_messages.py")).splitlines() == [
        *(
            "state['agent'].lock",
            "<the dict>['lock']",
            "envs[1].lock",
            "<the Agent>.lock",
            "<the Agent>.lock",
        ),
        *("mine.lock" if READS_LOCALS else "<the Agent>.lock", "agent.lock"),
    ]


def test_a_worker_gives_the_path_to_what_could_not_be_sent_wherever_that_is(run):
    assert succeeded(run.protected("--like-fork", PROGRAMS / "names_in_workers.py")).splitlines() == [
        *("worker.agent.steps", "grid['cells'][0, 1].steps", "frozen.<part>", "keyed.<key>", "pair.right"),
        *("stack[0]", "Stack.shared[0]", "act.<default 'source'>", "loaders[0].<part>['maze']"),
        *("jobs[0].steps", "<a part of many>", "many[70]", "trainer['parts'][0][0][0].steps"),
        *("wrapped.queue[0].steps", "library", "given.steps", "big.steps", "holder['process']"),
        *("<the Agent>.steps", "<the dict>['steps']"),
    ]


def test_each_message_is_pickled_as_by_a_new_stock_pickler(run):
    program = PROGRAMS / "many_pickles.py"
    assert succeeded(run(program, "protected")) == succeeded(run(program))


@pytest.mark.parametrize("collected", ["before", "after"])
def test_a_del_method_can_pickle_a_message_during_exit(run, collected):
    """The last collection closes files in an order that earlier collections have decided."""
    script = PROGRAMS / "pickles_in_del.py"
    assert succeeded(run.protected(script, collected)) == succeeded(run(script, collected)) == "close\n"
