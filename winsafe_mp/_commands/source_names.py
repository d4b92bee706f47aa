"""What the names in a file stand for, as far as that is certain without running it."""

from __future__ import annotations

import ast
import re
from collections import Counter, defaultdict

# Calls whose resulting path ends in their last argument.
_PATH_CALLS = re.compile(r"str|os\.fspath|os\.path\.join|pathlib\.(Pure)?(Windows|Posix)?Path")


_UNKNOWN = "?"


_MOST_SPELLINGS = 20


class Names:
    def __init__(self, tree: ast.Module) -> None:
        self._imports: dict[str, set[str]] = defaultdict(set)
        self._values: dict[str, list[ast.expr]] = defaultdict(list)
        self._bindings: Counter[str] = Counter()  # How often each name is bound, other than by an import.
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
        elif isinstance(node, (ast.Name, ast.Attribute)) and not isinstance(node.ctx, ast.Load):
            self._bindings[ast.unparse(node)] += 1
        elif isinstance(node, ast.arg):
            self._bindings[node.arg] += 1
        elif isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
            self._bindings[node.name] += 1
        elif isinstance(node, ast.Assign):
            for target in node.targets:
                self._values[ast.unparse(target)].append(node.value)
        elif isinstance(node, (ast.AnnAssign, ast.NamedExpr)) and node.value:
            self._values[ast.unparse(node.target)].append(node.value)

    def imported(self, node: ast.AST) -> set[str]:
        """Return the dotted names that an expression such as `plt.imsave` may stand for."""
        if isinstance(node, ast.Attribute):
            return {f"{each}.{node.attr}" for each in self.imported(node.value)}
        return self._imports.get(node.id, set()) if isinstance(node, ast.Name) else set()

    def ambiguous(self, node: ast.AST) -> bool:
        """Is the imported name at the root of this expression also given another meaning?"""
        while isinstance(node, ast.Attribute):
            node = node.value
        return isinstance(node, ast.Name) and (node.id in self._bindings or len(self.imported(node)) > 1)

    def file_names(self, node: ast.expr) -> list[str]:
        """Return each name that the file at a path expression may have, with "?" for what is not known."""
        return [re.split(r"[/\\]", text)[-1] for text in self._spell(node, frozenset())]

    def _spell(self, node: ast.expr, seen: frozenset[str]) -> list[str]:
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            return [node.value]
        if isinstance(node, ast.JoinedStr):
            return self._join(node.values, seen)
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
            return self._join([node.left, node.right], seen)
        if isinstance(node, ast.BinOp) and isinstance(node.op, (ast.Div, ast.Mod)):
            return self._spell(node.right if isinstance(node.op, ast.Div) else node.left, seen)
        if isinstance(node, ast.Call):
            if isinstance(node.func, ast.Attribute) and node.func.attr == "format":
                return self._spell(node.func.value, seen)
            if node.args and all(
                map(_PATH_CALLS.fullmatch, self.imported(node.func) or [ast.unparse(node.func)])
            ):
                return self._spell(node.args[-1], seen)
        variable = ast.unparse(node)
        values = self._values.get(variable, [])
        # A parameter or a loop variable of the same name may be anything.
        if variable in seen or not values or len(values) != self._bindings[variable]:
            return [_UNKNOWN]
        return [text for value in values for text in self._spell(value, seen | {variable})]

    def _join(self, parts: list[ast.expr], seen: frozenset[str]) -> list[str]:
        texts = [""]
        for part in parts:
            texts = [text + more for text in texts for more in self._spell(part, seen)]
            if len(texts) > _MOST_SPELLINGS:
                return [_UNKNOWN]
        return texts
