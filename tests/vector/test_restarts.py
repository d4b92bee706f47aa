"""`restarts=` spends its budget before it gives up, and `max_concurrency` survives a lost worker."""

import multiprocessing
import os
import tempfile
import time
from contextlib import closing
from functools import partial

import numpy as np
import pytest

from ..programs.faults import fail
from ..support import needs

gym = pytest.importorskip("gymnasium", minversion="1.0")

from winsafe_mp.gymnasium import AsyncVectorEnv  # noqa: E402

from .envs import Faulty, closed  # noqa: E402


def scripted(folder, *plan):
    """Return a factory whose envs have each (fault, stage) of `plan` in turn, and then none."""

    def make():
        built = len(list(folder.glob("built-*")))
        (folder / f"built-{built}").touch()
        return Faulty(folder, built, *(plan[built] if built < len(plan) else ()))

    return make


def causes(warnings):
    return [str(each.message) for each in warnings if "Restarting" in str(each.message)]


def test_a_rebuild_that_fails_is_tried_again_after_a_pause(tmp_path):
    plan = ("raise", "step"), ("raise", "build"), ("os._exit", "build"), ("raise", "reset")
    with closing(AsyncVectorEnv([scripted(tmp_path, *plan), Faulty], restarts=4, workers=1)) as envs:
        envs.reset()
        started = time.monotonic()
        with pytest.warns(RuntimeWarning) as warnings:
            truncated = envs.step([0, 0])[3]
        assert time.monotonic() - started > 0.5 + 1 + 2
        assert truncated.tolist() == [True, True]  # The death took env 1 along.
        assert [f"restart {n + 1} of 4" in each for n, each in enumerate(causes(warnings))] == [True] * 4
        assert [envs.step([0, 0])[0].tolist() for _ in range(2)] == [[[0], [0]], [[1], [1]]]


def test_when_the_budget_ends_in_a_rebuild_no_later_step_succeeds(tmp_path):
    factories = [Faulty, scripted(tmp_path, ("raise", "step"), ("raise", "build"))]
    with closing(AsyncVectorEnv(factories, restarts=1, workers=1)) as envs:
        with pytest.warns(RuntimeWarning), pytest.raises(ValueError, match="during the factory call"):
            envs.step([0, 0])
        with pytest.raises(EOFError, match="restart of envs 0 to 1 did not finish"):
            envs.step([0, 0])


def test_a_memory_error_gets_a_new_process_and_a_death_in_a_call_is_told_by_the_next_step(tmp_path):
    factories = [scripted(tmp_path, ("memory", "step")), partial(Faulty, tmp_path, 9)]
    with closing(AsyncVectorEnv(factories, restarts=2, workers=1)) as envs:
        first = envs.processes[0]
        envs.reset()
        with pytest.warns(RuntimeWarning, match="MemoryError"):
            assert envs.step([0, 0])[3].tolist() == [True, True]
        assert (first.exitcode, closed(tmp_path)) == (0, [0, 9])
        assert [envs.step([0, 0])[0].sum() for _ in range(3)] == [0, 2, 4]
        with pytest.raises(AttributeError):  # This is an answer, and costs no restart.
            envs.get_attr("no_such_name")

        envs.processes[0].kill()
        with pytest.warns(RuntimeWarning, match="restart 2 of 2"):
            assert envs.get_attr("index") == (2, 9)
        observations, _, _, truncated, infos = envs.step([0, 0])
        assert (observations.tolist(), truncated.all(), infos["restarted"].all()) == ([[2], [2]], True, True)
        assert [envs.step([0, 0])[0].sum() for _ in range(2)] == [0, 2]


