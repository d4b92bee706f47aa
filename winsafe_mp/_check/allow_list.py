"""What `check` may run: statements that are known to change nothing outside this process.

A library's function may be called if a list below has it. Own code may be called if the same holds for its
source, which is followed from function to function. Nothing is run to find that out.
"""

from __future__ import annotations

import ast
import builtins
import functools
import gc
import inspect
import re
import sys
from collections.abc import Iterable, Iterator
from types import FunctionType, ModuleType
from typing import Any

from .._base.own_code import is_own_module, own_modules
from .._state.allow_list import PURE_CALLS, full_name, run_by_import
from .._state.source import dotted, source_of

# Besides `PURE_CALLS`, by their full names. These may change this process, or read a file.
_CALLS = re.compile(
    r"builtins\.(print|open|enumerate|zip|reversed|any|all|isinstance|issubclass|[gsh]\w\wattr|vars|repr|super"
    r"|map|filter|iter|next|ord|chr|pow|divmod|type|bytes|format|slice|object|callable|\w+Error)|_?io\.open"
    r"|os\.(chdir|add_dll_directory|listdir|getpid|path\.\w+|environ\.\w+)|sys\.(exit|setrecursionlimit)"
    r"|(itertools|platform|copy|collections(?!\.abc)|dataclasses|datetime|warnings|random|re|string)\.[\w.]+"
    r"|(json|yaml|tomllib|pickle|numpy|torch)\.(serialization\.)?(safe_)?loads?|glob\.glob|csv\.(Dict)?[rR]eader"
    r"|time\.(time|strftime)|uuid\.uuid4|tempfile\.gettempdir|types\.SimpleNamespace|configparser\.ConfigParser"
    r"|pathlib\.(\w+\.)?Path\.(cwd|home)|_?thread(ing)?\.(R?[lL]ock|allocate_lock)|logging\.basicConfig"
    r"|multiprocessing\.(context\.\w+\.)?(Queue|Lock|Event|Value|Array|cpu_count|set_start_method)"
    r"|numpy\.(random\.[\w.]+|[fi]info|dtype|loadtxt|eye|empty|\w+_like|[hv]?stack|concatenate|(arg)?where|clip"
    r"|copy|sum|prod|mean|cumsum|tile|repeat|meshgrid|diag|linalg\.\w+)|pandas\.(DataFrame|Series|[\w.]*read_csv)"
    r"|torch\.((\w+\.)?(manual_seed|is_available)|backends\.\w+\.is_available|set_\w+|tensor|zeros|ones)"
    r"|(gym|gymnasium)\.(envs\.(registration\.)?)?(make|spec|register|register_envs)|gym\.spaces\.[\w.]+"
    r"|stable_baselines3\.common\.utils\.set_random_seed|matplotlib\.use|cv2\.setNumThreads|tyro\.(_cli\.)?cli"
    r"|dotenv\.(main\.)?load_dotenv|([\w.]+\.)?strtobool|ast\.literal_eval"
)
# The methods of a text, a container, a path, a date, an array, a generator, a parser or a logger, and the
# modules that define those. Another library's `clear` or `add` may change a file.
_METHOD_HOMES = re.compile(
    r"builtins|collections|datetime|argparse|configparser|logging|random|re|os|_io|(pathlib|numpy|pandas|torch)\b.*"
)
_METHODS_OF_ANY_OBJECT = ("get", "keys", "values", "items", "debug", "info", "warning")
_METHODS = re.compile(
    "|".join(name for kind in (str, list, dict, set) for name in dir(kind) if name[0] != "_")
    + r"|resolve|absolute|expanduser|exists|is_(dir|file)|joinpath|with_\w+|r?glob|iterdir|open|read\w*"
    r"|astype|reshape|flatten|tolist|sum|mean|m(in|ax)|normal|uniform|rand\w*|integers|choice|shuffle"
    r"|add_(argument|mutually)\w*|set_defaults|parse_(known_)?args|setLevel|debug|info|warning|strftime"
    r"|(full)?match|search|findall|__init__"
)
# Of a function or class that they are given, these call none.
_ONLY_KEEPS = re.compile(
    r"partial|wraps|register\w*|field|fields|dict|SimpleNamespace|append|insert|add|update|get|setdefault|cast"
    r"|is(instance|subclass)|[gsh]\w\wattr|super|vars|print|set_defaults|TypeVar|replace|\w*(property|method)"
)
_CALLS_FIRST_ARGUMENT = re.compile(r"(star)?map|filter(false)?|(take|drop)while|defaultdict|cli")
_CALLS_KEY = re.compile("sort(ed)?|min|max|groupby")
_NOT_LOADED = object()  # Stands for what is in a module that the statement has yet to import.
_ACCESSORS: dict[type, str] = {ast.Load: "fget", ast.Store: "fset", ast.Del: "fdel"}
_END = ("end_lineno", "end_col_offset")
_FIELDS = "__dataclass_fields__"
# From Python 3.14, a class with annotations has a function for them, which making an instance does not call.
_SPECIAL = re.compile("__(?!call__|annotate)")
_HARMLESS_BASES = re.compile(r"builtins|abc|enum|typing|collections(\.abc)?|(gym|gymnasium)\.core")


