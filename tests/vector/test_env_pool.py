"""Faults, restarts and teardown. The pool is the same behind both adapters; this uses the lighter one."""

import gc
import multiprocessing
import os
import pickle
import sys
import threading
import time
import traceback
from contextlib import closing, suppress
from functools import partial
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import numpy as np
import psutil
import pytest

import winsafe_mp
from winsafe_mp import FactoryError, WorkerDied
from winsafe_mp._base import capacity
from winsafe_mp._base.capacity import usable_cores

from ..programs.faults import EXPECTED
from ..support import DEADLINE, METHODS, WINDOWS, interrupted, posix_only, succeeded

gym = pytest.importorskip("gymnasium", minversion="1.0")

from winsafe_mp.gymnasium import AsyncVectorEnv  # noqa: E402

from .envs import Faulty, Sampler, Stubborn, closed  # noqa: E402

PROGRAMS = Path(__file__).with_name("programs")

ACTIONS = np.zeros(3, np.int64)


def three(folder=None, fault=None, stage="step", **options):
    """Env 1 is the faulty one."""
    factories = [partial(Faulty, folder, index, fault if index == 1 else None, stage) for index in range(3)]
    return AsyncVectorEnv(factories, **{"workers": 1, **options})


def whole(error):
    return "".join(traceback.format_exception(error))


def test_an_envs_exception_keeps_its_type_and_kills_no_worker(capfd):
    kinds = {
        "raise": ValueError,
        "stubborn": Stubborn,
        "unpicklable": Exception,
        "memory": MemoryError,
        "paging": OSError,
    }
    with closing(three()) as envs:
        envs.reset()
        for fault, kind in kinds.items():
            envs.set_attr("fault", [None, fault, None])
            with pytest.raises(kind, match=r"raised by env 1 during step\(\)") as caught:
                envs.step(ACTIONS)
            for words in ["in arrive", *EXPECTED.get(fault, (0, []))[1]]:
                assert words in whole(caught.value)
        envs.set_attr("fault", [None, "info", None])
        with pytest.raises(TypeError, match=r"(?s)info\['held'\].*env 1"):
            envs.step(ACTIONS)
        envs.set_attr("fault", None)
        with pytest.raises(AttributeError, match="no_such_name"):
            envs.get_attr("no_such_name")
        with pytest.raises(TypeError, match=r"get_attr|call\('lock'\)"):
            envs.get_attr("lock")
        with pytest.raises(TypeError, match="a thread lock"):
            envs.set_attr("knob", threading.Lock())
        assert envs.step(ACTIONS)[0].ravel().tolist() == [7, 2, 7]
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("fault", "stage"), [("sys.exit", "step"), ("os._exit", "reset"), ("crash", "step"), ("killed", "build")]
)
def test_a_dead_worker_gives_one_error_that_names_the_env_and_the_call(tmp_path, capfd, fault, stage):
    with pytest.raises(WorkerDied) as caught, closing(three(tmp_path, fault, stage, workers=2)) as envs:
        envs.reset()
        envs.step(ACTIONS)
    for words in [
        *EXPECTED[fault][1],
        f"{'the factory call' if stage == 'build' else stage + '()'} of env 1",
    ]:
        assert words in str(caught.value)
    assert closed(tmp_path) == ([0, 1, 2] if fault == "sys.exit" else [0])
    del caught  # An error that is caught and dropped still leaves its report, once.
    gc.collect()
    assert capfd.readouterr().err.count("winsafe_mp: Worker 'envs 1 to 2'") == 1


def test_a_factory_that_raises_leaves_no_env_open(tmp_path):
    with pytest.raises(ValueError, match="env 1 during the factory call"):
        three(tmp_path, "raise", "build")
    assert closed(tmp_path) == [0]


@pytest.mark.parametrize("stage", [pytest.param("build", marks=pytest.mark.slow), "step"])
def test_a_hang_is_reported_with_its_stack(stage):
    limits = {"start_timeout": 30 if os.name == "nt" else 10} if stage == "build" else {"step_timeout": 1}
    with (
        pytest.raises(TimeoutError, match="Env 1 hung") as caught,
        closing(three(None, "hang", stage, **limits)) as envs,
    ):
        envs.step(ACTIONS)
    assert "in arrive" in caught.value.traceback


def test_without_a_timeout_a_stall_is_reported_and_the_wait_goes_on(run):
    program, report = run.start("-c", (PROGRAMS / "stalling.py").read_text()), ""
    for line in iter(program.stderr.readline, ""):
        report += line
        if "If it is stuck" in line:
            break
    assert program.poll() is None, report
    program.kill()
    run.finish(program)
    for words in ("in step(), and goes on waiting", "It waits for env 1 in", "in arrive"):
        assert words in report


