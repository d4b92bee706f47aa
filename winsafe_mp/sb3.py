"""Drop-in classes for Stable-Baselines3 2.x: `from winsafe_mp.sb3 import SubprocVecEnv`."""

from __future__ import annotations

import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NoReturn

import numpy as np

try:
    from stable_baselines3.common import callbacks
    from stable_baselines3.common.vec_env import VecEnv, subproc_vec_env
except ModuleNotFoundError as error:
    if error.name != "stable_baselines3":
        raise
    raise ModuleNotFoundError(
        "winsafe_mp.sb3 needs SB3: pip install stable-baselines3", name=error.name
    ) from None

from ._files.atomic_call import atomic
from ._vector.buffers import FINAL, FIRST, FLAGS
from ._vector.env_pool import START_TIMEOUT, EnvPool
from ._vector.env_runners import SB3Runner, qualified
from ._vector.exchange import Exchange, PickledResults
from ._vector.messenger import CallKind

__all__ = ["CheckpointCallback", "SubprocVecEnv"]

Indices = int | Iterable[int] | None

_OLD_STACK = getattr(subproc_vec_env, "_flatten_obs", None)  # SB3 before 2.4, which gives OrderedDicts.
_stack: Callable[[Any, Any], Any] = _OLD_STACK or subproc_vec_env._stack_obs


