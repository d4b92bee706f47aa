"""In the parent: choose what a worker gets of the program's state, and pickle it in the order of its use."""

from __future__ import annotations

import functools
import gc
import io
import itertools
import pickle
import sys
import threading
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from .._base import log
from .._base.own_code import MAIN, is_own_module, loaded_modules, namespace_of, own_modules
from .._pickling import main_globals, objects, segments, views
from .._pickling.definitions import global_names, has_name, is_definition, mentioned_names
from .._pickling.objects import ATOMS, is_flat, walk
from .._pickling.paths import Names, Search, parts_of_process
from .._pickling.substitutes import Call, StandIn
from . import allow_list, copies, filling, importing, packages, restore
from .changing import ContainerCopies, comes_from_change
from .env_ids import env_ids
from .guard import main_stack, running_script
from .libraries import Libraries
from .library_table import sigterm_of
from .pickler import StartAgain, StatePickler
from .unsent import NEARBY, Unsent

T = TypeVar("T")

_LARGE = 50_000_000  # A copy of this many bytes earns a warning.
_SMALL = 1_000_000  # A global that no worker's code names goes along if it is no larger.
_MOST_CHANGES = 5  # So often is a snapshot begun again because another thread has changed what it read.
_COMPUTED_NAMES = {"globals", "eval", "exec"}  # Code with one of these may use any global.


class Sharing(NamedTuple):
    """How the package that starts the worker passes on pipes, locks and shared memory.

    Attributes:
        reducers: Its ways to pickle them.
        check: Raises for one that would make the start fail.
    """

    reducers: Mapping[type, Callable[[Any], Any]]
    check: Callable[[object], None]


class Request(NamedTuple):
    """A running worker's request for globals. Of the script, it gets only what those names lead to.

    Attributes:
        values: The script's globals that it may get.
        sent: A pickler whose memo has all that the worker got before, so that no object arrives twice.
    """

    values: dict[str, object]
    sent: pickle.Pickler | None


def take(sharing: Sharing, add: Callable[[Snapshot], T], **options: Any) -> tuple[Snapshot, restore.State, T]:
    """Build a `Snapshot(**options)`, again after each `StartAgain`. `add` puts in what is to be run."""
    too_deep, whole_arrays, changes = set[tuple[str, str]](), set[int](), 0
    is_main_thread = threading.current_thread() is threading.main_thread()
    while True:
        threshold = gc.get_threshold()
        try:
            with restore.rare_collections():
                snapshot = Snapshot(sharing, **options)
                snapshot.too_deep, snapshot.whole_arrays = too_deep, whole_arrays
                snapshot.threshold, snapshot.is_last_try = threshold, changes == _MOST_CHANGES
                snapshot.copies_containers = changes > 0 or not is_main_thread
                return snapshot, *snapshot.build(add)
        except StartAgain:
            continue
        except RuntimeError as error:
            if not comes_from_change(error) or (changes := changes + 1) > _MOST_CHANGES:
                raise


