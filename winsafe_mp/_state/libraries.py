"""The table of the state of installed libraries that a worker gets. All their other state is as imported."""

from __future__ import annotations

import contextlib
import copy
import functools
import io
import pickle
import signal
import sys
import types
import warnings
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from typing import Any

from .._base import log
from .._base.own_code import PLUMBING, is_own_module, loaded_modules, namespace_of
from .._base.patching import find, redirect, when_imported
from .._base.threads import own_handlers
from .._pickling import rebuild
from .._pickling.parts import ATOMS, has_name, is_definition
from .._pickling.substitutes import Call
from . import copies

# Their state describes one process, or is ours.
_PER_PROCESS = (*PLUMBING, "concurrent", "threading", "os", "sys", "site")
_CONTAINERS = (dict, list, set)
_WRAPPERS = {
    staticmethod: "__func__",
    classmethod: "__func__",
    property: "fget",
    types.MethodType: "__func__",
}
_WRAPPERS |= {functools.partial: "func", functools.partialmethod: "func"}
_NEVER_OWN = {
    *ATOMS,
    tuple,
    types.BuiltinFunctionType,
    types.GetSetDescriptorType,
    types.MemberDescriptorType,
}
# Own objects under these names are the prompt's last results, or streams, which are seen to apart.
_NO_PATCHES = ("_", "last_value", "last_exc", "last_type", "stdout", "stderr")


class Libraries:
    """One look through the globals of every library, and the attributes of its classes.

    Attributes:
        objects: By its id, the module and the name of each object that is a library's own.
        containers: The same, for dicts, lists and sets.
    """

    def __init__(self, own: Container[str], own_scopes: Container[int], *, with_classes: bool) -> None:
        self.objects: dict[int, tuple[str, str]] = {}
        self.containers: dict[int, tuple[str, str]] = {}
        self._own, self._own_scopes = own, own_scopes
        self._patches: list[Call] = []
        for module, value in loaded_modules().items():
            if not is_own_module(module):
                self._look_through(module, namespace_of(value), with_classes)
        for name in ("stdin", "stdout", "stderr", "__stdin__", "__stdout__", "__stderr__"):
            stream = getattr(sys, name)
            if name.startswith("_") or not self._is_programs_stream(stream):
                self.objects[id(stream)] = "sys", name
            elif with_classes:
                self._patches.append(Call(setattr, sys, name, stream))

    def _look_through(self, module: str, scope: dict[str, Any], with_classes: bool) -> None:
        package = module.partition(".")[0]
        with_patches = with_classes and package not in PLUMBING
        for name, value in self._without_library_functions(scope):
            kind = type(value)
            if kind in _CONTAINERS:
                self.containers.setdefault(id(value), (module, name))
            elif self._is_own(value):
                if with_patches and name not in _NO_PATCHES:
                    self._patches.append(_when_imported(module, _set, (name,), value))
            elif issubclass(kind, type):
                if (
                    with_patches
                    and rebuild.is_written_in_python(value)
                    and vars(value).get("__module__") == module
                ):
                    for key, each in self._without_library_functions(vars(value)):
                        if self._is_own(each):
                            self._patches.append(_when_imported(module, _set, (name, key), each))
            elif kind is functools.partial and getattr(value.func, "__name__", None) == name:
                if with_patches and _is_plain((value.args, value.keywords), 3):
                    self._patches.append(_when_imported(module, _bind, name, value.args, value.keywords))
            elif kind is types.FunctionType:
                continue
            elif (home := str(kind.__module__)) == module:
                self.objects[id(value)] = module, name
            elif home.partition(".")[0] in (package, f"_{package}") or kind in (object, types.ModuleType):
                self.objects.setdefault(id(value), (module, name))

    def _without_library_functions(self, scope: Mapping[str, Any]) -> list[tuple[str, Any]]:
        """Drop those, and constants, quickly. They are nine tenths of what libraries hold."""
        function, own_scopes = types.FunctionType, self._own_scopes
        return [
            (name, each)
            for name, each in list(scope.items())
            if (kind := type(each)) not in _NEVER_OWN
            and (kind is not function or each.__closure__ or id(each.__globals__) in own_scopes)
        ]

    def _is_own(self, value: Any) -> bool:
        """Is this own code, an instance of an own class, or a thin wrapper of either?"""
        kind = type(value)
        if kind is types.FunctionType:
            if id(value.__globals__) in self._own_scopes:
                return True
            return value.__closure__ is not None and value.__module__ in self._own
        if kind in _WRAPPERS:
            return self._is_own(getattr(value, _WRAPPERS[kind]))
        return vars(value if issubclass(kind, type) else kind).get("__module__") in self._own

    def _is_programs_stream(self, stream: Any) -> bool:
        name = stream.name if type(stream) is io.TextIOWrapper and hasattr(stream.buffer, "raw") else None
        return self._is_own(stream) or (type(name) is str and not name.startswith("<"))

    def state(self, used: Iterable[object], mentioned: set[str]) -> list[Call]:
        """Return what a worker must call. Own code has the values `used`, and the names `mentioned`."""
        rows = (row(sys.modules[module]) for module, row in _TABLE.items() if module in sys.modules)
        return [*_settings(used, mentioned), *self._patches, *(call for row in rows for call in row)]


