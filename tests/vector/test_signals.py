"""Signals, interrupts and `close()` in the middle of a call. None may turn an old result into a new one."""

import _thread
import multiprocessing
import os
import signal
import threading
import time
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from ..support import interrupted, needs, posix_only, succeeded

gym = pytest.importorskip("gymnasium", minversion="1.0")

from winsafe_mp.gymnasium import AsyncVectorEnv  # noqa: E402

from .envs import Faulty, Gated, Watched, closed  # noqa: E402

PROGRAMS = Path(__file__).with_name("programs")

ACTIONS = np.zeros(2, np.int64)


class Alarm(Exception):
    pass


@contextmanager
def gated(folder=None):
    """Yield a vector env whose env 1 waits in each step, and a function that runs a signal handler then."""
    context = multiprocessing.get_context("spawn")
    arrived, gate = context.Semaphore(0), context.Semaphore(0)
    before = signal.getsignal(signal.SIGTERM)

    def in_mid_step(action):
        signal.signal(signal.SIGTERM, lambda *_: action())
        threading.Thread(target=lambda: (arrived.acquire(), _thread.interrupt_main(signal.SIGTERM))).start()

    try:
        with closing(
            AsyncVectorEnv([partial(Faulty, folder), partial(Gated, folder, arrived, gate)])
        ) as envs:
            envs.reset()
            yield envs, in_mid_step, gate.release
    finally:
        signal.signal(signal.SIGTERM, before)


def test_what_a_handler_does_in_mid_step(tmp_path):
    def alarm():
        raise Alarm

    def look():
        with pytest.raises(gym.error.AlreadyPendingCallError):
            envs.get_attr("count")
        go_on()

    with gated(tmp_path) as (envs, in_mid_step, go_on):
        in_mid_step(alarm)
        with pytest.raises(Alarm):
            envs.step(ACTIONS)
        go_on()
        assert envs.step_wait()[0].tolist() == [[1], [1]]  # The wait can be taken up again, once.
        with pytest.raises(gym.error.NoAsyncCallError):
            envs.step_wait()

        in_mid_step(alarm)
        with pytest.raises(Alarm):
            envs.step(ACTIONS)
        go_on()
        assert envs.get_attr("count") == (2, 2)  # Or it can be dropped.

        in_mid_step(look)
        assert envs.step(ACTIONS)[0].tolist() == [[3], [3]]

        in_mid_step(lambda: (go_on(), envs.close()))
        with pytest.raises(ValueError, match="closed before it ended"):
            envs.step(ACTIONS)
    assert closed(tmp_path) == [0, 1]


def test_an_envs_own_keyboard_interrupt_reaches_it_and_then_the_caller():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts without.
    try:
        with closing(AsyncVectorEnv([Watched] * 2, workers=1)) as envs:
            envs.reset()
            assert envs.step([0, 0])[1].tolist() == [-1, -1]
            with pytest.raises(KeyboardInterrupt, match=r"env 1 during step\(\)"):
                envs.step([0, 1])
            assert envs.step([0, 0])[0].tolist() == [[3], [2]]
    finally:
        signal.signal(signal.SIGINT, before)


@needs("stable_baselines3")
def test_with_sb3_it_is_an_eof_error_as_from_the_stock_class():
    from winsafe_mp.sb3 import SubprocVecEnv

    envs = SubprocVecEnv([partial(Faulty, fault="interrupt")])
    with closing(envs), pytest.raises(EOFError, match="KeyboardInterrupt stopped env 0"):
        envs.step(np.zeros(1, int))


def test_ctrl_c_that_the_program_handles_interrupts_no_env(run):
    assert succeeded(interrupted(run, "-c", (PROGRAMS / "handles_ctrl_c.py").read_text())) == "1.0\n"


@posix_only
def test_close_ends_a_busy_step_without_the_signals_that_users_send(tmp_path):
    class Handling(Faulty):
        def __init__(self):
            super().__init__(tmp_path, fault="sleep")
            for number in (signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2):
                signal.signal(number, lambda *_: os._exit(5))

    envs = AsyncVectorEnv([Handling])
    envs.step_async([0])
    envs.close()
    assert (closed(tmp_path), envs.processes[0].exitcode) == ([0], 0)


@posix_only
def test_a_suspended_job_does_not_time_out(run):
    job = run.start("-c", (PROGRAMS / "suspended.py").read_text(), start_new_session=True)
    assert job.stdout.readline() == "stepping\n"
    os.killpg(job.pid, signal.SIGSTOP)
    time.sleep(2.5)  # Longer than the timeout.
    os.killpg(job.pid, signal.SIGCONT)
    assert succeeded(run.finish(job)) == "[1.]\n"