class Snapshot:
    """The pickles for one start, or for one request.

    Args:
        like_fork: The state of own modules and of libraries is sent too, and not only the script's globals.
        for_envs: The worker first gets only the globals that the factories name, which may save imports.
        script: How the worker imports the script, as the plan of its start says.

    Attributes:
        modules: The globals of each module whose state is sent, by its name.
        sent: For a request, once it is built: the value for `Request.sent` of the next request.
        shared: The queues, locks, files and segments. They are pickled while a worker starts, all at once.
        imports_script: Whether the worker imports the script.
        too_deep: The globals that are nested more deeply than pickle can follow, each with its module.
        whole_arrays: The ids of the arrays that are sent whole, because parts of them overlap.
        threshold: The garbage collector's, as the program has it.
        copies_containers: Another thread has changed one, or the main thread runs on and may.
        is_last_try: An object that still changes while it is read is one that cannot be sent.
    """

    too_deep: set[tuple[str, str]]
    whole_arrays: set[int]
    threshold: tuple[int, ...]
    copies_containers: bool
    is_last_try: bool

    def __init__(
        self,
        sharing: Sharing,
        *,
        like_fork: bool,
        script: str,
        for_envs: bool = False,
        request: Request | None = None,
    ) -> None:
        self._check, self._request = sharing.check, request
        self._like_fork, self._for_envs, self._script_import = like_fork, for_envs, script
        if restore.current:
            restore.current.load_the_rest()
        self._script, self.imports_script = running_script(), script in ("by spawn", "read-only")
        self.modules = own_modules() if self._like_fork else {}
        self._own_names, self._packages = set[str](), set[str]()  # What all of own code names.
        if like_fork:
            own = [*self.modules.values(), main_globals.script_globals()]
            self._own_names = self._top_level_names.union(*map(mentioned_names, allow_list.own_codes(own)))
            self._packages = packages.named_packages(own, self._own_names)
            self.modules = packages.copied_modules(self._packages) | self.modules
        self.modules["__main__"] = main_globals.script_globals()
        self.scopes = {id(scope): name for name, scope in reversed(self.modules.items())}
        self.reducers, self.shared = sharing.reducers, list[object]()
        self._libraries = Libraries(self.modules, self.scopes, with_classes=self._like_fork)
        self.library_objects = self._libraries.objects
        self._unsent = {name: _globals_of(self.modules[name]) for name in reversed(self.scopes.values())}
        if request:
            self._unsent["__main__"] = _globals_of(request.values)
        self._named: set[str] = set()  # What the script's functions name as globals.
        self._mentioned: set[str] = set()  # Every name in the program's code, also those of attributes.
        self._buffers_apart: list[memoryview] = []  # The large buffers from `pickle_apart`.
        self._library_containers: list[Any] = []
        self._table: dict[int, int] = {}
        self._is_unnamed, self._count = False, 0
        self._file = io.BytesIO()
        self._pickler = StatePickler(self._file, self)

    def build(self, add: Callable[[Snapshot], T]) -> tuple[restore.State, T]:
        """Pickle the imports, the definitions, the globals that code names, the libraries, and the rest."""
        main, request = self._unsent["__main__"], self._request
        only_part_of_script = self._for_envs or request
        whole_modules = [name for name in self._unsent if name != "__main__" or not only_part_of_script]
        if request and request.sent:
            self._pickler.memo = request.sent.memo
        else:
            self._send_imports()
        containers = ContainerCopies(self._pickler) if self.copies_containers else None
        for module in whole_modules:
            names = set(self._unsent[module])
            functions = self._pickler.take_plain_functions(module, self._unsent[module])
            self._dump(Call(filling.begin_module, module, names, functions))
        for module in whole_modules:
            self._send_definitions(module, list(self._unsent[module]))
        if self._like_fork:
            self._send_definitions("__main__", [name for name in main if name.startswith("__")])
        if not only_part_of_script:
            self._note_later_lambdas()
        self._send_named()
        added = add(self)
        self._send_libraries()
        self._send_named()
        for module in whole_modules:
            self._send_unnamed(module)
        at_once = self._count
        later_names = frozenset(name for name in main if self._for_envs and name[:2] != "__")
        if self._for_envs:
            self._send_unnamed("__main__")
        if request:
            if containers:
                self._count_as_sent(containers.originals())
            self.sent = pickle.Pickler(io.BytesIO())
            self.sent.memo = self._pickler.memo
        buffers = self._store([*self._buffers_apart, *self._pickler.large_buffers])
        by_spawn = self._script_import == "by spawn"
        state = self._file.getvalue(), at_once, self._count - at_once, later_names, not by_spawn
        del self._pickler  # It refers back to this object, and that cycle would keep all that it has pickled.
        return restore.State(*state, buffers, len(self._buffers_apart)), added

    def _store(self, buffers: list[memoryview]) -> list[restore.Stored | bytes]:
        try:
            places = segments.store(buffers) if buffers else []
        except OSError as error:
            log.info(f"each worker gets a copy of the program's large arrays: {error}")
            return [each.tobytes() for each in buffers]
        self.shared += dict.fromkeys(segment for segment, _ in places)
        indices = {id(each): index for index, each in enumerate(self.shared)}
        return [
            restore.Stored(indices[id(segment)], offset, each.nbytes)
            for (segment, offset), each in zip(places, buffers, strict=True)
        ]

    def _send_libraries(self) -> None:
        calls = env_ids(self.pickle_apart) if self._like_fork or self._for_envs else []
        if self._like_fork:
            used = [each for scope in self.modules.values() for each in list(scope.values())]
            calls += self._libraries.state(used, self._mentioned | self._top_level_names)
            calls.append(Call(gc.set_threshold, *self.threshold))
            if checksums := packages.compared_checksums(self._packages):
                from .lost_settings import expect

                calls.append(Call(expect, checksums, self._own_names))
        for call in calls:
            self._dump(call)

    def add_process(self, process: object, *, shares_tensors: bool) -> None:
        self._pickler.shares_tensors = shares_tensors
        self._dump(Call(restore.set_result, process), parts_of_process(process), "the worker's arguments")
        self._pickler.shares_tensors = False
        for call in sigterm_of(process):
            self._dump(call)

    def add_global(self, name: str) -> None:
        self._named.add(name)

    def named_globals(self) -> Iterator[tuple[str, str]]:
        """Once it is built: yield the module and the name of each global that code which is sent names."""
        for module, scope in self.modules.items():
            yield from (
                (module, each)
                for each in scope.keys() & (self._named if module == "__main__" else self._mentioned)
            )

    def pickle_apart(self, value: object, name: str = "") -> bytes:
        """Return a pickle that has only functions, classes and shared objects in common with the others."""
        pickler = StatePickler(file := io.BytesIO(), self, self._from_table)
        pickler.source, pickler.search = name, Search([(name, value)], *NEARBY)
        if self.copies_containers:
            ContainerCopies(pickler)
        pickler.dump(value)
        if not (pickler.large_buffers or self.copies_containers):
            return file.getvalue()
        first = len(self._buffers_apart)
        self._buffers_apart += pickler.large_buffers
        return pickle.dumps(Call(restore.load_apart, file.getvalue(), first, len(self._buffers_apart)))

    def _from_table(self, pickler: StatePickler, value: Any) -> Any:
        """Send an own class or a named function once for all envs. Each env has closures of its own."""
        is_copied = (
            is_definition(value) and not pickler.goes_by_name(value) and is_own_module(value.__module__)
        )
        if not (is_copied and (isinstance(value, type) or has_name(value))):
            return None
        if id(value) not in self._table:
            self._table[id(value)] = len(self._table)
            self._dump(Call(restore.add_to_table, value))
        return restore.from_table, (self._table[id(value)],)

    def set_aside(self, value: object) -> int:
        index = next((index for index, each in enumerate(self.shared) if each is value), None)
        if index is None:
            if self._is_unnamed:  # A needless copy of a pipe or a file can keep others from seeing its EOF.
                raise ValueError("no code that workers run names it, so it stays in the parent")
            self._check(value)
            self.shared.append(value)
        return len(self.shared) - 1 if index is None else index

    def note_code(self, function: types.FunctionType, module: str) -> None:
        """Note the names that `function` uses, since the globals of those names must be sent."""
        code = function.__code__
        if module != "__main__":
            self._mentioned.update(mentioned_names(code))
        elif (
            self._for_envs
            or self._request
            or not (self._script and function.__qualname__ in self._script.only_called)
        ):
            self._note_script_code(code)
        else:  # Like `main()`, it runs in a worker only if sent code calls it. Its inner functions may go.
            for each in code.co_consts:
                if isinstance(each, types.CodeType):
                    self._note_script_code(each)

    def _note_script_code(self, code: types.CodeType) -> None:
        scope = self.modules["__main__"]
        self._mentioned.update(mentioned_names(code))
        for name in set(global_names(code)) - self._named:
            self._named.add(name)
            if type(called := scope.get(name)) is types.FunctionType and called.__globals__ is scope:
                self._note_script_code(called.__code__)

    def _top_level_codes(self) -> list[types.CodeType]:
        codes = (each.f_code for each in main_stack() if each.f_globals is main_globals.script_globals())
        return [each for each in codes if each.co_name == "<module>"]

    @functools.cached_property
    def _top_level_names(self) -> set[str]:
        names = {name for code in self._top_level_codes() for name in mentioned_names(code)}
        cells = main_globals.script_globals().get("_ih", ())  # IPython's history.
        return names.union(*(each.replace(".", " ").replace("=", " ").split() for each in cells))

    def _note_later_lambdas(self) -> None:
        """Note the globals that top-level lambdas name: a later message cannot bring a queue or a lock."""
        for code in self._top_level_codes():
            for each in code.co_consts:
                if isinstance(each, types.CodeType) and each.co_name == "<lambda>":
                    self._note_script_code(each)

    def _dump(self, call: Call, contents: Names = (), source: str = "") -> None:
        self._pickler.source, self._pickler.search = source, Search(contents, *NEARBY)
        self._pickler.dump(call)
        self._count += 1

    def _send_imports(self) -> None:
        script, scope, imports = self._script, self.modules["__main__"], []
        if script and (self._like_fork or self._script_import == "needless"):
            imports = allow_list.imports_with_effects(script, all_that_ran=self._like_fork)
        elif self._like_fork:
            imports = allow_list.notebook_imports()
        if self._like_fork:
            imports += (each for each in packages.users_of_gin() if each not in MAIN)
        to_run = None
        if script and self._script_import == "read-only":
            to_run = script.text, scope["__file__"], getattr(scope.get("__spec__"), "name", "")
        filled = {name: self.modules[name].get("__file__") for name in self._unsent}
        own = [name for name in filled if name != "__main__"]
        loaded, aliases = (list(sys.modules), _aliases(self._own_names)) if self._like_fork else ([], {})
        told = importing.Imports(to_run, list(dict.fromkeys(imports + own)), filled, loaded, aliases)
        self._dump(Call(importing.import_own_code, told, self._like_fork))
        self._refer_to_dictionaries()

    def _refer_to_dictionaries(self) -> None:
        """Have references to a module's globals, or to a library's container, unpickle as the worker's own.

        Pickle calls no hook for a plain dict or list. So we pickle a `Call` that finds each in the worker,
        and tell the pickler's memo that this `Call` was the dict. Every later mention then refers to it.
        """
        known = self._libraries.containers
        used = (each for unsent in self._unsent.values() for each in unsent.values())
        theirs = {id(each): each for each in used if id(each) in known and self._like_fork}
        calls = [(scope, Call(restore.namespace, name)) for name, scope in self.modules.items()]
        for each in theirs.values():
            module, name = known[id(each)]
            calls.append((each, Call(copies.library_container, module, (name,), type(each))))
        calls = list({id(value): (value, call) for value, call in calls}.values())
        self._dump(Call(len, [call for _, call in calls]))
        self._count_as_sent(calls)
        self._library_containers = [each for each in theirs.values() if known[id(each)][0] != "sys"]

    def _count_as_sent(self, pairs: Iterable[tuple[object, object]]) -> None:
        """Have each later mention of a pair's first object refer to its second, which has been pickled."""
        memo = self._pickler.memo.copy()
        for value, substitute in pairs:
            memo[id(value)] = memo.pop(id(substitute))[0], value
        self._pickler.memo = memo

    def _send_definitions(self, module: str, names: Iterable[str]) -> None:
        """Send the simple globals among `names` first: unpickling an instance may run code that uses them."""
        unsent = self._unsent[module]
        values = {name: unsent.pop(name) for name in names if self._is_simple(unsent[name])}
        if values:
            named = ((_shown(module, name), each) for name, each in values.items())
            self._dump(Call(filling.set_globals, module, values), named)

    def _is_simple(self, value: Any) -> bool:
        """Is it small, and does unpickling it run none of the program's code?"""
        kind = type(value)
        if kind is types.FunctionType:
            return id(value.__globals__) in self.scopes or value.__closure__ is None
        if kind in (str, bytes, bytearray):
            return len(value) < _SMALL and kind is not bytearray
        return is_flat(value) or kind in ATOMS or issubclass(kind, (type, types.ModuleType))

    def _send_named(self) -> None:
        """Send the globals that the code sent so far names, and then those that their code names."""
        while self._library_containers:
            each = self._library_containers.pop()
            self._dump(Call(copies.refill, each, type(each)(each)))
        while True:
            # Code that computes names, or asks a class for its subclasses, may use anything of the script's.
            uses_all = not _COMPUTED_NAMES.isdisjoint(self._named) or "__subclasses__" in self._mentioned
            count = self._count
            for module, unsent in self._unsent.items():
                named = self._mentioned if module != "__main__" else unsent if uses_all else self._named
                names = [name for name in unsent if name in named]
                self._send_definitions(module, names)
                for name in names:
                    if name in unsent:
                        self._send_one(module, name)
            if self._count == count:
                return

    def _send_unnamed(self, module: str) -> None:
        """Send the globals that no code names. Large ones, pipes and files become `StandIn` objects."""
        unsent, self._is_unnamed = self._unsent[module], True
        self._send_definitions(module, list(unsent))
        for name, value in list(unsent.items()):
            # A barrier is of no use without its locks, which stay in the parent.
            if type(value).__name__ == "Barrier" and objects.is_shared(value):
                unsent[name] = Call(StandIn, Unsent("is a Barrier that no code that workers run names.", ""))
            elif _is_large(value):
                reason = Unsent("is large, and no code that workers run names it.", "Pass it as an argument.")
                unsent[name] = Call(StandIn, reason)
            self._send_one(module, name)
        self._is_unnamed = False

    def _send_one(self, module: str, name: str) -> None:
        value, shown = self._unsent[module].pop(name), _shown(module, name)
        if (module, name) in self.too_deep:
            reason = Unsent("is nested more deeply than pickle can follow.", "Flatten it into a list.")
            value = Call(StandIn, reason)
        failures, size = self._pickler.failures, self._file.tell()
        try:
            # The value alone first, to learn whether all of it can travel.
            self._dump(Call(id, value), [(shown, value)], shown)
        except RecursionError:
            self.too_deep.add((module, name))
            raise StartAgain from None
        # A library's wrapper of an own function, such as a compiler's, is of no use with a part missing.
        is_wrapper = callable(value) and "__wrapped__" in objects.attributes_of(value)
        keep = type(value).__qualname__ if is_wrapper and self._pickler.failures > failures else ""
        self._dump(Call(filling.set_globals, module, {name: value}, keep))
        if (size := self._file.tell() - size) > _LARGE and log.is_first_time(("large", shown)):
            log.warn(
                f"Each worker gets a copy of the global {shown!r} ({size / 1e6:.0f} MB), because the "
                "program's code names it. To keep one copy for all, hold its data in large NumPy arrays.",
                RuntimeWarning,
            )


