"""The table of the state of installed libraries that a worker gets. All their other state is as imported.

Each row is a function. It is given its module in the parent, and yields the calls for the worker to make.
"""

from __future__ import annotations

import contextlib
import functools
import io
import signal
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from .._base import log
from .._base.import_hook import when_imported
from .._base.own_code import is_own_module
from .._base.patching import find
from .._base.threads import own_handlers
from .._pickling.objects import ATOMS
from .._pickling.substitutes import Call

CONTAINERS = (dict, list, set)


def on_import(module: str, function: Callable[..., object], *arguments: object) -> Call:
    """Have the worker call `function(*arguments, module)` once it has imported the module, if ever."""
    return Call(when_imported, module, functools.partial(function, *arguments))


def is_plain(value: Any, depth: int) -> bool:
    if type(value).__name__ in ("Namespace", "SimpleNamespace"):
        value = vars(value)
    if type(value) in (*CONTAINERS, tuple):
        parts = [*value, *value.values()] if type(value) is dict else value
        return depth > 0 and len(value) < 1000 and all(is_plain(each, depth - 1) for each in parts)
    if type(value).__module__ == "numpy" and hasattr(type(value), "tobytes"):  # An array or a scalar.
        return bool(value.size < 1000 and not value.dtype.hasobject)
    return type(value) in ATOMS


def _sys(module: Any) -> Iterator[Call]:
    yield Call(sys.setrecursionlimit, sys.getrecursionlimit())
    for name in ("stdout", "stderr"):
        if type(stream := getattr(sys, name)) is io.TextIOWrapper:
            options = {key: getattr(stream, key) for key in ("encoding", "errors", "line_buffering")}
            yield Call(_set_stream, name, stream is getattr(sys, f"__{name}__"), options)


def _set_stream(name: str, is_original: bool, options: dict[str, Any]) -> None:
    if is_original:
        setattr(sys, name, getattr(sys, f"__{name}__"))
    if type(stream := getattr(sys, name)) is io.TextIOWrapper:
        stream.reconfigure(**options)


def _copyreg(copyreg: Any) -> Iterator[Call]:
    for kind, reducer in list(copyreg.dispatch_table.items()):
        if is_own_module(getattr(reducer, "__module__", None)):
            yield Call(copyreg.pickle, kind, reducer)


def _numpy(numpy: Any) -> Iterator[Call]:
    yield on_import("numpy", _call, "seterr", (), numpy.geterr())
    yield on_import("numpy", _set_print_options, numpy.get_printoptions())


def _set_print_options(options: dict[str, Any], numpy: Any) -> None:
    numpy.set_printoptions(**{name: each for name, each in options.items() if name != "override_repr"})


def _is_seeded(module: Any) -> bool:
    if module.__name__ == "numpy.random":  # Seeding it drops the entropy that it began with.
        return module.mtrand._rand._bit_generator._seed_seq is None
    on_gpu = getattr(module.cuda._lazy_seed_tracker, "manual_seed_all_cb", None)
    return bool(module.initial_seed() < 2**32 or on_gpu)


@contextlib.contextmanager
def keeping_seeds() -> Iterator[None]:
    rows = (
        ("random", "getstate", "setstate"),
        ("numpy.random", "get_state", "set_state"),
        ("torch", "get_rng_state", "set_rng_state"),
    )
    with contextlib.ExitStack() as put_back:
        for name, get_state, set_state in rows:
            if (module := sys.modules.get(name)) and (name == "random" or _is_seeded(module)):
                put_back.callback(find(module, set_state), find(module, get_state)())
        yield


def _numpy_random(random: Any) -> Iterator[Call]:
    if _is_seeded(random):  # An unseeded one stays fresh, so that workers differ.
        yield on_import("numpy.random", _call, "set_state", (random.get_state(legacy=False),), {})


def _torch(torch: Any) -> Iterator[Call]:
    state = (torch.initial_seed(), bytes(torch.get_rng_state().tolist())) if _is_seeded(torch) else None
    dtype = str(torch.get_default_dtype()).removeprefix("torch.")
    yield on_import("torch", _set_torch, state, dtype, torch.get_num_threads(), torch.is_grad_enabled())
    cudnn = {name: getattr(torch.backends.cudnn, name) for name in ("enabled", "benchmark", "deterministic")}
    only_warns = torch.is_deterministic_algorithms_warn_only_enabled()
    yield on_import("torch", _set_algorithms, cudnn, torch.are_deterministic_algorithms_enabled(), only_warns)


def _set_algorithms(cudnn: dict[str, bool], deterministic: bool, only_warns: bool, torch: Any) -> None:
    for name, value in cudnn.items():
        setattr(torch.backends.cudnn, name, value)
    if deterministic != torch.are_deterministic_algorithms_enabled():  # Setting it imports much of torch.
        torch.use_deterministic_algorithms(deterministic, warn_only=only_warns)


def _set_torch(
    state: tuple[int, bytes] | None, dtype: str, threads: int, with_grad: bool, torch: Any
) -> None:
    from .._base.settings import settings

    if state:
        torch.manual_seed(state[0])
        torch.set_rng_state(torch.tensor(list(state[1]), dtype=torch.uint8))
    torch.set_default_dtype(getattr(torch, dtype))
    torch.set_grad_enabled(with_grad)
    if not settings.threads_are_capped and torch.get_num_threads() != threads:
        torch.set_num_threads(threads)


