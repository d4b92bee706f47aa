"""In a worker: import the program's own code, and then give it the parent's state.

What the parent sends is a row of pickles with one memo, and each calls a function of this file.
"""

from __future__ import annotations

import builtins
import contextlib
import functools
import gc
import importlib
import importlib.util
import io
import itertools
import marshal
import os
import pickle
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from .._base import log
from .._base.own_code import is_own_module, namespace_of
from .._base.settings import settings
from .._pickling import rebuild
from .._pickling.substitutes import StandIn
from .libraries import keeping_seeds
from .read_only import ReadOnly

# These belong to the module object of each process.
MODULE_ATTRIBUTES = frozenset(
    ("__builtins__", "__spec__", "__loader__", "__cached__", "__warningregistry__", "__annotate__")
)
_ABSENT: Any = object()
_RARELY = 1_000_003  # New objects between two garbage collections.
_MOST_SEARCHED = 200_000


class Stored(NamedTuple):
    """Where the content of a large array is. `segment` is an index into the shared objects."""

    segment: int
    offset: int
    size: int


class State(NamedTuple):
    """What the parent sends.

    Attributes:
        pickles: The row of pickles.
        at_once: How many of them are loaded at once.
        later: In an env's worker, how many more are loaded once `__main__` is asked for one of `later_names`.
        new_main: Whether `__main__` is yet to be made. If not, the stock spawn has imported the script.
        buffers: The contents of large arrays: in shared memory, or if there is none, the bytes themselves.
        first_buffer: The first that belongs to `pickles`. Those before it are for `load_apart`.
    """

    pickles: bytes
    at_once: int
    later: int
    later_names: frozenset[str]
    new_main: bool
    buffers: list[Stored | bytes]
    first_buffer: int


class _Restoration:
    """What this process has been sent.

    Attributes:
        shared: The queues, locks and open files, which travel beside the pickles.
        table: The functions and classes that a pickle of its own, such as a factory's, refers to.
        filling: The modules whose state is being set. In any other, only a missing global is.
        is_starting: It came with the worker's start, and not as the answer to a request.
        stale: The globals, each with its module, that are set all the same.
        replaced: What the import made, and the parent's state has replaced. It is kept until all is loaded.
        world: Keeps the import from changing anything outside this process.
        lacks_script: The script has not been imported here, so no worker of this process may import it.
    """

    def __init__(self, *, lacks_script: bool, is_starting: bool) -> None:
        self.shared, self.table, self.filling = list[object](), list[object](), set[str]()
        self.lacks_script, self.is_starting, self.stale = lacks_script, is_starting, set[tuple[str, str]]()
        self.replaced: list[object] = []
        self.world: ReadOnly | None = None
        self.result: object = None
        self.first_main = sys.modules["__main__"]  # It is still running, even if another takes its place.
        self._later, self._lock = 0, threading.RLock()
        self._file, self._buffers = io.BytesIO(), deque[Iterator[object]]()
        buffers = itertools.chain.from_iterable(iter(self._buffers.popleft, None))
        self._unpickler: Any = pickle.Unpickler(self._file, buffers=buffers)

    def copies_of(self, buffers: list[Stored | bytes]) -> Iterator[object]:
        """Two arrays on the same memory in the parent get the same memory here."""
        views: dict[Stored, object] = {}
        for each in buffers:
            if isinstance(each, Stored) and each not in views:
                segment: Any = self.shared[each.segment]
                views[each] = segment.private_view(each.offset, each.size)
            yield views[each] if isinstance(each, Stored) else bytearray(each)

    def load(self, state: State, shared: list[object]) -> None:
        self.shared, self.buffers_apart = shared, state.buffers[: state.first_buffer]
        self._buffers.append(self.copies_of(state.buffers[state.first_buffer :]))
        io.BytesIO.__init__(self._file, state.pickles)
        self._later, self._later_names = state.later, state.later_names
        self._load_next(state.at_once)

    def _load_next(self, count: int) -> None:
        with rare_collections():
            for _ in range(count):
                self._unpickler.load()
        _never_finalize(self._unpickler.memo.copy().values())
        if world := self.world:  # The objects that the import made have been replaced, and now go.
            kinds = {each for each in self.replaced if isinstance(each, type) and hasattr(each, "__del__")}
            if kinds := {each for each in kinds if is_own_module(each.__module__)}:
                _never_finalize(each for each in gc.get_objects() if type(each) in kinds)
            with world:  # A library's writer that the import made may write once more as it goes.
                self.replaced.clear()
                world.on_scratch_files.clear()
            world.finish()
        self.world, self.filling = None, set()
        if not self._later:
            self._file.truncate(0)
            self._unpickler = None if self.is_starting else self._unpickler

    def load_the_rest(self) -> None:
        with self._lock:
            count, self._later = self._later, 0
            if count:
                self._load_next(count)

    def look_up(self, name: str) -> object:
        """Serve as the `__getattr__` of `__main__`."""
        if name in self._later_names:
            self.load_the_rest()
        if (value := namespace("__main__").get(name, _ABSENT)) is _ABSENT:
            raise AttributeError(f"module '__main__' has no attribute {name!r}")
        return value


