"""The edits: `install()` in entry scripts, our SB3 classes for the stock ones, and atomic saves."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from .names import Names
from .source import Source

__all__ = ["Patcher"]

_SWAPPED = {
    "stable_baselines3.common.vec_env.SubprocVecEnv",
    "stable_baselines3.common.vec_env.subproc_vec_env.SubprocVecEnv",
    "stable_baselines3.common.callbacks.CheckpointCallback",
}
# Where each writer takes its path: the position, and the keyword.
_WRITERS = {
    "matplotlib.pyplot.imsave": (0, "fname"),
    "matplotlib.image.imsave": (0, "fname"),
    "skimage.io.imsave": (0, "fname"),
    "imageio.imwrite": (0, "uri"),
    "mediapy.write_image": (0, "path"),
    "torch.save": (1, "f"),
}
_IMAGE = re.compile(r"\.(png|jpe?g|bmp|gif|webp)['\"]", re.IGNORECASE)
_MODEL = re.compile(r"(^|[._])(model|agent|ppo)$", re.IGNORECASE)
_DROPPABLE = "curframe"


class Patcher:
    def __init__(self, source: Source) -> None:
        self.source, self.names = source, Names(source.tree)
        self.left_alone: list[tuple[int, str]] = []  # Line and reason.
        self._first_use: int | None = None

    def run(self) -> None:
        tree = self.source.tree
        if self.names.ambiguous(ast.Name("winsafe_mp")):
            raise ValueError("it uses the name winsafe_mp for something else")
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom):
                self._swap_import(node)
            elif isinstance(node, ast.Attribute) and self.names.imported(node) & _SWAPPED:
                if self._certain(node):
                    self.source.replace(*self.source.span(node), f"winsafe_mp.sb3.{node.attr}")
            elif isinstance(node, ast.Call):
                self._wrap_save(node)
        calls = (node.func for node in ast.walk(tree) if isinstance(node, ast.Call))
        installed = any("winsafe_mp.install" in self.names.imported(each) for each in calls)
        self._add_header(install=self._is_entry_script() and not installed)

    def _certain(self, node: ast.expr) -> bool:
        """Check that a site can be edited, and note that the file will need our import."""
        if self.names.imported(node) and self.names.ambiguous(node):
            self.left_alone.append((node.lineno, f"{ast.unparse(node)} may mean something else here"))
            return False
        self._first_use = min(node.lineno, self._first_use or node.lineno)
        return True

    # Saves

    def _wrap_save(self, call: ast.Call) -> None:
        known = self.names.imported(call.func) & _WRITERS.keys()
        is_method = isinstance(call.func, ast.Attribute) and call.func.attr == "save"
        if not known and (not is_method or self.names.imported(call.func)):
            return
        position, keyword = _WRITERS[min(known)] if known else (0, "path")
        given = call.args[: position + 1]
        path = next((each.value for each in call.keywords if each.arg == keyword), None)
        if len(given) > position and not any(isinstance(each, ast.Starred) for each in given):
            path = given[position]
        spellings = self.names.spellings(path) if path else []
        if not known and not (
            _MODEL.search(ast.unparse(call.func)[:-5]) or any(map(_IMAGE.search, spellings))
        ):
            return
        is_path = path and self.names.is_path(path)
        if is_path is None:
            self.left_alone.append(
                (call.lineno, f"cannot tell whether {ast.unparse(call.func)}() is given a path")
            )
        elif is_path and self._certain(call.func):
            droppable = all(_DROPPABLE in each.lower() for each in spellings)
            start, end = self.source.span(call.func)
            self.source.insert(start, "winsafe_mp.atomic(")
            self.source.insert(end, ", best_effort=True)" if droppable else ")")

    # Imports

    def _swap_import(self, node: ast.ImportFrom) -> None:
        source = self.source
        moved = [
            alias for alias in node.names if not node.level and f"{node.module}.{alias.name}" in _SWAPPED
        ]
        if node.names[0].name == "*":
            for name in sorted(
                each.rpartition(".")[2] for each in _SWAPPED if each.rpartition(".")[0] == node.module
            ):
                if re.search(rf"\b{name}\b", source.text) and not self.names.imported(ast.Name(name)):
                    self.left_alone.append(
                        (node.lineno, f"{name} comes from `import *`; import it from winsafe_mp.sb3")
                    )
        if not moved:
            return
        start, _ = source.span(node)
        if len(moved) == len(node.names):
            module = re.compile(r"from[\s\\]+(.+?)[\s\\]+import\b", re.DOTALL).match(source.text, start)
            assert module is not None
            source.replace(*module.span(1), "winsafe_mp.sb3")
            return
        if len(moved) > 1:
            self.left_alone.append((node.lineno, f"{moved[0].name} is imported twice"))
            return
        self._remove_alias(node, moved[0])
        self._add_after(node, f"from winsafe_mp.sb3 import {ast.unparse(moved[0])}")

    def _remove_alias(self, node: ast.ImportFrom, alias: ast.alias) -> None:
        source, text = self.source, self.source.text
        start, end = source.span(alias)
        if after := re.compile(r"[ \t]*,[ \t]*").match(text, end):
            if (
                text[start : after.end()].strip() == source.line(alias.lineno).strip()
            ):  # It has a line to itself.
                source.replace(source.line_start(alias.lineno), source.line_start(alias.lineno + 1), "")
            else:
                source.replace(start, after.end(), "")
            return
        # The comma before it goes instead (or for a first name, a later one), and any comment stays.
        index = node.names.index(alias)
        gap = (
            (source.span(node.names[index - 1])[1], start) if index else (end, source.span(node.names[1])[0])
        )
        between = text[gap[0] : gap[1]]
        rest = "".join(re.findall(r"[ \t]*#[^\r\n]*[\r\n]+[ \t]*", between))
        source.replace(min(gap[0], start), max(gap[1], end), rest)

    def _add_after(self, node: ast.stmt, statement: str) -> None:
        source = self.source
        start, end = source.span(node)
        indent = source.text[source.line_start(node.lineno) : start]
        rest = re.compile(r"[ \t]*(#[^\r\n]*)?(?=[\r\n]|\Z)").match(source.text, end)
        if indent.strip() or not rest:  # It shares its line, as in `try: import x`.
            source.insert(end, f"; {statement}")
        else:
            source.insert(rest.end(), f"{source.newline}{indent}{statement}")

    # The top of the file

    def _is_entry_script(self) -> bool:
        for node in _at_import(self.source.tree):
            if isinstance(node, ast.Compare):
                sides = {ast.unparse(each) for each in (node.left, *node.comparators)}
                if sides == {"__name__", "'__main__'"}:
                    return True
            elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("SubprocVecEnv", ".learn")):
                return True
        return False

    def _add_header(self, *, install: bool) -> None:
        if not install and self._first_use is None:
            return
        source, body = self.source, self.source.tree.body
        for node in body:
            plain = isinstance(node, ast.Import) and "winsafe_mp" in map(ast.unparse, node.names)
            if plain and node.lineno < (self._first_use or node.lineno + 1):
                if install:
                    self._add_after(node, "winsafe_mp.install()")
                return
        lines = ["import winsafe_mp", *(["winsafe_mp.install()"] if install else [])]
        skip = int(ast.get_docstring(source.tree) is not None)
        first = next(each for each in body[skip:] if getattr(each, "module", None) != "__future__")
        number = min([first.lineno, *(each.lineno for each in getattr(first, "decorator_list", ()))])
        if first.col_offset:  # It follows a semicolon.
            source.insert_first(source.span(first)[0], "".join(f"{line}; " for line in lines))
        else:
            source.insert_first(source.line_start(number), "".join(line + source.newline for line in lines))


def _at_import(node: ast.AST) -> Iterator[ast.AST]:
    """Yield the nodes that run when the module does, leaving out the bodies of functions and classes."""
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)):
            yield child
            yield from _at_import(child)
