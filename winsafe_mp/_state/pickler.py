"""In the parent: pickle objects as a fork would copy them, with a `StandIn` for each that cannot travel."""

from __future__ import annotations

import contextvars
import copyreg
import enum
import functools
import gc
import io
import marshal
import pickle
import socket
import sys
import threading
import types
import typing
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol

from .._base import log
from .._base.own_code import MAIN, is_own_module, namespace_of
from .._pickling import instances, objects, rebuild, views
from .._pickling.by_value import ValuePickler, details_of
from .._pickling.definitions import has_name, is_definition
from .._pickling.locate import describe_unpicklable
from .._pickling.objects import controls_processes, is_shared
from .._pickling.open_files import path_of
from .._pickling.paths import Search, variables
from .._pickling.recipes import RECIPES, Recipe
from .._pickling.segments import LARGE
from .._pickling.substitutes import Call, StandIn, reason_of
from . import copies, filling, restore, unsent
from .changing import ContainerCopies, comes_from_change
from .library_table import dialect_options

# Shared objects that are pickled as usual: they pass on no handle, and can hold the program's functions.
_HOLDERS = {"BaseProxy", "Token", "Barrier", "SynchronizedBase", "_CData"}
# If an object of these packages cannot be sent, the one from the worker's import must not take its place: it
# would silently start from nothing.
_NEVER_ANEW = (
    "_thread",
    "threading",
    "_queue",
    "mmap",
    "sqlite3",
    "_io",
    "socket",
    "multiprocess",
    "concurrent",
    "numpy",
)
_VIEWS = {type(getattr({}, name)()): name for name in ("keys", "values", "items")}
_FILES = (io.FileIO, io.BufferedReader, io.BufferedWriter, io.BufferedRandom, io.TextIOWrapper)
_CONSTANTS = {type(None), bool, int, float, str}
_LOCK, _RLOCK = type(threading.Lock()), type(threading.RLock())


Hook = Callable[["StatePickler", Any], Any]


class StartAgain(Exception):
    """An object must be sent in another way than it already has been, so the pickling starts anew."""


class Destination(Protocol):
    """What `StatePickler` needs from the `Snapshot` that it pickles for."""

    reducers: Mapping[type, Callable[[Any], Any]]
    scopes: dict[int, str]  # By the id of its globals: the name of each module whose state is sent.
    modules: dict[str, dict[str, Any]]
    library_objects: dict[int, tuple[str, str]]
    whole_arrays: set[int]
    imports_script: bool
    copies_containers: bool
    is_last_try: bool

    def set_aside(self, value: object) -> int:
        """Return the index under which a queue, lock or file travels beside the pickles, or raise."""

    def note_code(self, function: types.FunctionType, module: str) -> None: ...