current: _Restoration = None  # type: ignore[assignment]


def restore(state: State, shared: list[object]) -> object:
    """Return the process, if the pickles hold one."""
    global current
    current = _Restoration(lacks_script=state.new_main, is_starting=True)
    if state.new_main:
        sys.modules["__main__"] = sys.modules["__mp_main__"] = ModuleType("__main__")
        vars(sys.modules["__main__"])["__builtins__"] = builtins
    current.load(state, shared)
    if state.later:
        vars(sys.modules["__main__"])["__getattr__"] = current.look_up
    return current.result


def restore_more(
    state: State, shared: list[object], stale: set[tuple[str, str]] | None, *, is_first: bool
) -> None:
    """Load the answer to a request. The seeds that this worker has set, as an initializer does, stay.

    Of the script's globals that it has, only those in `stale` are replaced. None stands for all.
    """
    global current
    if is_first:
        current = _Restoration(lacks_script=state.new_main, is_starting=False)
    current.stale, current.filling = stale or set(), {"__main__"} if stale is None else set()
    with keeping_seeds():
        current.load(state, shared)


@contextlib.contextmanager
def rare_collections() -> Iterator[None]:
    """Copying a program's state makes many objects and little garbage, so looking for it is a waste."""
    before = gc.get_threshold()
    gc.set_threshold(_RARELY if before[0] else 0)
    try:
        yield
    finally:
        if gc.get_threshold()[0] == _RARELY:  # Else the program has chosen its own.
            gc.set_threshold(*before)


def load_apart(data: bytes, first: int, end: int) -> object:
    """Load a pickle that has large arrays. Each load gets its own copy of them, as each env must."""
    return pickle.loads(data, buffers=current.copies_of(current.buffers_apart[first:end]))


def set_result(process: object) -> None:
    current.result = process


# Importing


def import_own_code(
    script: tuple[str, str, str] | None, imports: list[str], filled: dict[str, str | None], like_fork: bool
) -> None:
    """Import the script, given as its text, path and module name, and then `imports`.

    `filled` names the modules whose state follows, each with its file.
    With `like_fork` nothing outside this process changes meanwhile. An import that fails is then no error,
    since all that it would have defined is made from the parent's.
    """
    settings.started_like_fork = like_fork
    current.filling |= {name for name in filled if current.is_starting or name not in sys.modules}
    if not like_fork:
        for name in imports:
            importlib.import_module(name)
        return
    put_back, threads = _save_inherited_settings(), set(threading.enumerate())
    current.world = ReadOnly()

    def failing(names: Iterable[str]) -> dict[str, str]:
        return {name: error for name in names if (error := _attempt(_import, name, filled.get(name) or ""))}

    with current.world:
        # The parent ran these lines in the folder that it started in, unless it had moved on by then.
        folder, first_folder = os.getcwd(), vars(sys.modules["multiprocessing.process"])["ORIGINAL_DIR"]
        _attempt(os.chdir, first_folder if current.is_starting and first_folder else folder)
        failures = {"the script": _attempt(_run_script, *script)} if script else {}
        failed = failing(name for name in imports if current.is_starting or name not in sys.modules)
        os.chdir(folder)
        # Of modules that import each other, perhaps only one can be the first.
        while failed:
            count, failed = len(failed), failing(failed)
            if len(failed) == count:
                break
    put_back()
    for name, error in {**failures, **failed}.items():
        if error:
            log.tell_parent(
                f"a worker could not import {name} ({error}). It has the parent's functions and globals all "
                "the same, but not what that import changes inside installed libraries."
            )
    for thread in set(threading.enumerate()) - threads:
        if is_own_module(getattr(vars(thread).get("_target") or type(thread), "__module__", None)):
            log.tell_parent(
                f"each worker imports your code, and so starts the thread {thread.name!r} again. To start it "
                'once, move that under `if __name__ == "__main__":`.'
            )
    for name in filled:
        sys.modules.setdefault(name, ModuleType(name))
    if random := sys.modules.get("random"):
        random.seed()  # As after a fork.