def _matplotlib(matplotlib: Any) -> Iterator[Call]:
    now, first = dict(dict.items(matplotlib.rcParams)), dict(dict.items(matplotlib.rcParamsOrig))
    changed = {
        name: each for name, each in now.items() if is_plain(each, 1) and repr(each) != repr(first.get(name))
    }
    yield on_import("matplotlib", _call, "rcParams.update", (changed,), {})


def _pandas(pandas: Any) -> Iterator[Call]:
    config = pandas._config.config
    for name, option in config._registered_options.items():
        value = functools.reduce(dict.get, name.split("."), config._global_config)
        if type(value) in ATOMS and value != option.defval:
            yield on_import("pandas", _call, "set_option", (name, value), {})


def _absl(flags: Any) -> Iterator[Call]:
    if flags.FLAGS.is_parsed():
        homes = flags.FLAGS.flags_by_module_dict()
        # absl lists the script's flags under its path, which is no module's name.
        own = (home for home in homes if home not in sys.modules or is_own_module(home))
        own_flags = {each.name for home in own for each in homes[home]}
        yield on_import("absl.flags", _set_flags, flags.FLAGS.flag_values_dict(), own_flags)


def _set_flags(values: dict[str, object], own: set[str], flags: Any) -> None:
    for name, value in values.items():
        if name in own and name not in flags.FLAGS:
            flags.DEFINE(flags.ArgumentParser(), name, None, "")
        if name in flags.FLAGS:
            flags.FLAGS[name].value = value
    flags.FLAGS.mark_as_parsed()


def _call(name: str, arguments: tuple[object, ...], keywords: dict[str, object], module: object) -> None:
    find(module, name)(*arguments, **keywords)


def _warnings(module: Any) -> Iterator[Call]:
    def by_name(category: Any) -> object:  # So that the worker need not import a library for it.
        return (
            category if is_own_module(category.__module__) else (category.__module__, category.__qualname__)
        )

    yield Call(_set_filters, [(*each[:2], by_name(each[2]), *each[3:]) for each in warnings.filters])


def _set_filters(filters: list[tuple[Any, ...]]) -> None:
    def class_of(category: Any) -> object:
        return (
            getattr(sys.modules.get(category[0]), category[1], None) if type(category) is tuple else category
        )

    warnings.resetwarnings()
    warnings.filters.extend((*each[:2], found, *each[3:]) for each in filters if (found := class_of(each[2])))  # type: ignore[attr-defined]


def _signals(module: Any) -> Iterator[Call]:
    return (Call(_set_handler, number, handler) for number, handler in own_handlers().items())


def _set_handler(number: int, handler: Any) -> None:
    try:
        signal.signal(number, handler)
    except ValueError as error:  # Another thread was the first to need the script.
        log.tell_parent(f"a worker lacks the program's handler of signal {number}: {error}")


def _logging(logging: Any) -> Iterator[Call]:
    yield Call(logging.captureWarnings, logging._warnings_showwarning is not None)
    yield Call(logging.disable, logging.root.manager.disable)
    yield from (Call(logging.addLevelName, *pair) for pair in logging._levelToName.items())
    for logger in (logging.root, *list(logging.root.manager.loggerDict.values())):
        if isinstance(logger, logging.Logger):
            state = {"level": logger.level, "propagate": logger.propagate, "disabled": logger.disabled}
            everything = {**state, "handlers": logger.handlers, "filters": logger.filters}
            package = logger.name.partition(".")[0]
            if package not in sys.modules or is_own_module(package):
                yield Call(_set_logger, logger, everything)
            elif _has_plain_handlers(logger):  # Once more after the library's import, which may add its own.
                yield Call(_set_logger, logger, everything)
                yield on_import(package, _set_logger, logger, everything)
            elif logger.level or logger.disabled:
                yield Call(_set_logger, logger, state)


def _has_plain_handlers(logger: Any) -> bool:
    """Does it write anywhere, and can the worker get its handlers without importing a library?"""
    handlers = [each for each in logger.handlers if type(each).__name__ != "NullHandler"]
    parts = [
        *handlers,
        *logger.filters,
        *(part for each in handlers for part in (each.formatter, *each.filters)),
    ]
    homes = {type(each).__module__ for each in parts if each is not None}
    return bool(homes) and all(each.partition(".")[0] == "logging" or is_own_module(each) for each in homes)


def _set_logger(logger: Any, state: dict[str, Any], library: object = None) -> None:
    vars(logger).update(state, handlers=list(state.get("handlers", logger.handlers)))
    logger.setLevel(logger.level)  # This clears the loggers' cache of enabled levels.


TABLE: dict[str, Callable[[Any], Iterable[Call]]] = {
    "sys": _sys,
    "copyreg": _copyreg,
    "numpy": _numpy,
    "numpy.random": _numpy_random,
    "torch": _torch,
    "matplotlib": _matplotlib,
    "pandas": _pandas,
    "absl.flags": _absl,
    "warnings": _warnings,
    "signal": _signals,
    "logging": _logging,
}
