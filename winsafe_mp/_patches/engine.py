"""Apply the rows of `table`: check what each needs, and change its target once that has been imported."""

import functools
import sys
import threading
from collections.abc import Callable, Iterable
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple

from .._base import forks, log
from .._base.import_hook import NO_IMPORT, when_imported
from .._base.patching import Builtin, Change, OtherShape, find, replace
from .._base.settings import settings


class Patch(NamedTuple):
    """One change to code that is not ours.

    Attributes:
        module: The module that has the target.
        target: A function, a class or "Class.method" in it. Empty for the module itself.
        change: "folder.file.function" in this package. It is given `given` and the target, and returns what
            takes the target's place, or None if it has altered the target itself. Empty if the row only
            has needs.
        needs: The private names that the change relies on, with ";" between them. See `require`.
        protects: For rows of the standard library: what is left unprotected if a need is not met. Rows that
            protect the same thing are applied all or none, when the module of the first is imported.
        when: Whether this platform and this Python need it.
        option: The option of `install()` that asks for it, if it is not for everyone.
        aliased: Programs import the target by name, and those names must be covered too.
        late: Many processes never call the target, so its first call loads the change. A function here
            says which arguments need the change. Until it is loaded, a call is the stock one.
    """

    module: str
    target: str
    change: str
    needs: str = ""
    protects: str = ""
    when: bool = True
    option: str = ""
    aliased: bool = False
    late: bool | Callable[..., bool] = False
    given: tuple[object, ...] = ()


lock = threading.RLock()  # Held across a fork: a child cannot finish an import that another thread began.
_groups: dict[tuple[Patch, ...], bool] = {}  # Whether each group of rows has been applied yet.
# By change: each target that it has been given, and what took its place. A reload may keep a target.
_replaced: dict[object, list[tuple[object, object]]] = {}
forks.at_fork(forks.ForkStage.TABLES, before=lock.acquire, in_parent=lock.release, in_child=lock.release)


def apply(rows: Iterable[Patch]) -> None:
    """Apply the wanted rows whose modules are loaded, and the others when theirs are. Safe to repeat."""
    groups: dict[object, list[Patch]] = {}
    for row in rows:
        if row.when and (not row.option or getattr(settings, row.option)):
            groups.setdefault(row.protects or row, []).append(row)
    for group in map(tuple, groups.values()):
        if group not in _groups:
            _groups[group] = False
            when_imported(group[0].module, functools.partial(_apply_group, group))


def is_applied(protects: str, *given: object) -> bool:
    """Have the rows that protect `protects` been applied? Not if their module lacks a name they need."""
    return any(
        met for group, met in _groups.items() if (group[0].protects, group[0].given) == (protects, given)
    )


def _apply_group(group: tuple[Patch, ...], first_module: ModuleType) -> None:
    row = group[0]
    try:
        if getattr(getattr(first_module, "__spec__", None), "_initializing", False):
            import_module(row.module)  # If another thread is importing it, this waits for that.
        modules = [
            first_module if each.module == row.module else import_module(each.module) for each in group
        ]
        for row, module in zip(group, modules, strict=True):
            require(module, row.target, row.needs)
        for row, module in zip(group, modules, strict=True):
            if row.change:
                _apply_row(row, module)
        _groups[group] = True
    except (AttributeError, ImportError, OtherShape) as error:
        what = f"{row.module}.{row.target}".rstrip(".")
        problem = f"skipped {what}: winsafe_mp does not know this version of it ({error})"
        if row.protects:
            log.warn(
                f"winsafe_mp does not know this version of {row.module} ({error}), "
                f"so it leaves {row.protects} unprotected. Upgrade winsafe_mp.",
                RuntimeWarning,
            )
        elif row.option:
            log.tell_once(f"{row.option} is off, because it {problem}")
        else:
            log.warning(problem)


def require(module: ModuleType, target: str, needs: str) -> None:
    """Raise `OtherShape` unless `module` has `target`, and all that `needs` lists.

    A need is "name", "name(a, _, c)" for a function whose parameters begin so, or "name: a b" for one whose
    code uses those names. Without the name, it is about the target.
    """
    for need in (target, *filter(None, map(str.strip, needs.split(";")))):
        name, _, used = need.partition(":")
        name, _, parameters = name.rstrip(")").partition("(")
        try:
            found = find(module, name := name or target)
        except (AttributeError, ImportError):
            raise OtherShape(f"it has no {name}") from None
        while (used or parameters) and hasattr(found, "__wrapped__"):
            found = found.__wrapped__
        if code := hasattr(found, "__globals__") and found.__code__:  # Native code cannot be checked.
            takes = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
            expected = parameters.split(", ") if parameters else []
            if any(each != "_" and (each,) != takes[i : i + 1] for i, each in enumerate(expected)):
                raise OtherShape(f"it takes {', '.join(takes) or 'nothing'}, not {parameters}")
            # A debugger or a coverage tool may have put its own function there, whose names prove nothing.
            is_stock = found.__globals__.get("__name__") == module.__name__
            if is_stock and (missing := set(used.split()) - set(code.co_names)):
                raise OtherShape(f"its {name} does not use {', '.join(sorted(missing))}")


def _apply_row(row: Patch, module: ModuleType) -> None:
    stock, done = find(module, row.target), _replaced.setdefault((row.change, row.given), [])
    if any(stock is after for _, after in done):
        return
    if isinstance(same := next((after for before, after in done if stock is before), None), Builtin):
        path, _, name = row.target.rpartition(".")
        return setattr(find(module, path), name, same)  # So that `open is io.open` stays true.
    replace(module, row.target, functools.partial(_late if row.late else _load, row), aliased=row.aliased)
    ours = find(module, row.target)
    for others in _replaced.values():  # `ours` calls `stock`, so it includes the changes made to that.
        if others is done or any(stock is after for _, after in others):
            others.append((stock, ours))


def _load(row: Patch, stock: Any) -> Any:
    file, _, name = row.change.rpartition(".")
    return getattr(import_module(f"winsafe_mp.{file}"), name)(*row.given, stock)


def _late(row: Patch, stock: Any) -> Change:
    ours, is_loading, finalizing = None, False, sys.is_finalizing  # Nothing can be imported then.

    def load() -> None:
        nonlocal ours, is_loading
        is_loading = True  # A signal handler may make the same call meanwhile.
        try:
            ours = _load(row, stock)
        except NO_IMPORT as error:  # The call must work all the same, and the next one tries again.
            log.tell_once(f"warning: {row.target} is unprotected, since our code cannot be loaded: {error}")
        finally:
            is_loading = False

    def call(*args: Any, **kwargs: Any) -> Any:
        if ours is None and (not callable(row.late) or row.late(*args, **kwargs)) and not finalizing():
            with lock:
                if ours is None and not is_loading:
                    load()
        return (ours or stock)(*args, **kwargs)

    return functools.update_wrapper(call, stock, ("__name__",), ())
