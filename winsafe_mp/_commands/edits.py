"""The edits that `winsafe-mp patch` makes to one file of PokemonRedExperiments, or of a fork."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from .._files.writers import WRITERS
from .._state.source import Script
from .editable_file import EditableFile
from .source_names import Names

# By the names that programs call them by: the writers that `install()` makes wait for a held file.
_PROTECTED = {
    each.public or f"{each.module}.{each.name}": each for each in WRITERS if each.whole or each.protection
}
_SAVE_NAMES = re.compile(
    r"save(fig|txt|z|_file|_model|_weights|_checkpoint|_pretrained|_replay_buffer)?|m?im(save|write)"
    r"|write_(image|video|videofile)|to_(csv|excel|hdf|parquet|pickle)|VideoWriter"
)
_PREVIEW = "curframe"


class Patcher:
    def __init__(self, source: EditableFile) -> None:
        self.source, self.names = source, Names(source.tree)
        self.left_alone: list[tuple[int, str]] = []  # Line and reason.
        self.installs = False  # Whether the file calls `install()`, once it is edited.
        self._first_use: int | None = None

    def run(self) -> None:
        tree = self.source.tree
        if self.names.ambiguous(ast.Name("winsafe_mp")):
            raise ValueError("it uses the name winsafe_mp for something else")
        for node in ast.walk(tree):
            if isinstance(node, ast.Call):
                self._visit(node)
        calls = (node.func for node in ast.walk(tree) if isinstance(node, ast.Call))
        installed = any("winsafe_mp.install" in self.names.imported(each) for each in calls)
        self.installs = installed or self._is_entry_script()
        self._add_header(install=self.installs and not installed)

    def _visit(self, call: ast.Call) -> None:
        function, meanings = call.func, self.names.imported(call.func)
        last_name = getattr(function, "attr", None) or getattr(function, "id", "")
        if not (meanings & _PROTECTED.keys() or _SAVE_NAMES.fullmatch(last_name)):
            return
        if meanings and self.names.ambiguous(function):
            reason = "may mean something else here"
        elif not meanings & _PROTECTED.keys():
            reason = "is not a call that patch knows; install() protects it if it uses open(), torch or SB3"
        elif not self._saves_the_preview(call, min(meanings)):
            reason = "needs no edit: install() makes it wait for a held file"
        else:
            start, end = self.source.span(function)
            self.source.insert(start, "winsafe_mp.atomic(")
            self.source.insert(end, ", best_effort=True)")
            self._first_use = min(call.lineno, self._first_use or call.lineno)
            return
        self.left_alone.append((call.lineno, f"{_shortened(ast.unparse(function))}() {reason}"))

    def _saves_the_preview(self, call: ast.Call, writer: str) -> bool:
        if writer not in _PROTECTED or not _PROTECTED[writer].image:
            return False
        paths = call.args[:1] or [
            each.value for each in call.keywords if each.arg == _PROTECTED[writer].keyword
        ]
        return bool(paths) and all(
            name.lower().startswith(_PREVIEW) for name in self.names.file_names(paths[0])
        )

    def _add_after(self, node: ast.stmt, statement: str) -> None:
        source = self.source
        start, end = source.span(node)
        indent = source.text[source.line_start(node.lineno) : start]
        rest = re.compile(r"[ \t]*(#[^\r\n]*)?(?=[\r\n]|\Z)").match(source.text, end)
        if indent.strip() or not rest:  # It shares its line, as in `try: import x`.
            source.insert(end, f"; {statement}")
        else:
            source.insert(rest.end(), f"{source.newline}{indent}{statement}")

    def _is_entry_script(self) -> bool:
        guards = Script(self.source.tree).guards
        return any(
            node in guards
            or (isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("SubprocVecEnv", ".learn")))
            for node in _at_import(self.source.tree)
        )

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


def _shortened(text: str) -> str:
    return text if len(text) <= 50 else f"...{text[-47:]}"


def _at_import(node: ast.AST) -> Iterator[ast.AST]:
    """Yield the nodes that run when the module does, leaving out the bodies of functions and classes."""
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)):
            yield child
            yield from _at_import(child)
