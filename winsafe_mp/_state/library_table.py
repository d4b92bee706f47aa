"""The table of the state of installed libraries that a worker gets. All their other state is as imported.

Each row is a function. It is given its module in the parent, and yields the calls for the worker to make.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import io
import pickle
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
from . import sigterm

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
    yield Call(sys.setswitchinterval, sys.getswitchinterval() + 5e-7)  # It rounds down to microseconds.
    for name in ("recursionlimit", "_int_max_str_digits"):
        if hasattr(sys, f"get{name}"):
            yield Call(getattr(sys, f"set{name}"), getattr(sys, f"get{name}")())
    for name in ("stdout", "stderr"):
        if type(stream := getattr(sys, name)) is io.TextIOWrapper:
            options = {key: getattr(stream, key) for key in ("encoding", "errors", "line_buffering")}
            yield Call(_set_stream, name, stream is getattr(sys, f"__{name}__"), options)


def _set_stream(name: str, is_original: bool, options: dict[str, Any]) -> None:
    if is_original:
        setattr(sys, name, getattr(sys, f"__{name}__"))
    if type(stream := getattr(sys, name)) is io.TextIOWrapper:
        stream.reconfigure(**options)


def _calling(module: str, name: str, /, *arguments: object, **keywords: object) -> Call:
    return on_import(module, _call, name, arguments, keywords)


def _decimal(decimal: Any) -> Iterator[Call]:
    contexts = pickle.dumps((decimal.getcontext(), decimal.DefaultContext))  # Loading it imports the module.
    yield on_import("decimal", _set_contexts, contexts)


def _set_contexts(contexts: bytes, decimal: Any) -> None:
    current, for_threads = pickle.loads(contexts)
    decimal.setcontext(current)
    for name in ("prec", "rounding", "Emin", "Emax", "capitals", "clamp", "traps"):
        setattr(decimal.DefaultContext, name, getattr(for_threads, name))


def _csv(csv: Any) -> Iterator[Call]:
    yield _calling("csv", "field_size_limit", csv.field_size_limit())
    for name in csv.list_dialects():
        yield _calling("csv", "register_dialect", name, **dialect_options(csv.get_dialect(name)))


def dialect_options(dialect: object) -> dict[str, Any]:
    return {name: getattr(dialect, name) for name in dir(dialect) if name[0] != "_"}


def _threading(threading: Any) -> Iterator[Call]:
    threading.stack_size(size := threading.stack_size())  # Reading it resets it.
    yield _calling("threading", "stack_size", size)


def _locale(locale: Any) -> Iterator[Call]:
    yield _calling("locale", "setlocale", locale.LC_ALL, locale.setlocale(locale.LC_ALL))


def _copyreg(copyreg: Any) -> Iterator[Call]:
    for kind, reducer in list(copyreg.dispatch_table.items()):
        if is_own_module(getattr(reducer, "__module__", None)):
            yield Call(copyreg.pickle, kind, reducer)


def _numpy(numpy: Any) -> Iterator[Call]:
    yield _calling("numpy", "seterr", **numpy.geterr())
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
    generator = random.mtrand._rand._bit_generator
    if type(generator) is not random.MT19937:
        yield _calling("numpy.random", "set_bit_generator", generator)
    elif _is_seeded(random) or not _follows_from_entropy(random, generator):
        # An unseeded one stays fresh, so that workers differ.
        yield _calling("numpy.random", "set_state", random.get_state(legacy=False))


def _follows_from_entropy(random: Any, generator: Any) -> bool:
    """Do its next numbers come in the stream that it began with? Nothing else shows a `set_state`."""
    wanted, stream = copy.copy(generator).random_raw(4).tobytes(), random.MT19937(generator._seed_seq)
    sizes = (1 << 10, 1 << 14, *[1 << 18] * 64)  # Past these 17 million, it is sent as a fork would have it.
    return any(wanted in stream.random_raw(each).tobytes() for each in sizes)


# For each of torch's switches: the function that reads it and the one that sets it, or only an attribute.
_TORCH_SWITCHES = (
    ("get_default_dtype", "set_default_dtype"),
    ("get_default_device", "set_default_device"),
    ("get_float32_matmul_precision", "set_float32_matmul_precision"),
    ("is_grad_enabled", "set_grad_enabled"),
    ("is_anomaly_enabled", "set_anomaly_enabled"),
    ("is_warn_always_enabled", "set_warn_always"),
    ("get_deterministic_debug_mode", "set_deterministic_debug_mode"),
    ("multiprocessing.get_sharing_strategy", "multiprocessing.set_sharing_strategy"),
    *(
        (f"backends.cuda.{each}_sdp_enabled", f"backends.cuda.enable_{each}_sdp")
        for each in ("flash", "math", "mem_efficient", "cudnn")
    ),
    *((f"backends.cudnn.{each}", "") for each in ("enabled", "benchmark", "deterministic", "allow_tf32")),
    *((f"backends.cuda.matmul.allow_{each}_reduced_precision_reduction", "") for each in ("fp16", "bf16")),
    *(
        (f"backends.{each}fp32_precision", "")
        for each in ("", "cuda.matmul.", "cudnn.", "cudnn.conv.", "cudnn.rnn.")
    ),
    *((f"backends.{each}", "") for each in ("mkldnn.enabled", "mkldnn.deterministic", "quantized.engine")),
    *(
        (f"_tensor_str.PRINT_OPTS.{each}", "")
        for each in ("precision", "threshold", "edgeitems", "linewidth", "sci_mode")
    ),
    ("distributions.Distribution._validate_args", ""),
    ("utils.deterministic.fill_uninitialized_memory", ""),
)


def _switch(torch: Any, read: str, write: str) -> object:
    try:
        return find(torch, read)() if write else find(torch, read)
    except (AttributeError, RuntimeError):  # This version lacks it, or a newer switch has taken over.
        return NotImplemented


def _torch(torch: Any) -> Iterator[Call]:
    state = (torch.initial_seed(), bytes(torch.get_rng_state().tolist())) if _is_seeded(torch) else None
    switches = pickle.dumps([_switch(torch, *each) for each in _TORCH_SWITCHES])  # Loading it imports torch.
    yield on_import("torch", _set_torch, state, switches, torch.get_num_threads(), _flushes_denormals())


def _flushes_denormals() -> bool:
    return sys.float_info.min / 2 == 0


def _set_torch(
    state: tuple[int, bytes] | None, switches: bytes, threads: int, flushes: bool, torch: Any
) -> None:
    from .._base.settings import settings

    if state:
        torch.manual_seed(state[0])
        torch.set_rng_state(torch.tensor(list(state[1]), dtype=torch.uint8))
    for (read, write), value in zip(_TORCH_SWITCHES, pickle.loads(switches), strict=True):
        if value is not NotImplemented and value != _switch(torch, read, write):  # Setting some is slow.
            owner, _, name = read.rpartition(".")
            find(torch, write)(value) if write else setattr(find(torch, owner), name, value)
    if flushes != _flushes_denormals():
        torch.set_flush_denormal(flushes)
    if not settings.threads_are_capped and torch.get_num_threads() != threads:
        torch.set_num_threads(threads)


def _matplotlib(matplotlib: Any) -> Iterator[Call]:
    values = {}
    for name, value in dict.items(matplotlib.rcParams):
        try:
            if name != "backend" or type(value) is str:  # Or it is yet to be chosen.
                values[name] = pickle.dumps(value)  # Loading some imports Matplotlib.
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            log.tell_once(f"warning: workers lack rcParams[{name!r}]: {error}")
    yield on_import("matplotlib", _set_parameters, values)


def _set_parameters(values: dict[str, bytes], matplotlib: Any) -> None:
    dict.update(matplotlib.rcParams, {name: pickle.loads(each) for name, each in values.items()})


def _pandas(pandas: Any) -> Iterator[Call]:
    config = pandas._config.config
    for name, option in config._registered_options.items():
        value = functools.reduce(dict.get, name.split("."), config._global_config)
        if type(value) in ATOMS and value != option.defval:
            yield _calling("pandas", "set_option", name, value)


def _set_jax(values: dict[str, object], jax: Any) -> None:
    for name in values.keys() & jax.config.values.keys():
        if values[name] != jax.config.values[name]:
            jax.config.update(name, values[name])


def _jax(jax: Any) -> Iterator[Call]:
    yield on_import(
        "jax", _set_jax, {name: each for name, each in jax.config.values.items() if type(each) in ATOMS}
    )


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
    apart = signal.SIGTERM if sigterm.depends_on_worker() else None
    return (Call(_set_handler, number, each) for number, each in own_handlers().items() if number != apart)


def sigterm_of(process: object) -> Iterator[Call]:
    if sigterm.depends_on_worker() and sigterm.is_inherited_by(process):
        handler = signal.getsignal(signal.SIGTERM)
        if signal.SIGTERM in own_handlers() or handler in (signal.default_int_handler, signal.SIG_IGN):
            yield Call(_set_handler, signal.SIGTERM, handler)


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
    "csv": _csv,
    "decimal": _decimal,
    "gc": lambda gc: [Call(gc.enable if gc.isenabled() else gc.disable)],
    "locale": _locale,
    "socket": lambda socket: [_calling("socket", "setdefaulttimeout", socket.getdefaulttimeout())],
    "tempfile": lambda tempfile: [_calling("tempfile", "__setattr__", "tempdir", tempfile.tempdir)],
    "threading": _threading,
    "numpy": _numpy,
    "numpy.random": _numpy_random,
    "torch": _torch,
    "matplotlib": _matplotlib,
    "pandas": _pandas,
    "cv2": lambda cv2: [_calling("cv2", "setNumThreads", 0)] if cv2.getNumThreads() == 1 else (),
    "sklearn": lambda sklearn: [_calling("sklearn", "set_config", **sklearn.get_config())],
    "jax": _jax,
    "absl.flags": _absl,
    "warnings": _warnings,
    "signal": _signals,
    "logging": _logging,
}
