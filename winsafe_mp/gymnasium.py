"""A drop-in `AsyncVectorEnv` for Gymnasium 1.x: `from winsafe_mp.gymnasium import AsyncVectorEnv`."""

from __future__ import annotations

import multiprocessing
from collections.abc import Callable, Sequence
from functools import partial
from types import MethodType
from typing import Any, Literal, NoReturn, TypeVar

import numpy as np

try:
    import gymnasium
except ModuleNotFoundError as error:
    if error.name != "gymnasium":
        raise
    raise ModuleNotFoundError(
        "winsafe_mp.gymnasium needs it: pip install gymnasium", name=error.name
    ) from None

if int(gymnasium.__version__.split(".")[0]) < 1:
    raise ImportError(
        f"winsafe_mp.gymnasium needs Gymnasium 1.0 or later, and this is {gymnasium.__version__}."
    )

from gymnasium.error import CustomSpaceError
from gymnasium.vector import async_vector_env, utils
from gymnasium.vector.async_vector_env import AsyncState

from ._vector.buffers import FIRST, INFO, SECOND
from ._vector.env_pool import START_TIMEOUT, EnvPool
from ._vector.env_runners import GymnasiumRunner
from ._vector.exchange import PickledResults
from ._vector.group import NotYet
from ._vector.messenger import CallKind

__all__ = ["AsyncVectorEnv"]

T = TypeVar("T")

_Stock: Any = async_vector_env.AsyncVectorEnv
_MODES: Any = getattr(gymnasium.vector, "AutoresetMode", None)  # Gymnasium 1.0 has the one mode only.
_NEXT_STEP: Any = _MODES.NEXT_STEP if _MODES else "NextStep"
# Kept as globals, since reading a member of an enum takes as long as copying a small array.
_IDLE, _STEPPING = AsyncState.DEFAULT, AsyncState.WAITING_STEP
_ADD_INFO = gymnasium.vector.VectorEnv._add_info
_CALL_KINDS = {"step": CallKind.STEP, "reset": CallKind.RESET, "call": CallKind.OTHER}  # By `AsyncState`.
_REPLACED = ("reset_async", "reset_wait", "step_async", "step_wait", "call_async", "call_wait", "set_attr")