def _save_inherited_settings() -> Callable[[], None]:
    """Return a function that undoes what an import does to the settings that a worker has inherited."""
    environment, folder, path, arguments = dict(os.environ), os.getcwd(), sys.path[:], sys.argv[:]

    def put_back() -> None:
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment.items() - os.environ.items())
        os.chdir(folder)
        sys.path[:], sys.argv[:] = path, arguments
        current.replaced += (sys.stdout, sys.stderr)  # If these go, they must do so while nothing can close.

    return put_back


def _attempt(function: Callable[..., object], *arguments: str) -> str:
    try:
        function(*arguments)
    except (Exception, SystemExit) as error:
        return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
    return ""


def _import(name: str, path: str) -> None:
    try:
        importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        # The parent has loaded it by its path, or made it with no file.
        if path and (spec := importlib.util.spec_from_file_location(name, path)) and spec.loader:
            spec.loader.exec_module(sys.modules.setdefault(name, importlib.util.module_from_spec(spec)))


def _run_script(text: str, path: str, module: str) -> None:
    scope, spec = namespace("__main__"), importlib.util.find_spec(module) if module else None
    scope.update(__name__="__mp_main__", __file__=path, __spec__=spec, __package__=spec and spec.parent)
    current.lacks_script = False
    try:
        exec(compile(text, path, "exec", dont_inherit=True), scope)
    finally:
        scope["__name__"] = "__main__"


# Filling


def namespace(module: str) -> dict[str, Any]:
    return rebuild.script_globals() if module == "__main__" else namespace_of(rebuild.find(module))


def set_globals(module: str, values: dict[str, object], keep: str = "") -> None:
    """`keep` names a type. If the import has made the global an instance of that, it stays."""
    scope, is_filling = namespace(module), module in current.filling
    for name, value in values.items():
        old = scope.get(name, _ABSENT)
        may_replace = is_filling or (module, name) in current.stale
        if old is value or (
            old is not _ABSENT and not (may_replace and _is_to_be_replaced(old, value, keep))
        ):
            continue
        current.replaced.append(old)
        scope[name] = value
        if module == "__main__":
            vars(sys.modules[module])[name] = value  # After a plain spawn, that is a second dictionary.
            rebuild.note_given(name, value)


def plain_functions(
    module: str, packed: bytes, old: Mapping[str, Any], prefix: str = ""
) -> dict[str, object]:
    """Return the functions that `take_plain_functions` has packed: those in `old`, or new ones."""
    scope, functions = namespace(module), dict[str, object]()
    for name, code, defaults in marshal.loads(packed) if packed else ():
        found = old.get(name)
        if not (type(found) is FunctionType and found.__code__ == code and found.__globals__ is scope):
            scope.setdefault("__builtins__", builtins)
            found = FunctionType(code, scope)
            found.__qualname__ = prefix + name
        found.__defaults__, functions[name] = defaults, found
    return functions


def begin_module(module: str, names: set[str], functions: bytes) -> None:
    """Set its plain functions, and remove the globals that the parent has deleted since its import."""
    if module in current.filling:
        scope = namespace(module)
        scope.update(plain_functions(module, functions, scope))
        current.replaced += scope.values()
        for name in scope.keys() - names - MODULE_ATTRIBUTES:
            del scope[name]


def _is_to_be_replaced(old: object, new: object, keep: str = "") -> bool:
    """Not if the parent's could not be sent, and the import has made a usable one of the same type."""
    if type(new) is StandIn:
        keep = getattr(object.__getattribute__(new, "reason"), "keep", "")
    on_scratch = current.world and any(old is each for each in current.world.on_scratch_files)
    return not keep or keep != type(old).__qualname__ or bool(on_scratch)


def imported(path: tuple[str, ...] | None) -> Any:
    """Return what the import has made under a module's name and the parts of a qualified name."""
    if path is None:
        return None
    found: Any = namespace(path[0]).get(path[1])
    for name in path[2:]:
        found = vars(found).get(name) if isinstance(found, type) else None
    return found.__func__ if type(found) in (staticmethod, classmethod) else found