def _when_imported(module: str, function: Callable[..., object], *arguments: object) -> Call:
    """Have the worker call `function(*arguments, module)` once it has imported the module, if ever."""
    return Call(when_imported, module, functools.partial(function, *arguments))


def _set(path: tuple[str, ...], value: object, module: types.ModuleType) -> None:
    if type(value) in _CONTAINERS:
        copies.refill(copies.library_container(module.__name__, path, type(value)), copy.copy(value))
    elif path[1:] and hasattr(module, path[0]):
        rebuild.set_attribute(rebuild.find(module.__name__, *path[:-1]), path[-1], value)
    elif not path[1:]:
        namespace_of(module)[path[0]] = value


def _bind(name: str, arguments: tuple[object, ...], keywords: dict[str, object], module: object) -> None:
    """Repeat a patch such as `builtins.print = functools.partial(print, flush=True)`."""
    if function := getattr(module, name, None):
        function = function.func if type(function) is functools.partial else function
        setattr(module, name, functools.partial(function, *arguments, **keywords))


def _settings(used: Iterable[object], mentioned: set[str]) -> Iterator[Call]:
    """Plain values in the modules and classes that own code uses, such as `CartPoleEnv.gravity`."""
    pending, seen = [each for each in used if issubclass(type(each), (type, types.ModuleType))], set()
    pending += (each for name, each in loaded_modules().items() if name in mentioned)  # Imports in functions.
    while pending:
        holder: Any = pending.pop()
        is_class = issubclass(type(holder), type)
        if id(holder) in seen or not (is_class or issubclass(type(holder), types.ModuleType)):
            continue
        seen.add(id(holder))
        scope = vars(holder) if is_class else namespace_of(holder)
        module = str(scope.get("__module__" if is_class else "__name__"))
        if is_own_module(module) or module.partition(".")[0] in _PER_PROCESS or module not in sys.modules:
            continue
        if is_class and (
            not rebuild.is_written_in_python(holder) or hasattr(holder, "__members__") or not has_name(holder)
        ):
            continue
        for name in [each for each in scope.keys() & mentioned if each[:1] != "_"]:
            pending.append(value := scope[name])
            # As after `np.int = int`. A library's own definitions are there anyway.
            is_alias = is_definition(value) and has_name(value) and value.__name__ != name
            if is_alias or _is_plain(value, 3):
                path = (*holder.__qualname__.split("."), name) if is_class else (name,)
                yield _when_imported(module, _set, path, value)


def _is_plain(value: Any, depth: int) -> bool:
    if type(value).__name__ in ("Namespace", "SimpleNamespace"):
        value = vars(value)
    if type(value) in (*_CONTAINERS, tuple):
        parts = [*value, *value.values()] if type(value) is dict else value
        return depth > 0 and len(value) < 1000 and all(_is_plain(each, depth - 1) for each in parts)
    if type(value).__module__ == "numpy" and hasattr(type(value), "tobytes"):  # An array or a scalar.
        return bool(value.size < 1000 and not value.dtype.hasobject)
    return type(value) in ATOMS


