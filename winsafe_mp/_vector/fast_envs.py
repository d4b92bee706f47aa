"""With `fast_envs`, creating a stock subprocess vector env gives ours, if that behaves the same.

Ours are subclasses, so only the stock class's `__new__` changes. Every name for it is covered that way,
whenever it was imported, and subclasses and `isinstance` keep their meaning.
"""

from __future__ import annotations

import inspect
import multiprocessing
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any

from .._base import log
from .._base.errors import FactoryError
from .._base.options import TABLE
from .._base.own_code import PACKAGE_FOLDER
from .._base.settings import settings

_PIPES = {"remotes", "parent_pipes"}


class _Unserved(Exception):
    """Says why the stock class is needed."""


def sb3(stock: type) -> None:
    def ours() -> type:
        from ..sb3 import SubprocVecEnv

        return SubprocVecEnv

    _divert(stock, ours, lambda arguments: None)


def gymnasium(stock: type) -> None:
    def ours() -> type:
        from ..gymnasium import AsyncVectorEnv

        return AsyncVectorEnv

    _divert(stock, ours, _as_gymnasium_would)


def _as_gymnasium_would(arguments: dict[str, Any]) -> None:
    if arguments.get("worker") is not None:
        raise _Unserved("a custom worker= needs the stock pipes")
    if not arguments.get("copy", True):
        raise _Unserved("with copy=False a program may count on each step to overwrite the same array")
    arguments.setdefault("shared_memory", True)
    if arguments.get("context") is None and multiprocessing.get_start_method() == "fork":
        arguments["context"] = "fork"  # The envs may count on whatever this process holds.
    # The stock class also builds an env in this process, and the program may count on that, as for seeds.
    factories = list(arguments["env_fns"])
    if factories and callable(factories[0]):
        first = factories[0]()
        for factory in factories if arguments.get("observation_mode") == "different" else ():
            factory()
        first.close()


def _divert(stock: Any, load_ours: Callable[[], type], adapt: Callable[[dict[str, Any]], None]) -> None:
    stock_new, signature = stock.__new__, inspect.signature(stock.__init__)

    def __new__(cls: type, /, *args: Any, **kwargs: Any) -> Any:
        # Copying and unpickling give no arguments. Our own classes come here as subclasses.
        is_ours = any(each.__module__.partition(".")[0] == "winsafe_mp" for each in cls.__mro__)
        if settings.fast_envs and (args or kwargs) and not is_ours:
            try:
                ours = _our_class(stock, cls, load_ours)
                arguments = _bind(signature, ours, args, kwargs)
                adapt(arguments)
                options = (name for name, row in TABLE.items() if row.implies == "fast_envs")
                given = {name: each for name in options if (each := getattr(settings, name)) is not None}
                made = ours(**arguments, **given)
            except (_Unserved, FactoryError) as why:  # Both are raised before any process starts.
                log.tell_once(
                    f"this {cls.__name__} is left to the stock class, so fast_envs, --workers, "
                    f"--step-timeout and --restarts do not apply to it: {why}"
                )
            else:
                made._made_by_fast_envs = True  # Python is about to call `__init__` again.
                return made
        return stock_new(cls)

    __new__.__signature__ = signature  # type: ignore[attr-defined]
    stock.__new__ = staticmethod(__new__)


def _our_class(stock: type, asked_for: type, load_ours: Callable[[], type]) -> Any:
    if asked_for is not stock:
        raise _Unserved(f"it is a subclass of {stock.__name__}, which may use its pipes")
    try:
        ours = load_ours()
    except ImportError as error:
        raise _Unserved(error) from error
    home = sys.modules[stock.__module__]
    workers = {name: value for name, value in vars(home).items() if name.endswith("_worker")}
    for name, value in {**vars(stock), **workers}.items():
        if isinstance(value, FunctionType):
            if not value.__code__.co_filename.startswith((PACKAGE_FOLDER, str(home.__file__))):
                raise _Unserved(f"the program has replaced or added its {name}()")
            if _PIPES & {*value.__code__.co_names} and not name.startswith("_") and name not in vars(ours):
                raise _Unserved(f"ours lacks the {name}() of this version")
    return ours


def _bind(signature: inspect.Signature, ours: type, args: Any, kwargs: Any) -> dict[str, Any]:
    try:
        _, *given = signature.bind(None, *args, **kwargs).arguments.items()
        inspect.signature(ours.__init__).bind(None, **dict(given))  # type: ignore[misc]
    except TypeError as error:
        raise _Unserved(f"its arguments do not fit ({error})") from error
    return dict(given)