@pytest.mark.parametrize("fault", ["raise", "crash", "hang"])
def test_restarts_truncate_the_episode_until_the_budget_is_spent(fault):
    with closing(three(workers=2, restarts=1, step_timeout=3 if fault == "hang" else None)) as envs:
        envs.reset(seed=0)
        envs.step(ACTIONS)
        envs.set_attr("fault", [None, fault, None])
        with pytest.warns(RuntimeWarning, match=r"(?s)restart 1 of 1.*in arrive"):
            observations, rewards, terminated, truncated, infos = envs.step(ACTIONS)
        lost = [False, True, fault != "raise"]  # A dead process takes its other env along.
        assert truncated.tolist() == infos["_restarted"].tolist() == lost
        assert (observations.ravel().tolist(), rewards.tolist()) == (
            [2 - each for each in lost],
            [1 - each for each in lost],
        )
        assert not terminated.any()
        assert envs.step(ACTIONS)[0].ravel().tolist() == [0 if each else 3 for each in lost]
        envs.set_attr("fault", [None, "raise", None])
        with pytest.raises(ValueError, match="planted bug"):
            envs.step(ACTIONS)


def test_close_runs_every_close_once_and_warns_of_one_that_fails(tmp_path):
    envs = three(tmp_path, "raise", "close")
    envs.step_async(ACTIONS)
    with pytest.warns(RuntimeWarning, match=r"(?s)close\(\) failed in env 1.*planted bug"):
        envs.close()
    envs.close()
    assert closed(tmp_path) == [0, 1, 2]


def test_close_is_bounded():
    with pytest.warns(RuntimeWarning, match=r"Env 1 hung: it did not finish close\(\)"):
        three(None, "hang", "close").close(timeout=1)


def test_a_forgotten_vector_env_closes_its_envs_and_its_arrays_stay_valid(tmp_path):
    class Noting(Sampler):
        def close(self):
            Faulty(tmp_path).close()

    envs = AsyncVectorEnv([partial(Noting, "frame")] * 3, workers=1)
    kept = envs.reset(seed=0)[0][1, 5:]
    copy = kept.copy()
    for _ in range(6):
        envs.step(ACTIONS)
    (process,) = envs.processes
    del envs
    gc.collect()
    assert (process.exitcode, closed(tmp_path)) == (0, [0, 0, 0])
    assert np.array_equal(kept, copy)


@pytest.mark.parametrize("method", METHODS)
def test_workers_are_light_and_a_captured_queue_works(monkeypatch, method):
    for name in winsafe_mp._start.thread_cap.THREAD_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    queue = winsafe_mp.get_context(method).Queue()
    factories = [lambda index=index: (queue.put(index), Faulty())[1] for index in range(2)]
    with closing(
        AsyncVectorEnv(factories, context=method, workers=1, initializer=lambda: queue.put("first"))
    ) as envs:
        assert [queue.get(timeout=DEADLINE) for _ in range(3)] == ["first", 0, 1]
        (pid, heavy, threads, path), (same_pid, _, _, other_path) = envs.call("facts")
    assert (pid, threads) == (same_pid, "1")
    assert path != other_path
    assert heavy == [] or method == "fork"


def test_the_platforms_own_queue_works_and_the_users_thread_count_stands(monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "2")
    queue = multiprocessing.Queue()
    with closing(AsyncVectorEnv([lambda: (queue.put("item"), Faulty())[1]])) as envs:
        assert (queue.get(timeout=DEADLINE), envs.call("facts")[0][2]) == ("item", "2")


def test_an_envs_own_child_ends_with_its_worker():
    with closing(AsyncVectorEnv([Faulty])) as envs:
        child = psutil.Process(envs.call("start_child")[0])
    assert not child.is_running()


def test_an_envs_own_child_ends_with_a_worker_that_is_killed():
    with pytest.raises(WorkerDied), closing(AsyncVectorEnv([Faulty])) as envs:
        child = psutil.Process(envs.call("start_child")[0])
        envs.processes[0].kill()
        envs.reset()
    deadline = time.monotonic() + DEADLINE
    with suppress(psutil.NoSuchProcess):
        while child.status() != psutil.STATUS_ZOMBIE:  # In a container, nobody may collect an orphan.
            if time.monotonic() > deadline:
                child.kill()
                pytest.fail("the child has outlived its worker")
            psutil.wait_procs([child], timeout=0.05)


def handles():
    return psutil.Process().num_handles() if WINDOWS else psutil.Process().num_fds()