def function(
    path: tuple[str, ...] | None, code_data: bytes, scope: dict[str, Any], cells: tuple[CellType, ...] | None
) -> FunctionType:
    """Return the function that the import has made at `path`, if it has this code. Else make it."""
    code, found = marshal.loads(code_data), imported(path)
    if type(found) is FunctionType and found.__code__ == code and found.__globals__ is scope and not cells:
        return found
    scope.setdefault("__builtins__", builtins)
    made = FunctionType(code, scope, None, None, cells)
    vars(made)[_NEW] = True
    return made


_NEW = "winsafe_mp: to be filled"


def fill_function(function: FunctionType, state: tuple[Any, ...]) -> None:
    module, details, _submodules = state
    if vars(function).pop(_NEW, False) or module in current.filling:
        rebuild.set_details(function, details)


def own_class(
    path: tuple[str, ...] | None, members: list[str], token: str, meta: Any, name: str, bases: Any, body: Any
) -> type:
    """Return the class that the import has made at `path`, if it has the same shape. Else make it."""
    found = imported(path)
    is_same = type(found) is meta and found.__bases__ == bases and found.__qualname__ == body["__qualname__"]
    is_same = is_same and list(getattr(found, "__members__", ())) == members
    if not is_same or vars(found).get("__slots__") != body.get("__slots__"):
        return rebuild.make_class(token, meta, name, bases, body)  # type: ignore[no-any-return]
    if path and path[0] in current.filling:
        rebuild.set_attribute(found, "__module__", body["__module__"])
    return found  # type: ignore[no-any-return]


def fill_class(kind: type, state: tuple[str, bytes, dict[str, object], list[type]]) -> None:
    module, methods, attributes, virtual_subclasses = state
    if rebuild.is_unfilled(kind) or module in current.filling:
        attributes |= plain_functions(module, methods, vars(kind), f"{kind.__qualname__}.")
    if rebuild.is_unfilled(kind):
        rebuild.fill_class(kind, (attributes, virtual_subclasses))
    elif module in current.filling:
        old, members = dict(vars(kind)), getattr(kind, "__members__", ())
        current.replaced += old.values()
        for name in old.keys() - attributes.keys():
            if not _was_made_with_class(name, old[name]) and name not in members:
                type.__delattr__(kind, name)
        for name, value in attributes.items():
            if old.get(name, _ABSENT) is value or name in members:
                continue
            if name not in old or (
                _is_to_be_replaced(old[name], value) and not _was_made_with_class(name, old[name], value)
            ):
                rebuild.set_attribute(kind, name, value)
        for each in virtual_subclasses:
            kind.register(each)  # type: ignore[attr-defined]


def _was_made_with_class(name: str, old: object, new: object = _ABSENT) -> bool:
    """Has Python or a library made this attribute along with the class? Then it must stay with it."""
    kind = type(old)
    if kind in (FunctionType, staticmethod, classmethod, property) or is_own_module(kind.__module__):
        return False
    if new is not _ABSENT and type(new) not in (kind, StandIn):
        return False
    if kind.__module__ == "functools" or (kind in (str, int) and new is not _ABSENT):
        return False
    return hasattr(kind, "__get__") or name[0] == name[-1] == "_" or name == "_abc_impl"


def fill_member(member: object, state: dict[str, object]) -> None:
    is_new = rebuild.is_unfilled(type(member))
    if is_new or type(member).__module__ in current.filling:
        kept = () if is_new else ("_name_", "__objclass__", "_sort_order_")
        vars(member).update({name: each for name, each in state.items() if name not in kept})


def new_module(name: str) -> ModuleType:
    return ModuleType(name)


def fill_module(module: ModuleType, values: dict[str, object]) -> None:
    vars(module).update(values)


def add_to_table(value: object) -> None:
    current.table.append(value)


def from_table(index: int) -> object:
    return current.table[index]


def shared_at(index: int) -> object:
    return current.shared[index]


def _never_finalize(objects: Iterable[object]) -> None:
    """A fork never runs `__del__` on what it inherits. Here that could close the parent's envs or files."""
    for each in objects:
        if isinstance(getattr(type(each), "__del__", None), FunctionType):
            import ctypes

            ctypes.pythonapi.Py_IncRef(ctypes.py_object(each))


# Objects that are rebuilt by their own class, which may fail


def attempt(make: Callable[..., object], kind: str, *arguments: object) -> object:
    """Return `make(*arguments)`, or if that fails, a stand-in that says so when it is used."""
    try:
        return make(*arguments)
    except Exception as error:
        return StandIn(Unsent(f"is a {kind}, which the worker could not unpickle ({error!r}).", "", kind))