class StatePickler(ValuePickler):
    """The contents of large arrays are left out of the pickle, and added to `large_buffers`.

    `hook` sees each object first. It returns a `__reduce__` value, or None to leave the object to this class.
    """

    def __init__(self, file: Any, destination: Destination, hook: Hook | None = None) -> None:
        self._hook = hook
        self.source, self.search = "", Search(())  # What is being pickled: its name, and the paths in it.
        self._variables = Search(variables(), *unsent.NEARBY)
        self.large_buffers: list[memoryview] = []
        super().__init__(file, 5, {}, None, functools.partial(_stays_in_pickle, self.large_buffers))
        self.destination, self.failures, self.shares_tensors = destination, 0, False
        self._reducers = {**copyreg.dispatch_table, **destination.reducers, **RECIPES}
        self._scopes: dict[int, object] = {}  # What each function's globals are pickled as.
        self._copied_as_memory: dict[type, bool] = {}
        self._sent: set[int] = set()
        self._parts_sent_alone: dict[int, list[object]] = {}  # By the id of the array that they are part of.

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if self._hook and (recipe := self._hook(self, value)):
            return recipe
        if kind is Call or kind is unsent.Unsent or kind is types.CellType:
            return NotImplemented
        try:
            if kind is types.FunctionType or issubclass(kind, type):
                return super().reducer_override(value)
            return self._recipe(value, kind)
        except (Exception, SystemExit) as error:
            may_pass = comes_from_change(error) and not self.destination.is_last_try
            if may_pass or isinstance(error, (MemoryError, RecursionError, StartAgain)):
                raise
            return self._stand_in(value, error)

    def _stand_in(self, value: object, error: BaseException) -> Recipe:
        self.failures += 1
        kind, (what, fix) = type(value), describe_unpicklable(value)
        is_new = is_shared(value) or kind.__module__.startswith(_NEVER_ANEW) or hasattr(kind, "__next__")
        problem = f"is {what}, which pickle refuses ({type(error).__name__}: {error})."
        return self._unsent(value, problem, fix, "" if is_new else unsent.signs_of(value))

    def _unsent(self, value: object, problem: str, fix: str, keep: str = "") -> Recipe:
        way = unsent.way_to(value, self.search, self._variables)
        return StandIn, (unsent.Unsent(problem, fix, keep, way, self.source),)

    def _recipe(self, value: Any, kind: type) -> Any:
        """Return what `__reduce__` would, for all but functions and classes. Raise if it cannot travel."""
        if kind is StandIn:
            return StandIn, (reason_of(value),)
        if issubclass(kind, types.ModuleType):
            return self._module(value)
        if place := self.destination.library_objects.get(id(value)):
            return _attempted(value, (copies.library_object, (*place, kind.__qualname__)))
        if self._is_handed_over(value):
            return restore.shared_at, (self.destination.set_aside(value),)
        if controls_processes(value):
            problem = f"is its parent's {kind.__name__}, which works only in the process that made it."
            return self._unsent(value, problem, "Use it in the parent, and give the worker the result.")
        if issubclass(kind, enum.Enum) and not self.goes_by_name(kind):
            return (*super().reducer_override(value)[:-1], filling.fill_member)
        if is_definition(value):
            return NotImplemented if self.goes_by_name(value) else _cached(value)
        is_array = issubclass(kind, getattr(sys.modules.get("numpy"), "ndarray", ()))
        recipe: Any
        if recipe := self._array(value) if is_array else _copy_that_loses_nothing(value, kind):
            return _attempted(value, recipe)
        if kind not in self._reducers and self._is_copied_as_memory(value, kind):
            return _attempted(value, instances.copy_of_memory(value))
        if kind is typing.TypeVar and value.__module__ in (*self.destination.modules, *MAIN):
            options = {
                name: getattr(value, f"__{name}__") for name in ("bound", "covariant", "contravariant")
            }
            return _attempted(
                value, (functools.partial(kind, **options), (value.__name__, *value.__constraints__))
            )
        recipe = self._reducers[kind](value) if kind in self._reducers else kind.__reduce_ex__(value, 5)
        if isinstance(recipe, str):  # It goes by name, which the program may have given to another object.
            module = getattr(value, "__module__", None) or vars(pickle)["whichmodule"](value, recipe)
            checked = (
                kind.__qualname__ if kind is not types.BuiltinFunctionType or not _is_named(value) else ""
            )
            recipe = copies.library_object, (module, recipe, checked)
        elif (torch := sys.modules.get("torch")) and issubclass(kind, getattr(torch, "Tensor", ())):
            recipe = (
                recipe if recipe[2:] else (*recipe, (value.grad, vars(value)), None, None, copies.fill_tensor)
            )
        elif is_own_module(kind.__module__):
            return _attempted(value, recipe, self._omitted(value, recipe))
        return _attempted(value, recipe)

    def _omitted(self, value: object, recipe: Recipe) -> dict[str, object]:
        """Return the picklable attributes that the `__reduce__` value omits, as an optimizer's does."""
        attributes = objects.attributes_of(value)
        # An `EzPickle` object is built anew, and old attributes would leave it in a mixed state.
        if "_ezpickle_args" in attributes or self._hook is StatePickler._without_effects:
            return {}
        sent = recipe[2] if recipe[2:] and type(recipe[2]) is dict else {}
        left = ((name, each) for name, each in attributes.items() if sent.get(name, sent) is not each)
        return {name: each for name, each in left if self._can_travel(each)}

    def _array(self, array: Any) -> Recipe | None:
        """Return a `__reduce__` value that keeps `array` a view of its base, or None to copy it alone.

        A small part of a large array is copied alone, unless an array that overlaps it is sent too.
        """
        owner, whole = array if array.base is None else array.base, self.destination.whole_arrays
        parts = self._parts_sent_alone.setdefault(id(owner), [])
        if id(owner) not in whole and any(
            sys.modules["numpy"].may_share_memory(array, each) for each in parts[-8:]
        ):
            whole.add(id(owner))
            raise StartAgain
        if owner is array:
            self._sent.add(id(array))
        recipe = views.reduce_view(array, whole if id(owner) in whole else self._sent)
        parts += [] if recipe or owner is array else [array]
        return recipe

    def _is_handed_over(self, value: Any) -> bool:
        """Does pickling `value` hand a descriptor or a handle to the one process that is starting?"""
        kind = type(value)
        if kind is socket.socket:
            return bool(value.fileno() != -1)
        if kind is io.FileIO:
            return not value.closed and value.writable() and value.fileno() > 2
        if views.is_storage(value):
            return self.shares_tensors or bool(value.is_shared())
        if not is_shared(value) or not _HOLDERS.isdisjoint(each.__name__ for each in kind.__mro__):
            return False
        return not is_own_module(kind.__module__) and not getattr(value, "closed", False)

    def _is_copied_as_memory(self, value: object, kind: type) -> bool:
        """Skip its `__getstate__`, as a fork does? Not if a part of `value` cannot be sent without it."""
        if kind not in self._copied_as_memory:
            customs = instances.custom_pickling(kind)
            names = {each.__name__ for each in customs or () if not is_own_module(each.__module__)}
            # These libraries' ways to pickle are bypassed too. `Counter` and `EzPickle` lose attributes, and
            # the `CloudpickleWrapper` of SB3 and Gymnasium would make a second copy of the script.
            names.discard("Counter")
            self._copied_as_memory[kind] = customs is not None and names <= {"EzPickle", "CloudpickleWrapper"}
            if customs and self._copied_as_memory[kind] and "CloudpickleWrapper" not in names:
                self._copied_as_memory[kind] = self._can_travel(instances.copy_of_memory(value)[2])
                if names and not self._copied_as_memory[kind]:
                    log.tell_once(
                        f"workers get a new {kind.__name__}, built from its first arguments, because a "
                        "part of it cannot be sent. What has been done to it since is missing there."
                    )
        return self._copied_as_memory[kind]

    def _can_travel(self, value: object) -> bool:
        trial = StatePickler(types.SimpleNamespace(write=id), self.destination, StatePickler._without_effects)
        trial._copied_as_memory = self._copied_as_memory
        if self.destination.copies_containers:
            ContainerCopies(trial)
        trial.dump(value)
        return not trial.failures

    def _without_effects(self, value: Any) -> Any:
        """Be the hook of a trial pickle, which only counts failures: skip code, modules and handles."""
        is_apart = is_definition(value) or issubclass(type(value), types.ModuleType)
        return (int, ()) if (is_apart or self._is_handed_over(value)) and value is not int else None

    def _module(self, module: types.ModuleType) -> Recipe:
        scope = namespace_of(module)
        name = self.destination.scopes.get(id(scope)) or scope.get("__name__", "")
        if sys.modules.get(name) is module:
            return _attempted(module, (rebuild.find, (name,)))
        if place := self.destination.library_objects.get(id(module)):
            return _attempted(module, (copies.library_object, (*place, "")))
        self._scopes[id(scope)] = Call(vars, module)  # A module loaded by its path, as settings often are.
        values = {key: each for key, each in scope.items() if key not in restore.MODULE_ATTRIBUTES}
        return copies.new_module, (name,), values, None, None, copies.fill_module

    def goes_by_name(self, value: Any) -> bool:
        if type(value) is types.FunctionType and id(value.__globals__) in self.destination.scopes:
            return False
        return (
            value.__module__ not in self.destination.modules
            and value.__module__ not in MAIN
            and has_name(value)
        )

    def _path_of(self, definition: Any, module: str) -> tuple[str, ...] | None:
        """Return the names under which an import would make `definition`, if it is still there."""
        path = (module, *definition.__qualname__.split("."))
        return path if filling.imported(path) is definition else None

    def _function(self, function: types.FunctionType) -> Recipe:
        scope, code = function.__globals__, function.__code__
        module = self.destination.scopes.get(id(scope), "")
        if module:
            self.destination.note_code(function, module)
            self._scopes.setdefault(id(scope), Call(restore.namespace, module))
        elif id(scope) not in self._scopes:
            return super()._function(function)
        submodules = (
            self.submodules(function) if module == "__main__" and not self.destination.imports_script else ()
        )
        path = self._path_of(function, module) if module else None
        made = path, marshal.dumps(code), self._scopes[id(scope)], function.__closure__
        state = module, details_of(function), submodules
        return filling.function, made, state, None, None, filling.fill_function

    def _class(self, kind: Any) -> Any:
        recipe, module = super()._class(kind), "__main__" if kind.__module__ in MAIN else kind.__module__
        if recipe is NotImplemented:
            raise TypeError("it is a native class with no name to find it by")
        if module not in self.destination.modules or not objects.is_written_in_python(kind):
            return _attempted(kind, recipe)
        members = list(kind.__members__) if isinstance(kind, enum.EnumMeta) else []
        path, (attributes, virtual_subclasses) = self._path_of(kind, module), recipe[2]
        methods = self.take_plain_functions(module, attributes, f"{kind.__qualname__}.") if path else b""
        state = module, methods, attributes, virtual_subclasses
        return _attempted(
            kind, (filling.own_class, (path, members, *recipe[1]), state, None, None, filling.fill_class)
        )

    def take_plain_functions(self, module: str, values: dict[str, Any], prefix: str = "") -> bytes:
        """Remove from `values`, and pack, the functions whose only state is code and simple defaults.

        Most are such, and the worker's import has made them too. Pickled singly, they double a start's time.
        """
        scope, packed = self.destination.modules[module], []
        for name, each in list(values.items()) if module != "__main__" else ():
            if type(each) is types.FunctionType and each.__globals__ is scope and not each.__closure__:
                is_plain = each.__qualname__ == prefix + name and not (each.__kwdefaults__ or each.__dict__)
                if is_plain and _CONSTANTS.issuperset(map(type, each.__defaults__ or ())):
                    packed.append((name, each.__code__, each.__defaults__))
                    self.destination.note_code(values.pop(name), module)
        return marshal.dumps(packed) if packed else b""

    def script_globals(self, function: types.FunctionType) -> tuple[object, dict[str, object]]:
        """Return new globals for a script function whose own are not `__main__`'s, as under a profiler."""
        return self._new_globals_like(function.__globals__), self._named_values(function)

    def why_not_sendable(self, name: str, value: object) -> None:
        """Object to no global: what cannot be sent is found, and replaced, as it is pickled."""


