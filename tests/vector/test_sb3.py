from contextlib import closing
from functools import partial

import numpy as np
import pytest

sb3 = pytest.importorskip("stable_baselines3")

import gymnasium as gym  # noqa: E402
from stable_baselines3.common import vec_env  # noqa: E402
from stable_baselines3.common.monitor import Monitor  # noqa: E402

from winsafe_mp import WorkerDied  # noqa: E402
from winsafe_mp.sb3 import CheckpointCallback, SubprocVecEnv  # noqa: E402

from .envs import SPACES, Faulty, Sampler, assert_same  # noqa: E402
from .stock import in_threads  # noqa: E402


def trajectory(envs, actions):
    with closing(envs):
        envs.seed(7)
        results = [envs.reset(), envs.reset_infos]
        for action in actions:
            results += [envs.step(action), tuple(envs.reset_infos)]
        return results


def compare(factory, kind, wrap=lambda envs: envs, convert=np.array):
    SPACES[kind].seed(1)
    actions = [convert([SPACES[kind].sample() for _ in range(3)]) for _ in range(45)]
    with in_threads():
        theirs = vec_env.SubprocVecEnv([factory] * 3)
    ours = SubprocVecEnv([factory] * 3, workers=1)
    exchange = ours._pool.exchange
    assert_same(trajectory(wrap(ours), actions), trajectory(wrap(theirs), actions))
    return exchange.layout


@pytest.mark.parametrize(
    ("observations", "actions"),
    [
        ("frame", "discrete"),
        ("discrete", "box"),
        ("dict", "multi"),
        ("tuple", "binary"),
        ("text", "discrete"),
    ],
)
def test_trajectories_equal_the_stock_ones(observations, actions):
    compare(partial(Sampler, observations, actions), actions)


def test_dtypes_that_are_not_the_spaces_come_through_and_get_the_fast_path():
    layout = compare(
        partial(Sampler, "box", "box", odd=True), "box", convert=partial(np.array, dtype=np.float64)
    )
    assert layout.actions[0].dtype == layout.observations[0].dtype == np.float64


def test_wrappers_and_actions_in_a_list():
    compare(Sampler, "discrete", lambda envs: vec_env.VecFrameStack(vec_env.VecNormalize(envs), 2), list)


def test_attributes_methods_and_rendering():
    factories = [Sampler, lambda: gym.wrappers.TimeLimit(Sampler(), 5), Sampler]
    with closing(SubprocVecEnv(factories, workers=2)) as envs:
        assert isinstance(envs, vec_env.SubprocVecEnv)
        envs.set_attr("knob", 4, indices=[2])
        assert envs.get_attr("knob", [2, 0, -1]) == [4, 0, 4]
        assert envs.env_method("add", 1, second=2, indices=2) == [7]
        assert (envs.has_attr("knob"), envs.has_attr("nothing")) == (True, False)
        assert envs.env_is_wrapped(gym.Wrapper) == [False, True, False]
        assert envs.env_is_wrapped(Monitor) == [False] * 3
        assert envs.render().shape == (600, 600, 3)
        with pytest.raises(IndexError, match="no env 3"):
            envs.get_attr("knob", 3)
        envs.seed(0)
        assert len({each.tobytes() for each in envs.reset()}) == 3
        envs.step_async(np.zeros(3, int))
        with pytest.raises(RuntimeError, match="Finish the step"):
            envs.get_attr("knob")
    with pytest.raises(ValueError, match="closed"):
        envs.reset()


def test_a_restart_is_a_truncated_episode_and_workers_stay_free_of_torch():
    with closing(SubprocVecEnv([Faulty] * 2, restarts=1)) as envs:
        envs.reset()
        envs.step(np.zeros(2, int))
        assert envs.env_is_wrapped(Monitor) == [False] * 2
        assert envs.env_method("facts")[0][1] == []
        assert envs.get_attr("local_lambda")[0]() == 0
        envs.set_attr("fault", "os._exit", 1)
        with pytest.warns(RuntimeWarning, match="Restarting env 1"):
            observations, rewards, dones, infos = envs.step(np.zeros(2, int))
        assert (observations.tolist(), rewards.tolist(), dones.tolist()) == (
            [[2], [0]],
            [1, 0],
            [False, True],
        )
        assert_same(
            infos[1],
            {"TimeLimit.truncated": True, "terminal_observation": np.ones(1, np.float32), "restarted": True},
        )
        envs.set_attr("fault", "os._exit", 0)
        with pytest.raises(WorkerDied, match="env 0"):
            envs.step(np.zeros(2, int))


def test_ppo_learns_the_same_weights_and_checkpoints_atomically(tmp_path):
    def train(envs, callback=None):
        with closing(vec_env.VecNormalize(envs)) as normalized:
            model = sb3.PPO("MlpPolicy", normalized, n_steps=32, batch_size=32, n_epochs=1, seed=0)
            return model.learn(128, callback).policy.parameters_to_vector()

    factories = [partial(gym.make, "CartPole-v1")] * 2
    with in_threads():
        stock = vec_env.SubprocVecEnv(factories)
    callback = CheckpointCallback(64, str(tmp_path), save_vecnormalize=True)
    assert_same(train(SubprocVecEnv(factories, workers=1), callback), train(stock))
    assert sorted(each.name for each in tmp_path.iterdir()) == [
        "rl_model_128_steps.zip",
        "rl_model_vecnormalize_128_steps.pkl",
    ]
    assert sb3.PPO.load(tmp_path / "rl_model_128_steps.zip").num_timesteps == 128


def test_a_checkpoint_that_fails_halfway_leaves_no_file(tmp_path):
    class Model:
        num_timesteps = 1

        def save(self, path):
            with open(path, "w") as file:
                file.write("half")
            raise OSError("disk full")

    callback = CheckpointCallback(1, str(tmp_path))
    callback.model = Model()
    with pytest.raises(OSError, match="disk full"):
        callback.on_step()
    assert list(tmp_path.iterdir()) == []