def attempt_state(value: Any, parts: tuple[Any, ...]) -> None:
    """Do what `pickle` does with the rest of a `__reduce__` tuple, and add the attributes that it omits."""
    state, elements, pairs, set_state, omitted = parts
    if type(value) is StandIn:
        return
    try:
        if elements:
            value.extend(elements) if hasattr(type(value), "extend") else [*map(value.append, elements)]
        for key, each in pairs or ():
            value[key] = each
        if state is not None:
            (set_state or getattr(type(value), "__setstate__", None) or rebuild.set_plain_state)(value, state)
        rebuild.attributes_of(value).update(omitted)
    except Exception as error:
        rebuild.attributes_of(value).clear()  # Any use of it should fail, and none go on with a part.
        log.tell_parent(
            f"a {type(value).__qualname__} is empty in the workers: unpickling it raised {error!r}"
        )


# Objects that could not be sent


class Unsent:
    """Words the error for a `StandIn`. The way to it is looked for only if it is used.

    Args:
        keep: The name of its type, if a global that the import makes anew will do in its place.
    """

    def __init__(self, problem: str, fix: str, keep: str = "") -> None:
        self.problem, self.fix, self.keep = problem, fix, keep

    def __call__(self, stand_in: StandIn) -> str:
        root, path, holder = _way_to(stand_in)
        problem = f"is a {holder}, and a part of it {self.problem}" if holder else self.problem
        lines = "\n    ".join(filter(None, [path, problem, self.fix and f"Fix: {self.fix}"]))
        return f"A worker used {root}, which cannot be sent to another process:\n  {lines}"


def _way_to(wanted: StandIn) -> tuple[str, str, str]:
    """Return what the program calls it, the path to it, and the library's object at which that path ends."""
    process = vars(sys.modules["multiprocessing.process"]).get("_current_process")
    process = current.result if hasattr(type(current.result), "_Popen") else process
    given, roots = dict(rebuild.attributes_of(process)), []
    if type(target := given.pop("_target", None)) is MethodType:
        roots.append((type(target.__self__).__name__, target.__self__))
    roots += [("args", given.pop("_args", ())), ("kwargs", given.pop("_kwargs", ())), ("target", target)]
    roots += [(f"{type(process).__name__}.{name}", each) for name, each in given.items()]
    pending = deque(("", path, "", value) for path, value in roots)
    for module in filter(is_own_module, list(sys.modules)):
        prefix = "" if module == "__main__" else f"{module}."
        named = [(prefix + name, each) for name, each in namespace_of(sys.modules[module]).items()]
        pending += (
            (f"the global {name!r}", name, "", each) for name, each in named if module != "__mp_main__"
        )
    seen: set[int] = set()
    while pending and len(seen) < _MOST_SEARCHED:
        root, path, holder, value = pending.popleft()
        if value is wanted:
            return root or path, path, holder
        if id(value) not in seen and gc.is_tracked(value):
            seen.add(id(value))
            kind = type(value)
            is_plain = kind.__module__ in ("builtins", "collections", "functools", "types", "argparse")
            holder = holder or ("" if is_plain or is_own_module(kind.__module__) else kind.__name__)
            pending += ((root, path if holder else path + step, holder, each) for step, each in _parts(value))
    return "an object of its parent's", "it", ""


def _parts(value: Any) -> Iterator[tuple[str, object]]:
    if issubclass(type(value), dict):
        yield from (
            (f"[{key!r}]" if type(key) in (str, int) else "[...]", each) for key, each in dict.items(value)
        )
    elif type(value) in (list, tuple, deque):
        yield from ((f"[{index}]", each) for index, each in enumerate(value))
    elif type(value) is FunctionType:
        cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
        yield from ((f".<closure {name!r}>", each) for name, cell in cells for each in gc.get_referents(cell))
        yield from ((".<default>", each) for each in value.__defaults__ or ())
    elif issubclass(type(value), type):
        yield from (
            (f".{name}", each) for name, each in vars(value).items() if is_own_module(value.__module__)
        )
        return
    elif issubclass(type(value), ModuleType):
        return
    elif type(value) in (MethodType, functools.partial, set):
        yield from (("", each) for each in gc.get_referents(value))
    yield from ((f".{name}", each) for name, each in rebuild.attributes_of(value).items())
    yield from ((f".{name}", each) for name, each in rebuild.slots_of(value).items())