def test_a_closed_vector_env_holds_no_descriptor():
    kept, counts = [], []
    for _ in range(3):  # The first also opens what stays for the whole program.
        with closing(
            AsyncVectorEnv([partial(Sampler, "frame")] * 3, workers="auto", max_concurrency=1)
        ) as envs:
            envs.reset()
        kept.append(envs)
        counts.append(handles())
    assert counts[1] == counts[2]
    assert [each.exitcode for each in envs.processes] == [0] * min(3, usable_cores())


def test_a_containers_quota_limits_the_cores(tmp_path, monkeypatch):
    monkeypatch.setattr(capacity, "_CGROUP", tmp_path)
    for quota, limit in {"max 100000": None, "150000 100000": 2, "50000 100000": 1}.items():
        (tmp_path / "cpu.max").write_text(quota + "\n")
        assert capacity._container_limit(["cpu.max"]) == limit
    assert usable_cores() == 1 or sys.platform != "linux"


@posix_only
def test_the_pipes_of_macos_and_its_low_limit_on_open_files(run):
    printed = succeeded(run("-c", (PROGRAMS / "like_macos.py").read_text()))
    assert printed.splitlines() == ["4 12.0", "[11.0, 11.0, 12.0]"]


def test_messages_go_through_multiprocessings_own_pickler():
    class Linked(Faulty):
        def greet(self):
            self.link.send(self.index)
            near, far = multiprocessing.Pipe()
            self.kept = near, far
            near.send("from the env")
            return far

    near, far = multiprocessing.Pipe()
    with closing(AsyncVectorEnv([partial(Linked, index=index) for index in range(2)], workers=1)) as envs:
        envs.set_attr("link", far)
        assert [end.recv() for end in envs.call("greet")] == ["from the env"] * 2
        assert [near.recv(), near.recv()] == [0, 1]
        envs.set_attr("knob", fixed := np.frombuffer(b"12345678"))
        stock = pickle.loads(ForkingPickler.dumps(fixed))
        assert envs.get_attr("knob")[0].flags.writeable == stock.flags.writeable


@pytest.mark.parametrize(
    ("factories", "options", "kind", "words"),
    [
        ([Faulty, Faulty()], {}, FactoryError, r"env_fns\[1\]\s+is an env"),
        (
            [Faulty, partial(Faulty, threading.Lock())],
            {},
            FactoryError,
            r"(env_fns|factories)\[1\]\.args\[0\]",
        ),
        (Faulty, {}, TypeError, "list of functions"),
        ([], {}, ValueError, "empty"),
        ([Faulty], {"workers": 0}, ValueError, "workers"),
        ([Faulty], {"workers": "all"}, TypeError, "'auto'"),
        ([Faulty], {"restarts": True}, TypeError, "restarts"),
        ([Faulty], {"step_timeout": "1"}, TypeError, "step_timeout"),
        ([Faulty], {"context": "clone"}, ValueError, "start method"),
    ],
)
def test_bad_input_is_refused_before_any_process_starts(monkeypatch, factories, options, kind, words):
    monkeypatch.setattr(multiprocessing.process.BaseProcess, "start", None)
    with pytest.raises(kind, match=words):
        AsyncVectorEnv(factories, **options)


NO_GUARD = PROGRAMS / "no_guard.py"


@pytest.mark.parametrize("how", ["script", "notebook"])
def test_no_guard_a_run_time_id_and_no_close(run, how):
    result = run(NO_GUARD) if how == "script" else run("-c", NO_GUARD.read_text())
    assert succeeded(result).split() == ["imported", "True", "closed"]
    assert run.leftovers() == []


@pytest.mark.parametrize("variant", ["plain", "cached", "asked"])
def test_the_script_is_imported_only_if_asked_for_when_it_has_no_effects(run, variant):
    assert succeeded(run(PROGRAMS / "imported_or_not.py", variant)) == f"{variant == 'asked'}\n"


STEPPING = PROGRAMS / "stepping.py"


def test_ctrl_c_in_mid_step(run):
    result = interrupted(run, "-c", STEPPING.read_text())
    assert result.stderr.count("Traceback") == 1, result.stderr
    assert result.stderr.splitlines()[-1] == "KeyboardInterrupt"
    assert (result.stdout, closed(run.folder)) == ("saved\n", [0, 1])


def test_a_killed_parent_leaves_nothing(run):
    parent = run.start("-c", STEPPING.read_text())
    psutil.Process(int(parent.stdout.readline().split()[1])).kill()
    assert (run.finish(parent).stderr, run.leftovers()) == ("", [])


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_128_workers():
    with closing(AsyncVectorEnv([Faulty] * 128)) as envs:
        envs.reset()
        assert [envs.step(np.zeros(128, np.int64))[0].sum() for _ in range(3)] == [128, 256, 384]