def first_unknown(statement: ast.AST, scope: dict[str, Any]) -> str:
    """Name the first thing that keeps `statement` from being run with the globals `scope`. Empty if none."""
    # The first search only learns which own classes the statement uses.
    list((first := _Search(scope, set())).in_nodes([statement], scope, in_loop=False))
    return next(_Search(scope, first.used).in_nodes([statement], scope, in_loop=False), "")


class _Search:
    """Each `in_` method yields the source text of what is not known to be harmless.

    A training is a loop over methods such as `agent.update()`, so no own method may be called in a loop.

    Attributes:
        used: The own classes that the statement calls or names, or that are in a container which it names.
    """

    def __init__(self, scope: dict[str, Any], used: set[type]) -> None:
        self.used, self._followed = used, set[tuple[int, int, bool]]()
        values = (each for names in (scope, *own_modules().values()) for each in list(names.values()))
        self._classes = {each for each in values if _is_own_class(each)}

    def in_nodes(self, roots: Iterable[ast.AST], scope: dict[str, Any], *, in_loop: bool) -> Iterator[str]:
        nodes = [each for root in roots for each in run_by_import(root)]
        scope = {**vars(builtins), **scope, **_imported_by(nodes)}
        looped = {each for node in nodes for part in _repeated_parts(node) for each in ast.walk(part)}
        decorators = [each for node in nodes for each in getattr(node, "decorator_list", ())]
        # In the order in which they run, so that the first cause is named.
        for node in sorted(nodes, key=lambda each: [getattr(each, name, 0) for name in _END]):
            is_looped = in_loop or node in looped
            if isinstance(node, (ast.Name, ast.Attribute)):
                self.used.update(_own_classes_in(_resolve(node, scope)))
            if isinstance(node, ast.While):
                yield "while"
            elif node in decorators:  # A library's is trusted, as its import is, unless it acts at the exit.
                name: Any = getattr(node, "func", node)
                if _is_own(value := _resolve(name, scope)) or getattr(value, "__module__", "") == "atexit":
                    yield from self._in_callee(name, scope, in_loop=is_looped)
            elif isinstance(node, ast.Call):
                yield from [ast.unparse(node.func)] if _may_write(node, scope) else ()
                yield from self._in_callee(node.func, scope, in_loop=is_looped)
                for called in _called_by(node, scope):
                    yield from self._in_callee(called, scope, in_loop=True)
            elif isinstance(node, ast.Attribute):
                for each in self._own_attributes(_resolve(node.value, scope), node.attr):
                    if isinstance(each, (property, functools.cached_property)):
                        function = getattr(each, _ACCESSORS[type(node.ctx)], getattr(each, "func", None))
                        yield from self._in_function(function, in_loop=is_looped) if function else ()

    def _in_callee(self, called: ast.expr, scope: dict[str, Any], *, in_loop: bool) -> Iterator[str]:
        value, method = _resolve(called, scope), getattr(called, "attr", "")
        owner = _resolve(called.value, scope) if isinstance(called, ast.Attribute) else None
        is_global = not method or isinstance(owner, ModuleType)
        if isinstance(called, ast.Lambda):
            parameters = (each.arg for each in ast.walk(called.args) if isinstance(each, ast.arg))
            yield from self.in_nodes([called.body], scope | dict.fromkeys(parameters), in_loop=in_loop)
        elif isinstance(called, ast.Call) and _last_name(called) == "partial" and called.args:
            yield from self._in_callee(called.args[0], scope, in_loop=in_loop)
        elif _is_own(value) and (isinstance(value, type) or (type(value) is FunctionType and is_global)):
            yield from self._in_object(value, in_loop=in_loop)
        elif not _is_listed(value, full_name(dotted(called), scope)):
            own = self._own_attributes(owner, method) if method != "__init__" else []
            if (own and in_loop) or not (own or _is_listed_method(owner, method)):
                yield ast.unparse(called)
            for each in own:
                if type(each) in (staticmethod, classmethod):
                    kind = owner if isinstance(owner, type) else None
                    yield from self._in_function(each.__func__, in_loop=in_loop, cls=kind)
                else:
                    yield from self._in_object(each, in_loop=in_loop)

    def _own_attributes(self, owner: Any, name: str) -> list[Any]:
        """Return what own classes have under `name`. An unknown `owner` may be any that is in use."""
        kinds = {owner if isinstance(owner, type) else type(owner)}
        if owner is None and any(name in vars(each) for each in self._classes):
            kinds = self.used | self._with_instances
        bases = {each for kind in kinds for each in kind.__mro__ if _is_own(each)}
        return [vars(each)[name] for each in bases if name in vars(each)]

    @functools.cached_property
    def _with_instances(self) -> set[type]:
        return self._classes.intersection(map(type, gc.get_referrers(*self._classes)))

    def _in_object(self, value: Any, *, in_loop: bool) -> Iterator[str]:
        """Python calls an instance's special methods unasked, so those count as part of making it."""
        if not isinstance(value, type):
            yield from self._in_function(value, in_loop=in_loop)
            return
        self.used.add(value)
        for kind in (each for each in value.__mro__ if self._is_new(each, in_loop)):
            if _is_own(kind):
                special = [each for name, each in vars(kind).items() if _SPECIAL.match(name)]
                factories = (each.default_factory for each in vars(kind).get(_FIELDS, {}).values())
                for each in (*filter(_has_source, special), *filter(callable, factories)):
                    yield from self._in_object(each, in_loop=in_loop)
            elif not (_HARMLESS_BASES.fullmatch(kind.__module__) or _is_listed(kind)):
                yield kind.__name__

    def _in_function(self, function: Any, *, in_loop: bool, cls: type | None = None) -> Iterator[str]:
        """`cls` is the class on which a class method is called, if that is known."""
        if _is_listed(function) or not self._is_new(getattr(function, "__code__", function), in_loop, cls):
            return
        if not (bodies := list(_bodies_of(function)) if _has_source(function) else []):
            yield getattr(function, "__name__", repr(function))
        for body in bodies:
            code, scope = function.__code__, function.__globals__
            names = dict.fromkeys((*code.co_varnames, *code.co_cellvars, *code.co_freevars))  # All unknown.
            yield from self.in_nodes(body, scope | names | {"cls": cls}, in_loop=in_loop)

    def _is_new(self, value: object, in_loop: bool, cls: type | None = None) -> bool:
        is_new = (key := (id(value), id(cls), in_loop)) not in self._followed
        self._followed.add(key)
        return is_new