class AsyncVectorEnv(async_vector_env.AsyncVectorEnv):  # type: ignore[type-arg, unused-ignore]
    """Gymnasium's `AsyncVectorEnv`, with the same results, clear errors, lighter workers and faster steps.

    The keyword-only arguments are those of `winsafe_mp.sb3.SubprocVecEnv`. Of the stock ones:

    Args:
        shared_memory: By default, on for every space that allows it.
        copy: Makes no difference: returned arrays are never overwritten.
        context: The start method. By default, workers behave as spawned ones on every platform.
        daemon: Makes no difference: envs may start processes, and workers end with this process.
        worker: A custom worker speaks the stock protocol, so with one this behaves as the stock class.
    """

    def __init__(
        self,
        env_fns: Sequence[Callable[[], Any]],
        shared_memory: bool | None = None,
        copy: bool = True,
        context: str | None = None,
        daemon: bool = True,
        worker: Callable[..., None] | None = None,
        observation_mode: Any = "same",
        autoreset_mode: Any = _NEXT_STEP,
        max_concurrency: int | None = None,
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
        if worker is not None:
            if workers or step_timeout or initializer or restarts:
                raise ValueError(
                    "workers=, step_timeout=, initializer= and restarts= cannot go with worker=."
                )
            newer = {
                "observation_mode": (observation_mode, "same"),
                "max_concurrency": (max_concurrency, None),
            }
            newer["autoreset_mode"] = autoreset_mode, _NEXT_STEP
            given = {name: value for name, (value, default) in newer.items() if value != default}
            for name in (*_REPLACED, "close_extras"):
                setattr(self, name, MethodType(getattr(_Stock, name), self))
            _Stock.__init__(self, env_fns, shared_memory is not False, copy, context, daemon, worker, **given)
            return
        self.env_fns, self.shared_memory, self.copy = env_fns, shared_memory is not False, copy
        self.context, self.daemon, self.worker = context, daemon, worker
        self.observation_mode, self.max_concurrency = observation_mode, max_concurrency
        self.autoreset_mode = _MODES(autoreset_mode) if _MODES else autoreset_mode
        _check_arguments(observation_mode, autoreset_mode, max_concurrency)
        mode = self.autoreset_mode.name if _MODES else "NEXT_STEP"
        # Without shared memory, the stock worker's `reset()` leaves a pending autoreset in place.
        runner = partial(GymnasiumRunner, mode=mode, reset_clears=self.shared_memory)
        with utils.clear_mpi_env_vars():
            self._pool = EnvPool(
                *(self, env_fns, runner, context),
                workers=workers,
                start_timeout=start_timeout,
                step_timeout=step_timeout,
                initializer=initializer,
                restarts=restarts,
                import_main=import_main,
                concurrency=max_concurrency and int(max_concurrency),
            )
        self._state, self.num_envs = _IDLE, self._pool.count
        self.processes, self.parent_pipes = self._pool.processes, []
        try:
            self._adopt_spaces(demanded=shared_memory is True)
        except BaseException:
            self.close()
            raise

    def _adopt_spaces(self, *, demanded: bool) -> None:
        pool = self._pool
        mode: Any = self.observation_mode
        single, self.single_action_space = pool.spaces[0]
        self.action_space = utils.batch_space(self.single_action_space, self.num_envs)
        if mode == "same":
            self.observation_space = utils.batch_space(single, self.num_envs)
        elif mode == "different":
            self.observation_space = utils.batch_differing_spaces([each for each, _ in pool.spaces])
        else:
            self.observation_space, single = mode
        self.single_observation_space = single
        if demanded:
            _require_fixed_size(single)
        _check_spaces(pool.spaces, single, same=mode == "same")
        pool.share(single, self.single_action_space, depth=float("inf"), cast=self.shared_memory)
        self.metadata, self.render_mode = pool.call("about", (), [0], "the reading of metadata")[0]
        if _MODES:
            self.metadata["autoreset_mode"] = self.autoreset_mode
        self._split = partial(utils.iterate, self.action_space)

    def _refuse(self, method: str, *arguments: object) -> NoReturn:
        """Have the stock class raise its own error for a call that is out of order or malformed."""
        getattr(_Stock, method)(self, *arguments)
        raise ValueError(f"{method}() cannot take these arguments: {arguments!r}")

    def _ready(self) -> bool:
        return not self.closed and self._state is _IDLE

    def _finish(self, state: AsyncState, wait: Callable[[float | None], T], timeout: float | None) -> T:
        kind = state._value_
        if self.closed or not self._pool.can_wait_for(_CALL_KINDS[kind]):
            self._refuse(f"{kind}_wait", timeout)
        try:
            self._state = state
            return wait(timeout)
        except NotYet:
            message = f"{kind}_wait() timed out after {timeout} s. The envs are still working."
            raise multiprocessing.TimeoutError(message) from None
        finally:
            self._state = _IDLE

    def reset_async(self, seed: Any = None, options: dict[str, Any] | None = None) -> None:
        if seed is None or isinstance(seed, (int, np.integer)):
            seed = [None if seed is None else int(seed) + index for index in range(self.num_envs)]
        mask: Any = (options or {}).get("reset_mask", np.ones(self.num_envs, np.bool_))
        usable = isinstance(mask, np.ndarray) and (mask.shape, mask.dtype) == ((self.num_envs,), np.bool_)
        if not (self._ready() and len(seed) == self.num_envs and usable and mask.any()):
            self._refuse("reset_async", seed, options)
        if options:
            options.pop("reset_mask", None)  # From the caller's own dict, as the stock class does.
        self._pool.reset_async(
            [{"seed": each, "options": options} if mask[index] else None for index, each in enumerate(seed)]
        )
        self._state = AsyncState.WAITING_RESET

    def reset_wait(self, timeout: float | None = None) -> Any:
        answers = self._finish(AsyncState.WAITING_RESET, self._pool.wait, timeout)
        return self._observations(answers), self._infos(answers)

    def step_async(self, actions: Any) -> None:
        if not self._ready():
            self._refuse("step_async", actions)
        self._pool.step_async(actions, self._split)
        self._state = _STEPPING

    def step_wait(self, timeout: float | None = None) -> Any:
        answers = self._finish(_STEPPING, self._pool.wait, timeout)
        if answers.scalars:
            columns: Any = zip(
                self._pool.exchange.scalars(answers), (np.float64, np.bool_, np.bool_), strict=True
            )
            rewards, terminated, truncated = (np.array(column, dtype=dtype) for column, dtype in columns)
        else:
            buffers = self._pool.exchange.buffers
            rewards = buffers.rewards.copy()
            terminated, truncated = buffers.flagged(FIRST), buffers.flagged(SECOND)
        return self._observations(answers), rewards, terminated, truncated, self._infos(answers)

    def _observations(self, answers: PickledResults) -> Any:
        if not answers.observations:
            return self._pool.exchange.batch()
        space = self.single_observation_space
        batch: Any = utils.create_empty_array(space, n=self.num_envs)
        return utils.concatenate(space, self._pool.exchange.rows(answers.observations), batch)

    def _infos(self, answers: PickledResults) -> dict[str, Any]:
        exchange = self._pool.exchange
        if not (answers.extras or exchange.layout.info):
            return {}
        if type(self)._add_info is _ADD_INFO and (infos := self._infos_by_column(answers)) is not None:
            return infos
        infos = {}
        for index, info in sorted(exchange.infos(answers).items()):
            infos = self._add_info(infos, info, index)
        return infos

    def _infos_by_column(self, answers: PickledResults) -> dict[str, Any] | None:
        """Give what `_add_info` would, with one copy per key for the infos in shared memory, or else None."""
        buffers = self._pool.exchange.buffers
        stored = buffers.flagged(INFO)
        missing = [index for index, flags in enumerate(buffers.flags.tobytes()) if not flags & INFO]
        if len(missing) == len(stored):
            return None
        columns = {}
        for (key, kind, _), column in zip(buffers.layout.info, buffers.infos):  # noqa: B905
            if kind is np.bool_:  # Gymnasium keeps these as objects.
                return None
            columns[key] = column = column.copy()
            columns[f"_{key}"] = stored.copy()
            for index in missing:
                column[index] = 0
        if not answers.extras:
            return columns
        # The first env that has a key decides the key's place, and the type of its array.
        first, pickled = stored.argmax(), sorted(answers.extras.items())
        infos: dict[str, Any] = {}
        for index, extra in pickled:
            if index < first:
                infos = self._add_info(infos, extra[0], index)
        for key, column in columns.items():
            earlier = infos.setdefault(key, column)
            if earlier is not column:
                if type(earlier) is dict or (earlier.dtype, earlier.shape) != (column.dtype, column.shape):
                    return None
                column[:first], infos[key] = earlier[:first], column
        for index, extra in pickled:
            if index > first:
                infos = self._add_info(infos, extra[0], index)
        return infos

    def call_async(self, name: str, /, *args: Any, **kwargs: Any) -> None:
        if not self._ready():
            self._refuse("call_async", name)
        arguments = (name, args, kwargs)
        self._pool.call_async(
            "call", ((index, arguments) for index in range(self.num_envs)), f"call({name!r})"
        )
        self._state = AsyncState.WAITING_CALL

    def call_wait(self, timeout: float | None = None) -> tuple[Any, ...]:
        return tuple(self._finish(AsyncState.WAITING_CALL, self._pool.call_wait, timeout))

    def set_attr(self, name: str, values: Any) -> None:
        if not isinstance(values, (list, tuple)):
            values = [values] * self.num_envs
        if not self._ready() or len(values) != self.num_envs:
            self._refuse("set_attr", name, values)
        calls = ((index, (name, value)) for index, value in enumerate(values))
        self._pool.call_async("set_attr", calls, f"set_attr({name!r})")
        self._pool.call_wait()

    def close_extras(self, timeout: float | None = None, terminate: bool = False) -> None:  # type: ignore[override, unused-ignore]
        """Close every env, allowing each `timeout` seconds (default: 20, or 1 with `terminate`)."""
        self._state = _IDLE
        self._pool.close(1.0 if terminate else timeout)

    def __del__(self) -> None:
        if getattr(self, "worker", None) is not None:  # Otherwise the pool's own finalizer closes the envs.
            _Stock.__del__(self)


def _check_arguments(observation_mode: Any, autoreset_mode: Any, max_concurrency: Any) -> None:
    is_pair = isinstance(observation_mode, tuple) and len(observation_mode) == 2
    if not (observation_mode in ("same", "different") or is_pair):
        raise ValueError(f"observation_mode is 'same', 'different' or two spaces, not {observation_mode!r}.")
    if is_pair and not all(isinstance(each, gymnasium.Space) for each in observation_mode):
        raise TypeError(f"observation_mode needs the batch's space and one env's, not {observation_mode!r}.")
    if not _MODES and autoreset_mode != _NEXT_STEP:
        raise ValueError("Other autoreset modes than the next step need Gymnasium 1.1 or later.")
    is_count = isinstance(max_concurrency, (int, np.integer)) and max_concurrency > 0
    if max_concurrency is not None and not is_count:
        raise ValueError(f"max_concurrency must be a positive integer or None, not {max_concurrency!r}.")


def _require_fixed_size(space: Any) -> None:
    try:
        utils.create_shared_memory(space, n=1)
    except (CustomSpaceError, TypeError) as error:
        raise (TypeError if isinstance(error, TypeError) else ValueError)(
            f"shared_memory=True cannot be used with the observation space {space}, whose values have no "
            "fixed size. Leave the argument out, or pass shared_memory=False, to have them pickled. "
            f"Gymnasium says: {error}"
        ) from error


def _check_spaces(spaces: Sequence[tuple[Any, Any]], single: Any, *, same: bool) -> None:
    for index, (observation_space, action_space) in enumerate(spaces):
        if same and index and observation_space != single:
            raise RuntimeError(
                f"Env {index} has the observation space {observation_space}, but env 0 has {single}. "
                "To allow different bounds, pass observation_mode='different'."
            )
        if not same and not gymnasium.spaces.utils.is_space_dtype_shape_equiv(single, observation_space):
            raise RuntimeError(
                f"The observation space of env {index}, {observation_space}, must have the shape and dtype "
                f"of {single}."
            )
        if index and action_space != spaces[0][1]:
            raise RuntimeError(
                f"Env {index} has the action space {action_space}, but env 0 has {spaces[0][1]}. "
                "Actions can be batched only if all action spaces are equal."
            )
