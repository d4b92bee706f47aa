"""In a worker: import the program's own code, and then give it the parent's state.

The parent sends a sequence of pickles that share one memo. Loading each calls a function that sets a part.
"""

from __future__ import annotations

import builtins
import contextlib
import gc
import io
import itertools
import pickle
import sys
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from .._base.own_code import is_own_module, namespace_of
from .._base.this_process import this_process
from .._pickling import main_globals, rebuild
from .._pickling.substitutes import StandIn
from .library_table import keeping_seeds
from .read_only import ReadOnly
from .unsent import Unsent

# These belong to the module object of each process.
MODULE_ATTRIBUTES = frozenset(
    ("__builtins__", "__spec__", "__loader__", "__cached__", "__warningregistry__", "__annotate__")
)
ABSENT: Any = object()
_RARELY = 1_000_003  # New objects between two garbage collections.


class Stored(NamedTuple):
    """Where the content of a large array is. `segment` is an index into the shared objects."""

    segment: int
    offset: int
    size: int


class State(NamedTuple):
    """What the parent sends.

    Attributes:
        pickles: The pickles, one after another.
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


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, container: object) -> object:
        """Load what `changing.ContainerCopies` has sent."""
        return container

    def find_class(self, module: str, name: str) -> Any:
        """Return a `StandIn` for what a library has only in the parent, such as a class made at run time."""
        try:
            return super().find_class(module, name)
        except (AttributeError, ModuleNotFoundError) as error:
            return StandIn(
                Unsent(
                    f"is {module}.{name}, which the worker lacks ({error!r}).",
                    f"Use --own-package {module.partition('.')[0]}.",
                )
            )


class _Restoration:
    """What this process has been sent.

    Attributes:
        shared: The queues, locks and open files, which travel beside the pickles.
        table: The functions and classes that separate pickles, such as a factory's, refer to by index.
        filling: The modules whose state is being set. In any other, only a missing global is set.
        is_starting: The state came with the worker's start, and not as the answer to a request.
        stale: The globals, each with its module, that are replaced although they exist already.
        replaced: What the import made, and the parent's state has replaced. It is kept until all is loaded.
        read_only: Keeps the import from changing anything outside this process.
    """

    def __init__(self, *, lacks_script: bool, is_starting: bool) -> None:
        self.shared, self.table, self.filling = list[object](), list[object](), set[str]()
        this_process.lacks_script = lacks_script
        self.is_starting, self.stale = is_starting, set[tuple[str, str]]()
        self.replaced: list[object] = []
        self.read_only: ReadOnly | None = None
        self.result: object = None
        self.first_main = sys.modules["__main__"]  # Kept alive: it is still running, even if it is replaced.
        self._later, self._lock = 0, threading.RLock()
        self._file, self._buffers = io.BytesIO(), deque[Iterator[object]]()
        buffers = itertools.chain.from_iterable(iter(self._buffers.popleft, None))
        self._unpickler: Any = _Unpickler(self._file, buffers=buffers)

    def copies_of(self, buffers: list[Stored | bytes]) -> Iterator[object]:
        """Yield a private copy of each buffer. Arrays that share memory in the parent do so here too."""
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
        if (
            read_only := self.read_only
        ):  # Drop the objects that the import made and the parent's have replaced.
            kinds = {each for each in self.replaced if isinstance(each, type) and hasattr(each, "__del__")}
            if kinds := {each for each in kinds if is_own_module(each.__module__)}:
                _never_finalize(each for each in gc.get_objects() if type(each) in kinds)
            with read_only:  # A library's writer that the import made may write once more as it is freed.
                self.replaced.clear()
                read_only.drop_native_files()
            read_only.finish()
        self.read_only, self.filling = None, set()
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
        if (value := namespace("__main__").get(name, ABSENT)) is ABSENT:
            raise AttributeError(f"module '__main__' has no attribute {name!r}")
        return value


current: _Restoration = None  # type: ignore[assignment]


def restore(state: State, shared: list[object]) -> object:
    """Load the parent's state into this worker. Return the process, if the pickles hold one."""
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
    """Load the globals that this worker asked for. Random seeds that it has set itself are kept.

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
    """Collect garbage rarely in this block: copying a program's state makes many objects and little of it."""
    before = gc.get_threshold()
    gc.set_threshold(_RARELY if before[0] else 0)
    try:
        yield
    finally:
        if gc.get_threshold()[0] == _RARELY:  # Keep a threshold that the program has set meanwhile.
            gc.set_threshold(*before)


def load_apart(data: bytes, first: int, end: int) -> object:
    """Load a pickle that `pickle.loads` cannot. Each load gets its own large arrays, as each env must."""
    return _Unpickler(io.BytesIO(data), buffers=current.copies_of(current.buffers_apart[first:end])).load()


def set_result(process: object) -> None:
    current.result = process


def namespace(module: str) -> dict[str, Any]:
    return main_globals.script_globals() if module == "__main__" else namespace_of(rebuild.find(module))


def add_to_table(value: object) -> None:
    current.table.append(value)


def from_table(index: int) -> object:
    return current.table[index]


def shared_at(index: int) -> object:
    return current.shared[index]


def _never_finalize(objects: Iterable[object]) -> None:
    """Keep `__del__` from running on `objects`, as in a fork: it could close the parent's envs or files."""
    for each in objects:
        if isinstance(getattr(type(each), "__del__", None), FunctionType):
            import ctypes

            ctypes.pythonapi.Py_IncRef(ctypes.py_object(each))