class SubprocVecEnv(subproc_vec_env.SubprocVecEnv):
    """SB3's `SubprocVecEnv`, with the same results, clear errors, lighter workers and faster steps.

    Args:
        env_fns: One function per env, which builds it.
        start_method: As in multiprocessing. By default, workers behave as spawned ones on every platform.
        workers: How many processes share the envs. The default is one per env; "auto" is one per core.
        start_timeout: Seconds that a worker may take to start, and each factory to return.
        step_timeout: Seconds that one env may take for a step, a reset or a call. The default is no limit.
        initializer: A function to call in each worker before its envs are built.
        restarts: How many times, in all, an env that fails or hangs is rebuilt instead of raising.
        import_main: Import the script in each worker, as the stock class does.
    """

    def __init__(
        self,
        env_fns: Sequence[Callable[[], Any]],
        start_method: str | None = None,
        *,
        workers: int | Literal["auto"] | None = None,
        start_timeout: float | None = START_TIMEOUT,
        step_timeout: float | None = None,
        initializer: Callable[[], object] | None = None,
        restarts: int = 0,
        import_main: bool = False,
    ) -> None:
        if vars(self).pop("_made_by_fast_envs", False):
            return
        self.waiting = self.closed = False
        pool = self._pool = EnvPool(
            *(self, env_fns, SB3Runner, start_method),
            workers=workers,
            start_timeout=start_timeout,
            step_timeout=step_timeout,
            initializer=initializer,
            restarts=restarts,
            import_main=import_main,
            interrupt_is_death=True,  # The stock worker exits, which gives an EOFError.
        )
        self.processes = pool.processes
        try:
            observation_space, action_space = pool.spaces[0]
            pool.share(observation_space, action_space, depth=1, cast=False)
            VecEnv.__init__(self, pool.count, observation_space, action_space)
        except BaseException:
            pool.close()
            raise

    @property
    def remotes(self) -> NoReturn:
        raise AttributeError(
            "winsafe_mp's SubprocVecEnv has no pipes, so no `remotes`. Use get_attr(), set_attr() or "
            "env_method() with indices=, or use SB3's own class, without fast_envs."
        )

    def step_async(self, actions: Any) -> None:
        self._pool.step_async(actions, iter)
        self.waiting = True

    def step_wait(self) -> Any:
        pool = self._pool
        if not pool.can_wait_for(CallKind.STEP):
            raise RuntimeError("step_wait() was called without step_async() before it.")
        exchange = pool.exchange
        try:
            answers = pool.wait()
        finally:
            self.waiting = False
        buffers = exchange.buffers
        codes = buffers.flags.tobytes()
        if answers.scalars:
            each_reward, each_done, each_timed_out = exchange.scalars(answers)
            rewards, dones = np.stack(each_reward), np.stack(each_done)
            infos = [{"TimeLimit.truncated": each} for each in each_timed_out]
        else:
            rewards, dones = buffers.rewards.astype(exchange.reward_dtype()), buffers.flagged(FIRST)
            infos = [{"TimeLimit.truncated": FLAGS[code]} for code in codes]
        if answers.extras or max(codes) >= FINAL:
            for index, info in exchange.infos(answers).items():
                infos[index] = info
            reset_infos = list(self.reset_infos)
            for index, code in enumerate(codes):
                if code & FINAL:
                    infos[index]["terminal_observation"] = buffers.finals[0][index, ...].copy()
                    reset_infos[index] = {}
            for index, extra in answers.extras.items():
                if len(extra) == 2:
                    reset_infos[index] = extra[1]
            self.reset_infos = tuple(reset_infos)  # type: ignore[assignment]
        return self._observations(exchange, answers), rewards, dones, tuple(infos)

    def reset(self) -> Any:
        options = getattr(self, "_options", [None] * self.num_envs)  # SB3 2.0 and 2.1 have none.
        self.waiting = False
        self._pool.reset_async(
            [
                {"seed": self._seeds[index], **({"options": each} if each else {})}
                for index, each in enumerate(options[: self.num_envs])
            ]
        )
        exchange, answers = self._pool.exchange, self._pool.wait()
        infos = exchange.infos(answers)
        self.reset_infos = tuple(infos[index] for index in range(self.num_envs))  # type: ignore[assignment]
        self._reset_seeds()
        if hasattr(self, "_reset_options"):
            self._reset_options()
        return self._observations(exchange, answers)

    def _observations(self, exchange: Exchange, answers: PickledResults) -> Any:
        if not answers.observations:
            batch = exchange.batch()
            return OrderedDict(batch) if _OLD_STACK and type(batch) is dict else batch
        batch = _stack(exchange.rows(answers.observations), self.observation_space)
        if len(answers.observations) == self.num_envs:
            exchange.notice_observations(batch)
        return batch

    def close(self, timeout: float | None = None) -> None:
        """Close every env, allowing each `timeout` seconds (default: 20), and end the workers."""
        self.closed, self.waiting = True, False
        self._pool.close(timeout)

    def _call(self, method: str, arguments: tuple[Any, ...], indices: Indices, doing: str) -> list[Any]:
        if self.waiting:
            raise RuntimeError(
                f"{doing} was called between step_async() and step_wait(). Finish the step first."
            )
        if indices is None:
            indices = range(self._pool.count)
        return self._pool.call(
            method, arguments, indices if isinstance(indices, Iterable) else [indices], doing
        )

    def get_images(self) -> Sequence[Any]:
        if self.render_mode != "rgb_array":
            warnings.warn(
                f"The render mode is {self.render_mode}, but get_images() needs `rgb_array`.", stacklevel=2
            )
            return [None] * self.num_envs
        return self._call("render", (), None, "render()")

    def has_attr(self, attr_name: str) -> bool:
        return all(self._call("has_attr", (attr_name,), None, f"has_attr({attr_name!r})"))

    def get_attr(self, attr_name: str, indices: Indices = None) -> list[Any]:
        return self._call("get_attr", (attr_name,), indices, f"get_attr({attr_name!r})")

    def set_attr(self, attr_name: str, value: Any, indices: Indices = None) -> None:
        self._call("set_attr", (attr_name, value), indices, f"set_attr({attr_name!r})")

    def env_method(
        self, method_name: str, *method_args: Any, indices: Indices = None, **method_kwargs: Any
    ) -> list[Any]:
        arguments = (method_name, method_args, method_kwargs)
        return self._call("env_method", arguments, indices, f"env_method({method_name!r})")

    def env_is_wrapped(self, wrapper_class: type, indices: Indices = None) -> list[bool]:
        return self._call("is_wrapped", (qualified(wrapper_class),), indices, "env_is_wrapped()")


class CheckpointCallback(callbacks.CheckpointCallback):
    """SB3's `CheckpointCallback`, whose files appear whole or not at all, and wait out a hold."""

    def _on_step(self) -> bool:
        model = self.model
        self.model = _AtomicSaves(model)  # type: ignore[assignment]
        try:
            return super()._on_step()
        finally:
            self.model = model


class _AtomicSaves:
    """Stands in for a model, or its `VecNormalize`, while the stock callback saves it."""

    def __init__(self, inner: Any) -> None:
        self._inner = inner

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._inner, name)
        if name == "get_vec_normalize_env":
            return lambda: None if value() is None else _AtomicSaves(value())
        return atomic(value) if name in ("save", "save_replay_buffer") else value
