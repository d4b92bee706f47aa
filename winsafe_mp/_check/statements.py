"""Choose the top-level statements of a file that `check` may run. Nothing here runs any of them.

A worker imports a script that has a main guard, so all that is outside the guard may run. In any other
script some line starts the training, and there is no telling which. So a statement runs only if it is
plainly harmless, or the factory needs it and it shows no sign of training.
"""

from __future__ import annotations

import ast
import dis
import re
from collections.abc import Iterable, Iterator
from types import CodeType
from typing import NamedTuple

from .._state.source import Script

_LEARNS = r".*\.learn"
_TRAINS = r"(.*\.)?(learn|fit|main|step|train\w*|make_vec\w*|\w*Vec(tor)?Env|Pool|Process\w*|DataLoader)"
_REGISTERS = r"(?!atexit\.)(.*\.)?register(_\w*env\w*)?|_?register\w*"
_SETS_UP = rf"{_REGISTERS}|sys\.path\..*|os\.(chdir|add_dll_directory|environ\b.*)|\w+\.use|.*load_dotenv"
_CHANGES = r"(\w+)\.(.*\.)?(append|extend|insert|update|add|add_\w+|setdefault|set_defaults)"
_MINOR = rf"{_SETS_UP}|{_CHANGES}|print|.*\.(makedirs|mkdir|debug|info|warn|warning|seed)"
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class Selection(NamedTuple):
    everywhere: list[ast.stmt]  # For this process and for the worker.
    under_guard: list[ast.stmt]  # What the factory needs from there. A worker never runs it.
    skipped: list[int]  # The first lines of the statements outside a guard that are left out.
    guarded: bool
    trains: bool  # Outside a guard.
    is_trainer: bool  # The name that was asked for is itself a function that trains.


def select(tree: ast.Module, wanted: str, *, is_library: bool) -> Selection:
    """`wanted` is the factory's global name. A library runs whole, unless it shows signs of training."""
    functions = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}
    known = Script(tree).guards
    guards = [node for node in tree.body if node in known and isinstance(node, ast.If)]
    # A guard that asks for the process, and not for the module's name, is true in the checking process.
    true_here = [node for node in guards if "__name__" not in ast.unparse(node.test)]
    outside = [_Statement(node, functions) for node in tree.body if node not in guards]
    inside = [_Statement(node, functions) for guard in guards for node in guard.body]
    trains = any(each.calls_any(_LEARNS if guards else _TRAINS) for each in outside)
    chosen = outside if (guards or is_library) and not trains else _safe_part(outside, wanted)

    bound = {name for each in chosen for name in each.binds}
    missing = _needed(chosen, {wanted}, _SETS_UP)[1] - bound
    late = _needed(inside, missing, _REGISTERS)[0]
    left = {each.node for each in outside if each not in chosen}
    target = _Statement(ast.parse(f"{wanted}()").body[0], functions) if wanted in functions else None
    return Selection(
        everywhere=[node for node in tree.body if node not in left and node not in true_here],
        under_guard=[each.node for each in late],
        skipped=[each.node.lineno for each in outside if each.node in left and each.calls != {"print"}],
        guarded=bool(guards),
        trains=trains,
        is_trainer=target is not None and target.calls_any(f"{_LEARNS}|main|train"),
    )


def _safe_part(statements: list[_Statement], wanted: str) -> list[_Statement]:
    needed = _needed(statements, {wanted}, _SETS_UP)[0]
    chosen: list[_Statement] = []
    bound: set[str] = set()
    unset: set[str] = set()
    for index, each in enumerate(statements):
        # A `raise` that nothing has been left out before is how the import really ends.
        fails = isinstance(each.node, (ast.Raise, ast.Assert)) and len(chosen) == index
        if (each in needed or each.harmless or fails) and not each.reads_now & (unset - bound):
            chosen.append(each)
            bound |= each.binds
        else:
            unset |= each.binds
    return chosen


def _needed(statements: list[_Statement], names: set[str], always: str) -> tuple[list[_Statement], set[str]]:
    """Return the statements that give `names` their values, and every name that those use in turn.

    Those with a call that matches `always` come too: an env relies on them without naming anything.
    """
    allowed = [each for each in statements if not (each.calls_any(_TRAINS) or each.does_unknown_work)]
    while True:
        found = [each for each in allowed if (each.binds | each.changes) & names or each.calls_any(always)]
        more = names.union(*(each.reads | each.binds for each in found))
        if more == names:
            return found, names
        names = more


class _Statement:
    """What running one statement does, the script's own functions that it calls included."""

    def __init__(self, node: ast.stmt, functions: dict[str, ast.FunctionDef]) -> None:
        self.node, defines = node, isinstance(node, _DEFINITIONS)
        nodes = list(_executed([node]))
        self.binds = _names(node, "STORE_NAME", nested=False)
        self.reads = _names(node, "LOAD_NAME") | _names(node, "LOAD_GLOBAL")
        self.reads_now = ({each.id for each in nodes if isinstance(each, ast.Name)} & self.reads) - self.binds

        visible, called = set(self.reads), set[str]()
        while not defines and (new := (_calls(nodes) & functions.keys()) - called):
            called |= new
            for function in (functions[name] for name in new):
                nodes += _executed(function.body)
                self.binds |= _names(function, "STORE_GLOBAL")
                visible |= _names(function, "LOAD_GLOBAL")
        # A decorator such as `@hydra.main()` only prepares a call.
        self.calls = set() if defines else _calls(nodes)

        for each in nodes:  # An env's entry point names its class in a string.
            if isinstance(each, ast.Constant) and isinstance(each.value, str) and ":" in each.value:
                self.reads.add(each.value.rpartition(":")[2])
        parts = [each for each in nodes if isinstance(each, (ast.Attribute, ast.Subscript))]
        stored = {ast.unparse(each.value) for each in parts if isinstance(each.ctx, ast.Store)}
        changed = {each for each in self.calls if re.fullmatch(_CHANGES, each)} | stored
        self.changes = {re.split(r"\W", each)[0] for each in changed} & visible
        self.calls |= stored & {"os.environ"}

        # A call whose result is thrown away is made for its effect, and that may be the training.
        effects = _calls(each.value for each in nodes if isinstance(each, ast.Expr)) - called
        assigns = defines or isinstance(node, (ast.Assign, ast.AnnAssign))
        self.does_unknown_work = not assigns and not all(re.fullmatch(_MINOR, each) for each in effects)
        unusual = any(isinstance(each, (ast.For, ast.While)) for each in nodes) or isinstance(node, ast.Raise)
        self.harmless = defines or not (self.calls or unusual)

    def calls_any(self, pattern: str) -> bool:
        return any(re.fullmatch(pattern, each) for each in self.calls)


def _executed(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Walk `nodes`, but not into the bodies of the functions that they only define."""
    pending = list(nodes)
    while pending:
        yield (node := pending.pop())
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
            pending += [*node.decorator_list, node.args]
        else:
            pending += [node.args] if isinstance(node, ast.Lambda) else ast.iter_child_nodes(node)


def _calls(nodes: Iterable[ast.AST]) -> set[str]:
    return {ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call)}


def _names(node: ast.stmt, operation: str, *, nested: bool = True) -> set[str]:
    """Ask the compiler, which alone knows a global `env` from a function's own."""
    pending, names = [compile(ast.Module([node], []), "<check>", "exec", dont_inherit=True)], set()
    while pending:
        code = pending.pop()
        names |= {each.argval for each in dis.get_instructions(code) if each.opname == operation}
        pending += [each for each in code.co_consts if nested and isinstance(each, CodeType)]
    return names
