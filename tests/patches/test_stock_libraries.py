"""A failed worker of SB3's, Gymnasium's and torch's own classes, under `winsafe-mp run`."""

import pytest

from ..support import WINDOWS, needs

START = """
    import functools, multiprocessing, os, pathlib, tempfile, time, traceback
    import gymnasium as gym, numpy as np, winsafe_mp
    from winsafe_mp._libraries import stock_envs

    METHOD = "fork" if "fork" in multiprocessing.get_all_start_methods() else "spawn"

    class Env(gym.Env):
        observation_space = gym.spaces.Box(0, 1, (1,), np.float32)
        action_space = gym.spaces.Discrete(2)
        def __init__(self, note, fault, parent):
            self.note, self.fault, self.in_worker = note, fault, os.getpid() != parent
            if fault == "build" and self.in_worker:
                os._exit(9)
        def reset(self, *, seed=None, options=None):
            return np.zeros(1, np.float32), {}
        def step(self, action):
            if self.fault == "raise":
                raise KeyError("no level")
            if self.fault in ("exit", "leave"):
                os._exit(9 if self.fault == "exit" else 0)
            if self.fault == "hang":
                time.sleep(1000)
            return np.zeros(1, np.float32), 0.0, False, False, {"more than a pipe holds": bytes(1 << 20)}
        def close(self):
            if self.in_worker:
                self.note.touch()

    def build(*faults):
        global folder
        folder = pathlib.Path(tempfile.mkdtemp(dir="."))
        envs = make([functools.partial(Env, folder / str(i), f, os.getpid()) for i, f in enumerate(faults)])
        envs.reset()
        return envs

    def error_of(action, *args):
        try:
            action(*args)
        except Exception as error:
            return "".join(traceback.format_exception_only(error))
        raise AssertionError("nothing was raised")

    def closed(envs):
        envs.close()
        assert envs.closed and not multiprocessing.active_children()
        return sorted(int(each.name) for each in folder.iterdir())

    def common():
        envs = build(None, "exit", None)
        assert "(env 1, pid" in error_of(envs.step, np.zeros(3, int))
        assert closed(envs) == [0, 2]

        envs = build(None, None)
        envs.processes[0].kill(), envs.processes[0].join()
        error_of(envs.step, np.zeros(2, int))
        assert closed(envs) == [1]

        envs = build(None, "leave")
        error_of(envs.step, np.zeros(2, int))
        envs.processes[1].join()
        assert closed(envs) == [0]

        envs = build("exit", None)
        envs.step_async(np.zeros(2, int))
        assert "(env 0, pid" in error_of(envs.close)  # Nothing has told of that death yet.
        assert closed(envs) == [1]

        envs = build("exit", "hang")
        error_of(envs.step, np.zeros(2, int))
        stock_envs._CLOSE_SECONDS = 0.2
        assert closed(envs) == []
        assert "(env 0, pid" in error_of(build, "build")
        print("done")
"""

GYMNASIUM = """
    def make(factories): return gym.vector.AsyncVectorEnv(factories, context=METHOD)
    if __name__ == "__main__":
        import sys
        envs = build(None, "raise")
        text = error_of(envs.step, np.zeros(2, int))
        assert text.startswith("KeyError") and ("env 1 failed" in text or sys.version_info < (3, 11))
        assert closed(envs) == [0, 1]
        envs = build("raise", "exit")
        assert "(env 1, pid" in error_of(envs.step, np.zeros(2, int))
        assert closed(envs) == [0]
        common()
"""

SB3 = """
    from stable_baselines3.common.vec_env import SubprocVecEnv
    make = SubprocVecEnv
    if __name__ == "__main__":
        if METHOD == "fork":
            multiprocessing.set_forkserver_preload(["stable_baselines3"])
        envs = build(None, "raise")
        text = error_of(envs.step, np.zeros(2, int))
        assert "(env 1, pid" in text and "no level" in text
        assert closed(envs) == [0]
        common()
"""

slow_on_windows = [pytest.mark.slow] * WINDOWS  # There each worker imports torch.


@pytest.mark.parametrize(
    "scenes",
    [
        pytest.param(GYMNASIUM, id="gymnasium", marks=needs("gymnasium")),
        pytest.param(SB3, id="sb3", marks=[needs("stable_baselines3"), *slow_on_windows]),
    ],
)
def test_the_env_is_named_and_the_others_are_closed(run, scenes):
    run.write("script.py", START + scenes)
    result = run.protected("script.py")
    assert (result.returncode, result.stdout) == (0, "done\n"), result.stderr
    assert "env 1 did not close within 0.2 s" in result.stderr
    assert ("env 0 failed:" in result.stderr) == (scenes is GYMNASIUM)
    assert "Exception ignored" not in result.stderr


@needs("torch")
@pytest.mark.parametrize("busy", [pytest.param(0, marks=slow_on_windows), *[100] * (not WINDOWS)])
def test_a_data_loaders_error_ends_with_the_cause(run, busy):
    source = """
        import faulthandler, os, sys, time
        from torch.utils.data import DataLoader
        def decode_frame(batch):
            if batch == [1]:
                while not os.path.exists("go"):
                    time.sleep(0.01)
                faulthandler._sigsegv()
        if __name__ == "__main__":
            for _ in DataLoader(range(4), num_workers=1, collate_fn=decode_frame):
                open("go", "w").close()
                time.sleep(int(sys.argv[1]))  # Off Windows, torch raises from a signal handler.
    """
    run.write("script.py", source)
    err = run.protected("script.py", busy).stderr
    last = err[err.rindex("RuntimeError: DataLoader worker (pid") :]
    assert "(DataLoader worker 0, pid" in last
    assert "died with" in last
    assert err.count("in decode_frame") == WINDOWS, err  # Elsewhere torch takes the signal over.


@needs("torch")
@pytest.mark.slow
def test_a_data_loader_names_like_fork_and_takes_fork(run):
    source = """
        from torch.utils.data import DataLoader
        def scaled(batch): return batch[0] * SCALE
        def load(how):
            return list(DataLoader([7], num_workers=1, collate_fn=scaled, multiprocessing_context=how))
        if __name__ == "__main__":
            SCALE = 2
            print(load("fork"))
            load("spawn")
    """
    run.write("script.py", source)
    result = run.protected("script.py")
    assert (result.stdout, "--like-fork" in result.stderr.rstrip().splitlines()[-1]) == ("[14]\n", True)