def _is_own(value: object) -> bool:
    return is_own_module((value if isinstance(value, (type, FunctionType)) else type(value)).__module__)


def _is_own_class(value: object) -> bool:
    return issubclass(type(value), type) and _is_own(value)


def _own_classes_in(value: Any) -> Iterable[type]:
    items = value.values() if type(value) is dict else value if type(value) in (list, tuple) else [value]
    return filter(_is_own_class, items)


def _has_source(value: Any) -> bool:
    """Is this a function of own code, and not one that a library has made for it, as for a dataclass?"""
    scope = value.__globals__ if type(value) is FunctionType else {}
    return is_own_module(scope.get("__name__")) and value.__code__.co_filename == scope.get("__file__")


def _is_listed(value: Any, written_as: str = "") -> bool:
    """A function may be on a list by the name that a program uses, or by that of its definition."""
    if _is_own(value):
        return False
    names = written_as, f"{getattr(value, '__module__', '')}.{getattr(value, '__qualname__', '')}"
    is_listed = any(pattern.fullmatch(each) for pattern in (PURE_CALLS, _CALLS) for each in names)
    return (is_listed and "argparse.FileType" not in names) or type(value).__name__ == "ufunc"


def _is_listed_method(owner: Any, name: str) -> bool:
    if owner is None or _is_own(owner):
        is_known = True
    elif isinstance(owner, (type, ModuleType)):
        is_known = owner in (str, dict)
    else:
        homes = (each.__module__ for each in type(owner).__mro__[:-1])
        is_known = name in _METHODS_OF_ANY_OBJECT or any(map(_METHOD_HOMES.fullmatch, homes))
    return is_known and bool(_METHODS.fullmatch(name))


