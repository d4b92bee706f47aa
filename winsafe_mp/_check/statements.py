"""Run the top-level statements of a file that `check` may run, and note those that it may not.

Some line of a script starts the training, and there is no telling which. So a statement runs only if
`allow_list` has it. A package's module that has no main guard is made to be imported, so there an
assignment also runs if the factory needs its name.
"""

from __future__ import annotations

import ast
import contextlib
import dis
import io
import re
from collections.abc import Iterator
from types import CodeType
from typing import Any

from .._pickling.definitions import codes_in, global_names
from .._pickling.objects import walk
from .._state.source import Script
from .allow_list import first_unknown

_MAKES_FOLDER = r"(.*\.)?(makedirs|mkdir)\([^=]*(\w+=\w+, )*exist_ok=True(, \w+=\w+)*\)"
# These two patterns only choose the words of a message. They never let a line run.
_LEARNS = r".*\.learn"
_TRAINS = r"(.*\.)?(learn|fit|main|step|train|make_vec\w*|\w*Vec(tor)?Env|Pool|Process\w*|DataLoader)"


class Statements:
    """The statements of one file, for the factory whose global name is `wanted`.

    Attributes:
        skipped: The statements that have been left out, each with the call that is on no list. That is
            empty if the statement only depends on an earlier one.
        is_guarded: The file has a main guard.
    """

    def __init__(self, tree: ast.Module, path: str, wanted: str, *, in_package: bool) -> None:
        self._tree, self._path, self._wanted = tree, path, wanted
        self._guards = [
            node for node in Script(tree).guards if node in tree.body and isinstance(node, ast.If)
        ]
        self.is_guarded = bool(self._guards)
        self._is_module = in_package and not self.is_guarded
        self._under_guard: list[ast.stmt] = []
        self.skipped: dict[ast.stmt, str] = {}

    def run(self, scope: dict[str, Any]) -> None:
        """Run what is outside the guards."""
        needed = self._needed()
        is_imported = self.is_guarded or self._is_module
        for node in self._outside_guards():
            is_assignment, text = isinstance(node, (ast.Assign, ast.AnnAssign)), ast.unparse(node)
            is_needed = is_assignment and not needed.isdisjoint(self.binds(node))
            # Each worker's import makes that folder too, and an env may count on it.
            makes_folder = is_imported and _only_makes_folder(node, scope)
            if is_assignment and not (is_needed or is_imported):
                self._try(node, scope)
            elif not (isinstance(node, ast.Expr) and text.startswith("print(")):
                self._run(node, scope, in_any_case=makes_folder or (self._is_module and is_needed))

    def _try(self, node: ast.stmt, scope: dict[str, Any]) -> None:
        """Run a statement that the factory does not need. It may fail, as a parser without arguments does."""
        try:
            with contextlib.redirect_stderr(io.StringIO()):
                self._run(node, scope)
        except (Exception, SystemExit):
            self.skipped[node] = ""

    def _outside_guards(self) -> Iterator[ast.stmt]:
        for node in self._tree.body:
            if not isinstance(node, ast.If) or node not in self._guards:
                yield node
            elif re.fullmatch(r"__name__ (!=|not in) .*", ast.unparse(node.test)):
                self._under_guard += node.orelse
                yield from node.body
            else:
                self._under_guard += node.body
                yield from node.orelse

    def run_under_guard(self, scope: dict[str, Any]) -> None:
        """Run the guarded lines that set what the factory lacks, or register an env. No worker runs them."""
        missing = self._needed(then=self._under_guard) - scope.keys()
        missing &= {name for each in self._under_guard for name in self.binds(each)}
        for node in self._under_guard:
            # A statement may change a needed object without binding it, as `parser.add_argument(...)` does.
            changes = not self.binds(node) and self._reads(node) & missing and not first_unknown(node, scope)
            if changes or self.binds(node) & missing or _calls(node, r"(.*\.)?register\w*"):
                self._run(node, scope)

    def _run(self, node: ast.stmt, scope: dict[str, Any], *, in_any_case: bool = False) -> None:
        is_exit = isinstance(node, (ast.Expr, ast.If)) and _calls(node, "sys.exit")
        # Once a statement has been left out, skip any that may end the script, perhaps for that reason.
        may_end = self.skipped and (is_exit or isinstance(node, (ast.Raise, ast.Assert)))
        unknown = "" if in_any_case else first_unknown(node, scope)
        if not (unknown or may_end):
            try:
                return exec(self._compile(node), scope)
            except NameError:  # It uses what a statement that was left out would have made.
                if not self.skipped:
                    raise
        self.skipped[node] = unknown

    def _needed(self, then: list[ast.stmt] | None = None) -> set[str]:
        """Name the globals that the factory leads to. Those that only `then` binds are followed too."""
        statements = [each for each in self._tree.body if each not in self._guards]
        bound = {name for each in statements for name in self.binds(each)}
        steps = [(self.binds(each), self._reads(each)) for each in statements]
        steps += [(self.binds(each) - bound, self._reads(each)) for each in then or ()]
        # An env's id leads to its class through the registry, which cannot be followed.
        classes = (each.name for each in statements if isinstance(each, ast.ClassDef))
        names = {self._wanted} if self._wanted else set(classes)
        while more := {name for binds, reads in steps if binds & names for name in reads} - names:
            names |= more
        return names

    def binds(self, node: ast.stmt) -> set[str]:
        """Return the globals that `node` binds. Only the compiler can tell them from a function's locals."""
        return {
            each.argval for each in dis.get_instructions(self._compile(node)) if each.opname == "STORE_NAME"
        }

    def _reads(self, node: ast.stmt) -> set[str]:
        code = self._compile(node)
        texts = (each for inner in codes_in(code) for each in inner.co_consts if isinstance(each, str))
        # An env's entry point names its class in a text, as in "__main__:Maze".
        return {*global_names(code), *(each.rpartition(":")[2] for each in texts if ":" in each)}

    def _compile(self, node: ast.stmt) -> CodeType:
        future = [each for each in self._tree.body if getattr(each, "module", "") == "__future__"]
        return compile(ast.Module([*future, node], []), self._path, "exec", dont_inherit=True)

    def cause_of(self, name: str) -> ast.stmt | None:
        """Return the first statement whose omission has left the global `name` unset."""
        found, names = None, {name}
        for node in reversed(self.skipped):
            if self.binds(node) & names:
                found, names = node, set() if self.skipped[node] else self._reads(node)
        return found

    def skipped_changes(self) -> Iterator[tuple[ast.stmt, str]]:
        """Yield each omitted statement that sets a part of a global which the factory uses, with its name."""
        needed = self._needed()
        for node in self.skipped:
            targets = (each for each in ast.walk(node) if isinstance(getattr(each, "ctx", None), ast.Store))
            names = {re.split(r"\W", ast.unparse(each))[0] for each in targets} - self.binds(node)
            yield from ((node, name) for name in sorted(names & needed))

    def seems_to_train(self) -> bool:
        """Does a line outside any guard seem to start the training?"""
        skipped = (each for each in self.skipped if each not in self._under_guard)
        return any(self._leads_to(each, _LEARNS if self.is_guarded else _TRAINS) for each in skipped)

    def target_seems_to_train(self) -> bool:
        is_function = any(
            isinstance(each, ast.FunctionDef) and each.name == self._wanted for each in self._tree.body
        )
        return is_function and self._leads_to(ast.parse(f"{self._wanted}()"), f"{_LEARNS}|main|train")

    def _leads_to(self, node: ast.AST, pattern: str) -> bool:
        functions = [each for each in self._tree.body if isinstance(each, ast.FunctionDef)]
        called = walk([node], lambda caller: (each for each in functions if _calls(caller, each.name)))
        return any(_calls(each, pattern) for each in called)


def _only_makes_folder(node: ast.stmt, scope: dict[str, Any]) -> bool:
    call = node.value if isinstance(node, ast.Expr) else None
    if not (isinstance(call, ast.Call) and re.fullmatch(_MAKES_FOLDER, ast.unparse(call))):
        return False
    return not any(first_unknown(each, scope) for each in ast.iter_child_nodes(call))


def _calls(node: ast.AST, pattern: str) -> bool:
    names = (ast.unparse(each.func) for each in ast.walk(node) if isinstance(each, ast.Call))
    return any(re.fullmatch(pattern, each) for each in names)