def test_max_concurrency_holds_its_waits_are_no_hang_and_a_crash_loses_no_permit():
    context = multiprocessing.get_context("spawn")
    inside, crash = context.Lock(), context.Semaphore(0)

    class Alone(Faulty):
        def step(self, action):
            if crash.acquire(False):
                os._exit(1)
            assert inside.acquire(False), "two envs step at once"
            time.sleep(action)
            inside.release()
            return super().step(action)

    with closing(AsyncVectorEnv([Alone] * 3, max_concurrency=1, step_timeout=2, restarts=1)) as envs:
        envs.reset()
        assert envs.step(np.ones(3, int))[1].tolist() == [1, 1, 1]
        crash.release()
        with pytest.warns(RuntimeWarning, match="restart 1 of 1"):
            assert sorted(envs.step([0.1] * 3)[3].tolist()) == [False, False, True]
        assert [envs.step([0.1] * 3)[1].sum() for _ in range(2)] == [2, 3]


@needs("stable_baselines3", "pandas")
def test_a_rebuilt_monitor_continues_its_file(tmp_path):
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.monitor import load_results

    from winsafe_mp.sb3 import SubprocVecEnv

    lengths, options = [], {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": {"restarts": 1}}

    def play():
        for _ in range(50):
            (info,) = envs.step(np.zeros(1, int))[3]
            lengths.extend([info["episode"]["l"]] if "episode" in info else [])

    with closing(make_vec_env("CartPole-v1", seed=0, monitor_dir=str(tmp_path), **options)) as envs:
        envs.reset()
        play()
        envs.processes[0].kill()
        with pytest.warns(RuntimeWarning, match="Restarting env 0"):
            play()
    rows = load_results(str(tmp_path))  # Sorted by time.
    assert (rows["l"].tolist(), rows["index"].tolist()) == (lengths, list(range(len(lengths))))
    assert len(lengths) > 8


class Logging(Faulty):
    def __init__(self, folder):
        super().__init__()
        self.path = folder / "log.txt"
        with open(self.path, "w") as file:
            file.write("header")
        (scratch := folder / "scratch").mkdir()
        np.ones(1).tofile(scratch / "made by a tool")
        (scratch / "made by a tool").write_text("edited")
        (scratch / "made by a tool").unlink()
        scratch.rmdir()
        descriptor, temporary = tempfile.mkstemp(dir=folder)
        os.write(descriptor, b"new"), os.close(descriptor)
        open(temporary, "w").close()
        os.remove(temporary)

    def step(self, action):
        self.path.write_text(f"action {action}")
        if action:
            fail("os._exit" if action == 1 else "raise")
        return super().step(action)


def test_what_a_rebuilt_env_overwrites_is_kept_once_for_each_restart(tmp_path):
    with closing(AsyncVectorEnv([partial(Logging, tmp_path), Faulty], restarts=2, workers=1)) as envs:
        envs.reset()
        for fault in (1, 2):
            with pytest.warns(RuntimeWarning, match="Restarting"):
                envs.step([fault, 0])
            envs.step([0, 0]), envs.step([0, 0])
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == {
        "log.before-restart-1.txt": "action 1",
        "log.before-restart-2.txt": "action 2",
        "log.txt": "action 0",
    }


class Filmed(Faulty):
    metadata, render_mode = {"render_modes": ["rgb_array"], "render_fps": 5}, "rgb_array"

    def render(self):
        return np.random.randint(0, 255, (16, 16, 3), np.uint8)


@needs("moviepy")
def test_a_rebuilt_env_keeps_its_finished_video(tmp_path):
    def make():
        return gym.wrappers.RecordVideo(Filmed(), str(tmp_path), lambda episode: episode == 0)

    with closing(AsyncVectorEnv([make], restarts=1)) as envs:
        envs.reset(), envs.step([0]), envs.reset()
        finished = (tmp_path / "rl-video-episode-0.mp4").read_bytes()
        envs.processes[0].kill()
        with pytest.warns(RuntimeWarning, match="Restarting"):
            envs.step([0])
    assert (tmp_path / "rl-video-episode-0.before-restart-1.mp4").read_bytes() == finished