def _shown(module: str, name: str) -> str:
    return name if module == "__main__" else f"{module}.{name}"


def _globals_of(scope: dict[str, Any]) -> dict[str, Any]:
    shell = (
        sys.modules["IPython"].get_ipython() if "get_ipython" in scope and "IPython" in sys.modules else None
    )
    hidden = getattr(shell, "user_ns_hidden", {})  # What a notebook adds, such as an `open` of its own.
    values = {
        name: value
        for name, value in list(scope.items())
        if name not in restore.MODULE_ATTRIBUTES and not (name in hidden and hidden[name] is value)
    }
    if str(getattr(values.get("__getattr__"), "__module__", "")).startswith("winsafe_mp."):
        del values["__getattr__"]  # This package has put it there, in a worker.
    if "__path__" in values:  # A namespace package's `__path__` searches for its folders at each use.
        values["__path__"] = list(values["__path__"])
    return values


def _aliases(own_names: set[str]) -> dict[str, str | None]:
    """Return the other names that the program has given to modules, and those that it has blocked."""
    real = {name: namespace_of(each).get("__name__") for name, each in loaded_modules().items()}
    return {
        alias: name
        for alias, module in list(sys.modules.items())
        if (name := real.get(alias)) != alias and alias not in MAIN and name not in MAIN
        if (alias in own_names or is_own_module(name))
        and (module is None or (name and sys.modules.get(name) is module))
    }


def _is_large(value: object) -> bool:
    def is_data(each: object) -> bool:
        return not (is_definition(each) or issubclass(type(each), types.ModuleType))

    parts = walk(filter(is_data, [value]), lambda each: filter(is_data, gc.get_referents(each)))
    sizes = (views.size_of_copy(each) or type(each).__sizeof__(each) for each in parts)
    return any(total > _SMALL for total in itertools.accumulate(sizes))
