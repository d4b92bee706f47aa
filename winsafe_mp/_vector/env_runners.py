"""What the workers of SB3 and Gymnasium each do around an env, so that the results match theirs."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

# Observation, reward, two flags, and whatever else there is to send, or None.
Result = tuple[Any, Any, Any, Any, Any]


def qualified(kind: type) -> str:
    return f"{kind.__module__.replace('__mp_main__', '__main__')}.{kind.__qualname__}"


class EnvRunner:
    """One env in a worker. The pool calls these methods by name."""

    def __init__(self, env: Any) -> None:
        self.env = env

    def step(self, action: Any) -> Result:
        raise NotImplementedError

    def reset(self, arguments: dict[str, Any]) -> Result:
        vars(self).pop("step", None)  # See `resume_in_next_step`.
        observation, info = self.env.reset(**arguments)
        return observation, 0, False, False, (info,)

    def resume(self, last_observation: Any, seed: int | None) -> Result:
        """Reset this rebuilt env, and return a truncated result for the step in which the old one failed."""
        raise NotImplementedError

    def resume_in_next_step(self, last_observation: Any, seed: int | None) -> None:
        """Reset this rebuilt env. Its next step reports the truncation, unless a reset comes first."""
        result = copy.deepcopy(self.resume(last_observation, seed))

        def step_once(action: Any) -> Result:
            del vars(self)["step"]
            return result

        vars(self)["step"] = step_once

    def describe(self) -> tuple[Any, Any]:
        return self.env.observation_space, self.env.action_space

    def get_attr(self, name: str) -> Any:
        env = self.env
        return env.get_wrapper_attr(name) if hasattr(type(env), "get_wrapper_attr") else getattr(env, name)


class SB3Runner(EnvRunner):
    def __init__(self, env: Any) -> None:
        import gymnasium

        if not isinstance(env, gymnasium.Env):  # SB3 converts an old gym env, and refuses the rest.
            from stable_baselines3.common.vec_env.patch_gym import _patch_env

            env = _patch_env(env)
        super().__init__(env)

    def step(self, action: Any) -> Result:
        observation, reward, terminated, truncated, info = self.env.step(action)
        done, timed_out = terminated or truncated, truncated and not terminated
        if not done and not info and type(info) is dict:
            return observation, reward, done, timed_out, None
        info["TimeLimit.truncated"] = timed_out
        if not done:
            return observation, reward, done, timed_out, (info,)
        info["terminal_observation"] = observation
        observation, reset_info = self.env.reset()
        return observation, reward, done, timed_out, (info, reset_info)

    def resume(self, last_observation: Any, seed: int | None) -> Result:
        observation, reset_info = self.env.reset(seed=seed)
        last = observation if last_observation is None else last_observation
        info = {"TimeLimit.truncated": True, "terminal_observation": last, "restarted": True}
        return observation, False, True, True, (info, reset_info)  # A bool keeps the rewards' dtype.

    def has_attr(self, name: str) -> bool:
        try:
            self.get_attr(name)
        except AttributeError:
            return False
        return True

    def set_attr(self, name: str, value: Any) -> None:
        setattr(self.env, name, value)

    def env_method(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self.get_attr(name)(*args, **kwargs)

    def is_wrapped(self, wrapper: str) -> bool:
        """Has the env this wrapper? Names are compared, so asking for `Monitor` does not import torch."""
        import gymnasium

        env = self.env
        while isinstance(env, gymnasium.Wrapper):
            if any(qualified(kind) == wrapper for kind in type(env).__mro__):
                return True
            env = env.env
        return False

    def render(self) -> Any:
        return self.env.render()


class GymnasiumRunner(EnvRunner):
    def __init__(self, env: Any, mode: str, reset_clears: bool) -> None:
        """`mode` is the name of an `AutoresetMode`."""
        super().__init__(env)
        self._next_step, self._same_step = mode == "NEXT_STEP", mode == "SAME_STEP"
        self._reset_clears, self._needs_reset = reset_clears, False
        self._observation: Any = None

    def step(self, action: Any) -> Result:
        if self._needs_reset:
            observation, info = self.env.reset()
            reward, terminated, truncated = 0, False, False
            self._needs_reset = False
        else:
            observation, reward, terminated, truncated, info = self.env.step(action)
            if (self._next_step or self._same_step) and (terminated or truncated):
                observation, info = self._episode_ended(observation, info)
        self._observation = observation
        return observation, reward, terminated, truncated, (info,) if info else None

    def _episode_ended(self, observation: Any, info: Any) -> tuple[Any, Any]:
        if not self._same_step:
            self._needs_reset = self._next_step
            return observation, info
        first, reset_info = self.env.reset()
        return first, {"final_info": info, "final_obs": observation, **reset_info}

    def reset(self, arguments: dict[str, Any]) -> Result:
        self._needs_reset &= not (self._reset_clears or "step" in vars(self))
        result = super().reset(arguments)
        self._observation = result[0]
        return result

    def keep(self) -> Result:
        """Repeat the last observation, as in a masked reset. Before any reset, that is zeros, as in stock."""
        if self._observation is None:
            from gymnasium.vector import utils

            space = self.env.observation_space
            zeros = utils.create_empty_array(space, n=1, fn=np.zeros)
            self._observation = next(utils.iterate(utils.batch_space(space, 1), zeros))
        return self._observation, 0, False, False, None

    def resume(self, last_observation: Any, seed: int | None) -> Result:
        first, _ = self.env.reset(seed=seed)
        last = first if last_observation is None else last_observation
        self._observation, info = self._episode_ended(last, {"restarted": True})
        return self._observation, 0, False, True, ({**info, "restarted": True},)

    def about(self) -> tuple[dict[str, Any], str | None]:
        return dict(self.env.metadata), self.env.render_mode

    def call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if name in ("reset", "step", "close"):
            raise ValueError(f"Use the vector env's own {name}(), not call({name!r}).")
        found = self.get_attr(name)
        return found(*args, **kwargs) if callable(found) else found

    def set_attr(self, name: str, value: Any) -> None:
        self.env.set_wrapper_attr(name, value)
