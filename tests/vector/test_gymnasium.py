import inspect
import multiprocessing
from contextlib import closing
from functools import partial

import numpy as np
import pytest

gym = pytest.importorskip("gymnasium", minversion="1.0")

from winsafe_mp.gymnasium import AsyncVectorEnv  # noqa: E402

from .envs import Faulty, Sampler, Talkative, assert_same, closed  # noqa: E402
from .stock import in_threads  # noqa: E402

HAS_MODES = hasattr(gym.vector, "AutoresetMode")
with_modes = pytest.mark.skipif(not HAS_MODES, reason="Gymnasium 1.0 has one autoreset mode")


def trajectory(envs, masked=False):
    """Returned values are kept, not copied, so a later overwrite would show as a difference."""
    with closing(envs):
        envs.action_space.seed(1)
        results = [envs.reset(seed=7)]
        for step in range(45):
            results.append(envs.step(envs.action_space.sample()))
            done = results[-1][2] | results[-1][3]
            if masked and done.any():
                results.append(envs.reset(options={"reset_mask": done}))
            elif step == 30 and not done.any():
                results.append(envs.reset(options={"level": 2}))
        return results


def compare(factory, *, masked=False, wrap=lambda envs: envs, ours=None, **options):
    with in_threads():
        theirs = gym.vector.AsyncVectorEnv([factory] * 3, **options)
    mine = AsyncVectorEnv([factory] * 3, **{**options, "workers": 1, **(ours or {})})
    for name in ("observation_space", "action_space", "single_action_space", "render_mode", "num_envs"):
        assert getattr(mine, name) == getattr(theirs, name)
    assert_same(trajectory(wrap(mine), masked), trajectory(wrap(theirs), masked))


@pytest.mark.parametrize(
    ("observations", "actions"),
    [("box", "box"), ("frame", "multi"), ("discrete", "binary"), ("nested", "nested"), ("tuple", "dict")],
)
def test_trajectories_equal_the_stock_ones(observations, actions):
    compare(partial(Sampler, observations, actions), ours={"workers": None if actions == "box" else 1})


@pytest.mark.parametrize("observations", ["text", "graph"])
def test_other_spaces_are_pickled(observations):
    compare(partial(Sampler, observations, "text"), shared_memory=False, ours={"shared_memory": None})


def test_a_dtype_that_is_not_the_spaces_is_cast_as_the_stock_class_does():
    compare(partial(Sampler, odd=True))
    compare(partial(Sampler, odd=True), shared_memory=False)


@with_modes
@pytest.mark.parametrize("mode", ["SameStep", "Disabled"])
def test_the_other_autoreset_modes(mode):
    compare(partial(Sampler, "frame"), autoreset_mode=mode, masked=mode == "Disabled", ours={"workers": 2})


def test_a_regular_info_is_not_pickled():
    with closing(AsyncVectorEnv([Talkative] * 4, workers=1)) as envs:
        envs.reset(seed=0)
        for _ in range(40):
            envs.step(np.zeros(4, int))
        assert [each.key for each in envs._pool.exchange.layout.info] == ["x", "y", "on"]


def test_vector_wrappers():
    wrappers = gym.wrappers.vector
    compare(Sampler, wrap=lambda envs: wrappers.NormalizeReward(wrappers.NormalizeObservation(envs)))


def test_it_is_a_drop_in():
    ours, theirs = (
        list(inspect.signature(each).parameters) for each in (AsyncVectorEnv, gym.vector.AsyncVectorEnv)
    )
    assert issubclass(AsyncVectorEnv, gym.vector.AsyncVectorEnv)
    assert ours[: len(theirs)] == theirs


def test_calls_attributes_and_the_order_of_calls():
    with closing(AsyncVectorEnv([Sampler] * 3, workers=2)) as envs:
        envs.set_attr("knob", [1, 2, 3])
        assert envs.call("add", 10, second=100) == (111, 112, 113)
        assert [frame.mean() for frame in envs.render()] == [1, 2, 3]
        envs.set_attr("knob", np.ones(100_000))
        assert [each.sum() for each in envs.get_attr("knob")] == [100_000] * 3
        with pytest.raises(gym.error.NoAsyncCallError):
            envs.step_wait()
        envs.reset_async()
        with pytest.raises(gym.error.AlreadyPendingCallError):
            envs.step([0, 0, 0])
        envs.reset_wait()
        with pytest.raises(ValueError, match="3 envs, and got 2"):
            envs.step(np.zeros(2, int))
        with pytest.raises(ValueError, match="own step"):
            envs.call("step", 0)
        assert envs.step([0, 0, 0])[0].shape == (3, 3)
    with pytest.raises(gym.error.ClosedEnvironmentError):
        envs.reset()


def test_a_wait_times_out_and_close_interrupts_the_step(tmp_path):
    envs = AsyncVectorEnv([partial(Faulty, tmp_path, fault="sleep")])
    envs.step_async(np.zeros(1, int))
    with pytest.raises(multiprocessing.TimeoutError):
        envs.step_wait(0.05)
    envs.close()
    assert closed(tmp_path) == [0]


def test_shared_memory_cannot_be_demanded_for_a_graph():
    with pytest.raises((TypeError, ValueError), match="no fixed size"):
        AsyncVectorEnv([partial(Sampler, "graph")], shared_memory=True)


def test_spaces_that_differ_are_refused_by_index():
    with pytest.raises(RuntimeError, match="Env 1 has the observation space"):
        AsyncVectorEnv([Sampler, partial(Sampler, "frame")], workers=1)


def test_a_custom_worker_gets_the_stock_class():
    with in_threads():
        envs = AsyncVectorEnv([Faulty], worker=gym.vector.async_vector_env._async_worker)
    with closing(envs):
        envs.reset()
        assert envs.step([0])[0].tolist() == [[1]]
        assert len(envs.parent_pipes) == 1