def _last_name(call: ast.Call) -> str:
    return getattr(call.func, "attr", getattr(call.func, "id", ""))


def _may_write(call: ast.Call, scope: dict[str, Any]) -> bool:
    """Some listed functions and methods change a file if they are given certain arguments."""
    name, keywords = _last_name(call), {each.arg: each.value for each in call.keywords}
    owner = call.func.value if isinstance(call.func, ast.Attribute) else None
    is_method = owner is not None and not isinstance(_resolve(owner, scope), ModuleType)
    if name == "open":  # `path.open(mode)`, or `open(path, mode)`.
        modes = [*call.args[0 if is_method else 1 :][:1], keywords.get("mode"), keywords.get(None)]
        return any(each and getattr(each, "value", "") not in ("r", "rb", "rt") for each in modes)
    if name in ("replace", "copy"):  # A path's take one argument, and a text's or an array's do not.
        return is_method and len(call.args) + len(keywords) == 1
    return name == "basicConfig" and not keywords.keys().isdisjoint(("filename", None))


def _called_by(call: ast.Call, scope: dict[str, Any]) -> Iterator[ast.expr]:
    """Yield the functions among the arguments of a library's call, unless it is known only to keep them."""
    if not (_ONLY_KEEPS.fullmatch(name := _last_name(call)) or _is_own(_resolve(call.func, scope))):
        # These are called, so they count even if it is not known what they are.
        called = [each.value for each in call.keywords if each.arg == "key" and _CALLS_KEY.fullmatch(name)]
        called += call.args[:1] if _CALLS_FIRST_ARGUMENT.fullmatch(name) else []
        for argument in [*call.args, *(each.value for each in call.keywords)]:
            value = _resolve(argument, scope)
            is_function = callable(value) and (_is_own(value) or not isinstance(value, type))
            is_called = argument in called and not isinstance(argument, ast.Constant)
            yield from [argument] if is_function or is_called or isinstance(argument, ast.Lambda) else ()


def _repeated_parts(node: ast.AST) -> list[ast.AST]:
    names = ("body",) if isinstance(node, ast.For) else ("elt", "key", "value") * hasattr(node, "generators")
    parts = (getattr(node, name, []) for name in names)
    return [each for part in parts for each in (part if isinstance(part, list) else [part])]


def _resolve(expression: ast.expr, scope: dict[str, Any]) -> Any:
    """Return what a dotted name means, or None."""
    first, *rest = dotted(expression) or ("",)
    return functools.reduce(_attribute, rest, scope.get(first))


def _attribute(owner: Any, name: str) -> Any:
    """Return an attribute, or None if only running code, such as a property, would tell."""
    if owner is None or owner is _NOT_LOADED:
        return owner
    if isinstance(owner, ModuleType):
        return getattr(owner, name, _NOT_LOADED)
    found = inspect.getattr_static(owner, name, None)
    return None if inspect.isdatadescriptor(found) or isinstance(found, functools.cached_property) else found


def _imported_by(nodes: Iterable[ast.AST]) -> dict[str, object]:
    """Return the names that imports among `nodes` are going to bind."""
    names: dict[str, object] = {}
    for node in nodes:
        for each in node.names if isinstance(node, (ast.Import, ast.ImportFrom)) else ():
            if isinstance(node, ast.ImportFrom):
                home = sys.modules.get("." * node.level + (node.module or ""), _NOT_LOADED)
                names[each.asname or each.name] = _attribute(home, each.name)
            else:
                name = each.name if each.asname else each.name.partition(".")[0]
                names[each.asname or name] = sys.modules.get(name) or ModuleType(name)
    return names


def _bodies_of(function: FunctionType) -> Iterator[Iterable[ast.AST]]:
    """Yield the body of `function`. Several lambdas on one line cannot be told apart, so that gives each."""
    code = function.__code__
    for node in script.nodes if (script := source_of(None, code.co_filename)) else ():
        if isinstance(node, ast.Lambda) and (code.co_name, code.co_firstlineno) == ("<lambda>", node.lineno):
            yield [node.body]
        elif isinstance(node, ast.FunctionDef) and node.name == code.co_name:
            first_line = min([node.lineno, *(each.lineno for each in node.decorator_list)])
            yield from [node.body] if first_line == code.co_firstlineno else ()
