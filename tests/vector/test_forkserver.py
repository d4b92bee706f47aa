"""On Linux, workers are forks of one fresh interpreter, and must still behave as spawned ones do."""

import gc
import multiprocessing
import os
import random
import signal
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pytest

from winsafe_mp import WorkerDied

from ..support import succeeded

pytest.importorskip("gymnasium", minversion="1.0")

from winsafe_mp._vector.forkserver import ForkServer
from winsafe_mp.gymnasium import AsyncVectorEnv

from .envs import Faulty

PROGRAMS = Path(__file__).with_name("programs")

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="other systems spawn their workers")


def look_around():
    return {
        "address": id(None),
        "draws": (random.random(), np.random.random()),
        "variable": os.environ.get("SOME_SETTING"),
        "method": multiprocessing.get_start_method(),
        "parent": multiprocessing.parent_process().pid,
    }


def server_of(envs):
    (server,) = {psutil.Process(each.pid).parent() for each in envs.processes}
    return server


def kill_the_server(envs):
    server = server_of(envs)
    server.kill()
    os.waitid(os.P_PID, server.pid, os.WEXITED | os.WNOWAIT)  # By then its children have their signal.


def assert_reported_once(capfd):
    gc.collect()  # A caught error leaves its report when it is dropped.
    assert capfd.readouterr().err.count("winsafe_mp: Worker") == 1


def test_workers_share_their_addresses_and_nothing_else(monkeypatch):
    class Looking(Faulty):
        look = staticmethod(look_around)

    for value in ("first", "second"):
        monkeypatch.setenv("SOME_SETTING", value)
        with closing(AsyncVectorEnv([Looking] * 2)) as envs:
            (one, other), server = envs.call("look"), server_of(envs)
        assert one["address"] == other["address"]
        assert not set(one["draws"]) & set(other["draws"])
        assert (one["variable"], one["method"], one["parent"]) == (value, "spawn", os.getpid())
        assert not server.is_running()


def test_a_named_start_method_is_obeyed():
    with closing(AsyncVectorEnv([Faulty], context="spawn")) as envs:
        assert server_of(envs).pid == os.getpid()


def test_more_descriptors_than_one_message_carries():
    near, far = zip(*(multiprocessing.Pipe() for _ in range(300)), strict=True)
    AsyncVectorEnv([lambda: ([end.send(n) for n, end in enumerate(far)], Faulty())[1]]).close()
    assert [end.recv() for end in near] == list(range(300))


def test_a_killed_server_takes_its_workers_along_and_a_restart_replaces_it(capfd):
    with closing(AsyncVectorEnv([Faulty], restarts=1)) as envs:
        envs.reset()
        kill_the_server(envs)
        with pytest.warns(RuntimeWarning, match="restart 1 of 1"):
            assert envs.step([0])[3].tolist() == [True]
        kill_the_server(envs)
        with pytest.raises(WorkerDied, match="env 0"):
            envs.step([0])
    assert_reported_once(capfd)


def test_a_server_that_dies_during_a_start_gives_a_clear_error(monkeypatch):
    def die_first(server, descriptors):
        os.kill(server.pid, signal.SIGSTOP)
        ask(server, descriptors)
        os.kill(server.pid, signal.SIGKILL)

    ask = ForkServer.ask_for_child
    monkeypatch.setattr(ForkServer, "ask_for_child", die_first)
    with pytest.raises(WorkerDied, match="env 0 could not start, because the process that forks"):
        AsyncVectorEnv([Faulty])


UNCLOSED_FILE = PROGRAMS / "unclosed_file.py"


def test_a_workers_unclosed_file_is_flushed(run):
    assert succeeded(run(UNCLOSED_FILE)) == "False\n"


def test_workers_are_spawned_if_the_server_does_not_start(run):
    run.write("site/sitecustomize.py", "import os, sys\nif 'forkserver' in sys.orig_argv[-1]: os._exit(1)")
    point_there = "import os; os.environ['PYTHONPATH'] += os.pathsep + 'site'"
    assert succeeded(run.script(f"{point_there}\n{UNCLOSED_FILE.read_text()}")) == "True\n"


def test_a_worker_that_holds_the_gil_dies_with_its_parent_but_not_with_the_starting_thread(run):
    parent = run.start("-c", (PROGRAMS / "hogs_the_gil.py").read_text())
    assert parent.stdout.readline() == "hogging\n"
    parent.kill()
    assert (run.finish(parent).stderr, run.leftovers()) == ("", [])


def test_a_death_is_seen_with_sigchld_blocked(capfd):
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
    try:
        envs = AsyncVectorEnv([lambda: Faulty(fault="os._exit")])
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
    with closing(envs), pytest.raises(WorkerDied, match="exit code 9"):
        envs.step([0])
    assert_reported_once(capfd)