def _stays_in_pickle(large_buffers: list[memoryview], buffer: pickle.PickleBuffer) -> bool:
    if (content := buffer.raw()).nbytes < LARGE or "numpy" not in sys.modules:
        return True
    large_buffers.append(content)
    return False


def _attempted(value: object, recipe: Recipe, omitted: dict[str, object] | None = None) -> Recipe:
    """Wrap a `__reduce__` value, so that an error in the worker spoils this object, not the whole start."""
    padded: list[Any] = [*recipe, None, None, None, None]
    make, arguments, state, elements, pairs, set_state = padded[:6]
    parts = state, elements and list(elements), pairs and list(pairs), set_state, omitted or ()
    made: Recipe = copies.attempt, (make, type(value).__qualname__, *arguments)
    is_complete = state is None and not (parts[1] or parts[2] or omitted)
    return made if is_complete else (*made, parts, None, None, copies.attempt_state)


def _is_named(value: Any) -> bool:
    return getattr(sys.modules.get(value.__module__), value.__name__, None) is value


def _copy_that_loses_nothing(value: Any, kind: type) -> Recipe | None:
    """Return a `__reduce__` value for an object that pickle refuses or copies without its state, or None."""
    name = f"{kind.__module__}.{kind.__name__}"
    if views.is_storage(value):
        return views.reduce_storage(value)
    if kind in _FILES:
        return _file(value)
    if kind is _LOCK or kind is _RLOCK:
        if "<unlocked" not in repr(value):
            raise RuntimeError("it is held")
        return (threading.Lock if kind is _LOCK else threading.RLock), ()
    if kind is threading.local:
        return copies.thread_local, (dict(vars(value)),)
    if kind is contextvars.ContextVar:
        context = contextvars.copy_context()  # Below, `get_referents` gives its name and any default.
        values = [context[value]] if value in context else []
        return copies.context_variable, (values, *gc.get_referents(value))
    if name == "_queue.SimpleQueue" and value.empty():
        return kind, ()
    if kind in _VIEWS:
        return getattr(dict, _VIEWS[kind]), (gc.get_referents(value)[0],)
    if kind is types.MappingProxyType:
        return rebuild.read_only, (gc.get_referents(value)[0],)
    if kind.__base__ is getattr(sys.modules.get("numpy.random"), "Generator", ()):
        return kind, (value.bit_generator,)  # Old gym's subclass cannot be unpickled with a new NumPy.
    if kind is weakref.ref:
        return weakref.ref, (set() if (target := value()) is None else target,)
    if kind is socket.socket:
        raise OSError("it is closed")
    if name == "_csv.writer":
        write = next(each for each in gc.get_referents(value) if getattr(each, "__name__", "") == "write")
        return copies.csv_writer, (write, dialect_options(value.dialect))
    if name == "sqlite3.Connection" and (path := value.execute("pragma database_list").fetchone()[2]):
        return copies.database, (path, value.isolation_level, value.row_factory)
    if any(each.__name__ == "CDLL" for each in kind.__mro__):
        raise TypeError("it is an address in this process")
    if is_shared(value) and getattr(value, "closed", False):
        stock = next(each for each in kind.__mro__ if each.__module__.startswith("multiprocess"))
        return object.__new__, (stock,), {"_handle": None}
    return None