# The rows of the table. Each is given its module, and yields what a worker must call.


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
    yield _when_imported("numpy", _call, "seterr", (), numpy.geterr())
    yield _when_imported("numpy", _set_print_options, numpy.get_printoptions())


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
        yield _when_imported("numpy.random", _call, "set_state", (random.get_state(legacy=False),), {})


def _torch(torch: Any) -> Iterator[Call]:
    state = (torch.initial_seed(), bytes(torch.get_rng_state().tolist())) if _is_seeded(torch) else None
    dtype = str(torch.get_default_dtype()).removeprefix("torch.")
    yield _when_imported("torch", _set_torch, state, dtype, torch.get_num_threads(), torch.is_grad_enabled())
    cudnn = {name: getattr(torch.backends.cudnn, name) for name in ("enabled", "benchmark", "deterministic")}
    only_warns = torch.is_deterministic_algorithms_warn_only_enabled()
    yield _when_imported(
        "torch", _set_algorithms, cudnn, torch.are_deterministic_algorithms_enabled(), only_warns
    )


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
        name: each for name, each in now.items() if _is_plain(each, 1) and repr(each) != repr(first.get(name))
    }
    yield _when_imported("matplotlib", _call, "rcParams.update", (changed,), {})


def _pandas(pandas: Any) -> Iterator[Call]:
    config = pandas._config.config
    for name, option in config._registered_options.items():
        value = functools.reduce(dict.get, name.split("."), config._global_config)
        if type(value) in ATOMS and value != option.defval:
            yield _when_imported("pandas", _call, "set_option", (name, value), {})


def _absl(flags: Any) -> Iterator[Call]:
    if flags.FLAGS.is_parsed():
        homes = flags.FLAGS.flags_by_module_dict()
        # absl lists the script's flags under its path, which is no module's name.
        own = (home for home in homes if home not in sys.modules or is_own_module(home))
        own_flags = {each.name for home in own for each in homes[home]}
        yield _when_imported("absl.flags", _set_flags, flags.FLAGS.flag_values_dict(), own_flags)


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
                yield _when_imported(package, _set_logger, logger, everything)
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
    logger.setLevel(logger.level)  # This clears what the loggers remember.


_TABLE: dict[str, Callable[[Any], Iterable[Call]]] = {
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


# Env ids. A vector env's workers get these even where they get nothing else of the above.


def env_ids(pickle_apart: Callable[[object], bytes]) -> list[Call]:
    calls = []
    for library in ("gymnasium", "gym"):
        if f"{library}.envs.registration" in sys.modules:
            specs = {name: copy.copy(each) for name, each in _specs(sys.modules[library]).items()}
            for spec in specs.values():
                for field in ("entry_point", "vector_entry_point"):
                    if callable(entry := getattr(spec, field, None)):
                        setattr(spec, field, Call(_EntryPoint, pickle_apart(entry)))
            packages = {name.partition(".")[0] for name in list(sys.modules)} - {"__main__", "__mp_main__"}
            calls.append(_when_imported(library, _register, pickle_apart(specs), packages))
    return calls


def _specs(library: types.ModuleType) -> Any:
    registry = library.envs.registration.registry
    return registry if isinstance(registry, dict) else registry.env_specs  # Gym before 0.24.


class _EntryPoint:
    """It is unpickled on first use, so that an unused id imports nothing."""

    def __init__(self, data: bytes) -> None:
        self._data = data

    @functools.cached_property
    def _real(self) -> Any:
        return pickle.loads(self._data)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._real(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._real, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial, (self._real,)


def _register(data: bytes, packages: set[str], library: types.ModuleType) -> None:
    _specs(library).update(specs := pickle.loads(data))

    def keep_parents_ids(stock: Callable[..., None]) -> Callable[..., None]:
        def register(id: str, *args: Any, **kwargs: Any) -> None:
            # The parent has run this import, and may have registered the id again since.
            if id not in specs or _importing() not in packages:
                stock(id, *args, **kwargs)

        return register

    redirect(library.envs.registration.register, keep_parents_ids)


def _importing() -> str | None:
    """Name the package whose import is running."""
    frame: types.FrameType | None = sys._getframe()
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return frame and str(frame.f_globals.get("__name__")).partition(".")[0]
