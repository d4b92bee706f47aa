"""What the names in a file stand for, as far as that is certain without running it."""

from __future__ import annotations

import ast
import re
from collections import defaultdict

__all__ = ["Names"]

_PATH_WORDS = re.compile(
    r"path|name|dir|folder|dest|target|(^|_)(out|img|image|frame|ckpt)_?file$", re.IGNORECASE
)
_PATH_CALLS = re.compile(r"str|(Pure)?(Windows|Posix)?Path|join|format|fspath|with_\w+|resolve|absolute")
_OPEN_CALLS = {"open", "BytesIO", "TemporaryFile", "NamedTemporaryFile", "atomic_write", "atomic_path"}


def _last_name(node: ast.AST) -> str:
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""


class Names:
    def __init__(self, tree: ast.Module) -> None:
        self._imports: dict[str, set[str]] = defaultdict(set)
        self._values: dict[str, list[ast.expr]] = defaultdict(list)
        self._rebound: set[str] = set()
        for node in ast.walk(tree):
            self._note(node)

    def _note(self, node: ast.AST) -> None:
        if isinstance(node, ast.Import):
            for alias in node.names:
                top = alias.name.partition(".")[0]
                self._imports[alias.asname or top].add(alias.name if alias.asname else top)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                self._imports[alias.asname or alias.name].add(f"{'.' * node.level}{node.module}.{alias.name}")
        elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            self._rebound.add(node.id)
        elif isinstance(node, ast.arg):
            self._rebound.add(node.arg)
        elif isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
            self._rebound.add(node.name)
        elif isinstance(node, ast.Assign):
            for target in node.targets:
                self._values[ast.unparse(target)].append(node.value)
        elif isinstance(node, (ast.AnnAssign, ast.NamedExpr)) and node.value:
            self._values[ast.unparse(node.target)].append(node.value)
        elif isinstance(node, ast.withitem) and node.optional_vars:
            self._values[ast.unparse(node.optional_vars)].append(node.context_expr)

    def imported(self, node: ast.AST) -> set[str]:
        """Return the dotted names that an expression such as `plt.imsave` may stand for."""
        if isinstance(node, ast.Attribute):
            return {f"{each}.{node.attr}" for each in self.imported(node.value)}
        return self._imports.get(node.id, set()) if isinstance(node, ast.Name) else set()

    def ambiguous(self, node: ast.AST) -> bool:
        """Is the imported name at the root of this expression also given another meaning?"""
        while isinstance(node, ast.Attribute):
            node = node.value
        return isinstance(node, ast.Name) and (node.id in self._rebound or len(self.imported(node)) > 1)

    def is_path(self, node: ast.expr, seen: frozenset[str] = frozenset()) -> bool | None:
        """Return True for a path, False for an open file or a buffer, and None if there is no telling."""
        if isinstance(node, ast.JoinedStr) or (
            isinstance(node, ast.Constant) and isinstance(node.value, str)
        ):
            return True
        if isinstance(node, ast.BinOp):  # Files and buffers take part in no arithmetic.
            return True
        if isinstance(node, ast.Call):
            name = _last_name(node.func)
            return (
                False
                if name in _OPEN_CALLS
                else bool(_PATH_CALLS.fullmatch(name) or _PATH_WORDS.search(name)) or None
            )
        text = ast.unparse(node)
        verdicts = {
            self.is_path(each, seen | {text}) for each in self._values.get(text, ()) if text not in seen
        }
        if verdicts in ({True}, {False}):
            return verdicts.pop()
        return True if False not in verdicts and _PATH_WORDS.search(_last_name(node)) else None

    def spellings(self, node: ast.expr) -> list[str]:
        """Return the text of each thing that a path may be: itself, or what its variable is given."""
        return [ast.unparse(each) for each in self._expand(node, set())]

    def _expand(self, node: ast.expr, seen: set[str]) -> list[ast.expr]:
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div):
            return self._expand(node.right, seen)  # Only the file's own name says what it is.
        if isinstance(node, ast.Call) and _PATH_CALLS.fullmatch(_last_name(node.func)) and node.args:
            return [node] if _last_name(node.func) == "format" else self._expand(node.args[-1], seen)
        text = ast.unparse(node)
        if text in seen or text not in self._values:
            return [node]
        return [leaf for each in self._values[text] for leaf in self._expand(each, seen | {text})]