def _file(file: Any) -> Recipe:
    """Pickle an open file. A writer shares the parent's position, and a reader reopens at that position."""
    if file.closed:
        return copies.closed_file, ()
    if type(file) is io.FileIO:
        if file.fileno() <= 2:
            return io.FileIO, (file.fileno(), file.mode, False)
        if not (path := path_of(file)):
            raise OSError("it cannot be opened again by its name")
        return copies.reader, (path, file.name, file.tell())
    file.flush() if file.writable() else None
    position = None if file.writable() or not file.seekable() else file.tell()
    if type(file) is not io.TextIOWrapper:
        return copies.over_file, (type(file), file.raw, (), position)
    # No attribute gives `newline`, and without it Windows would add empty lines to a CSV file.
    newline = next((each for each in gc.get_referents(file) if type(each) is str and each in "\r\n"), None)
    options = file.encoding, file.errors, newline, file.line_buffering, file.write_through
    return copies.over_file, (io.TextIOWrapper, file.buffer, options, position), dict(vars(file)) or None


def _cached(wrapper: Any) -> Recipe:
    attributes = {name: each for name, each in vars(wrapper).items() if name != "cache_parameters"}
    state = attributes, list(_cache_entries(wrapper))
    return copies.cached, (wrapper.cache_parameters(),), state, None, None, copies.fill_cached


def _cache_entries(wrapper: Any) -> Iterator[tuple[tuple[Any, ...], dict[str, Any], object]]:
    """Yield the arguments, keywords and result of each call that a `functools.lru_cache` remembers.

    It has no method for that, but tells the garbage collector of all that it holds.
    """
    parameters, parts = wrapper.cache_parameters(), gc.get_referents(wrapper)
    place, cache = [
        (i, each) for i, each in enumerate(parts) if type(each) is dict and each is not vars(wrapper)
    ][-1]
    keyword_mark = next(each for each in parts[place:] if type(each) is object)
    if parameters["maxsize"] is None:
        entries = list(cache.items())
    else:  # Ahead of the dictionary come each entry's key and result, and in some versions its type.
        links = [
            each
            for each in parts[:place]
            if getattr(type(each) is type and each, "__name__", "")[:5] != "_lru_"
        ]
        entries = list(zip(links[::2], links[1::2], strict=True))
    for key, result in entries:
        key = key if type(key) is tuple else (key,)
        mark = next((index for index, each in enumerate(key) if each is keyword_mark), None)
        if parameters["typed"]:  # The type of each argument follows.
            key = key[: len(key) // 2 if mark is None else mark + 1 + 2 * (len(key) - 2 * mark - 1) // 3]
        keywords = {} if mark is None else dict(zip(key[mark + 1 :: 2], key[mark + 2 :: 2], strict=True))
        yield key[:mark], keywords, result
