"""The edits that `winsafe-mp patch` makes to one file of PokemonRedExperiments, or of a fork."""

from __future__ import annotations

import ast
import io
import re
import sys
import tokenize
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator

from .._state.source import Script

# A Python file that can be edited by position, with every other byte kept as it is.


class EditableFile:
    """Raises `SyntaxError` or `ValueError` if the bytes are not Python that can be written back exactly."""

    def __init__(self, data: bytes) -> None:
        self.tree = _parse(data)
        self._encoding, _ = tokenize.detect_encoding(io.BytesIO(re.sub(rb"\r\n?", b"\n", data)).readline)
        self.text = data.decode(self._encoding)
        if self.text.encode(self._encoding) != data:
            raise ValueError(f"its encoding, {self._encoding}, would not give the same bytes back")
        # Not `splitlines`, which also splits at form feeds and more, where Python's parser does not.
        self._starts = [0, *(each.end() for each in re.finditer(r"\r\n?|\n", self.text)), len(self.text)]
        self.newline = (re.findall(r"\r\n?|\n", self.text) or ["\n"])[0]
        self._edits: list[tuple[int, int, str]] = []

    def line_start(self, number: int) -> int:
        return self._starts[min(number, len(self._starts)) - 1]

    def line(self, number: int) -> str:
        return self.text[self.line_start(number) : self.line_start(number + 1)]

    def _offset(self, number: int | None, column: int | None) -> int:
        assert number is not None and column is not None
        before = self.line(number).encode("utf-8")[:column]  # The parser counts UTF-8 bytes.
        return self.line_start(number) + len(before.decode("utf-8"))

    def span(self, node: ast.stmt | ast.expr | ast.alias) -> tuple[int, int]:
        return self._offset(node.lineno, node.col_offset), self._offset(node.end_lineno, node.end_col_offset)

    def replace(self, start: int, end: int, text: str) -> None:
        self._edits.append((start, end, text))

    def insert(self, at: int, text: str) -> None:
        self.replace(at, at, text)

    def insert_first(self, at: int, text: str) -> None:
        """Insert ahead of any other edit at the same place."""
        self._edits.insert(0, (at, at, text))

    def edited(self) -> tuple[str, bytes]:
        parts, done = [], 0
        for start, end, text in sorted(self._edits, key=lambda edit: edit[0]):
            if start < done:
                raise ValueError("two edits overlap")
            parts += [self.text[done:start], text]
            done = end
        text = "".join([*parts, self.text[done:]])
        data = text.encode(self._encoding)
        _parse(data)
        return text, data


def _parse(data: bytes) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The file's own bad escapes are not this command's news.
        if sys.version_info < (3, 11):  # The compiler refuses a depth at which this `ast.parse` would crash.
            compile(data, "<source>", "exec", dont_inherit=True)
        return ast.parse(data)


# What the names in a file stand for, as far as that is certain without running it.

# These end in their last argument.
_PATH_CALLS = re.compile(r"str|os\.fspath|os\.path\.join|pathlib\.(Pure)?(Windows|Posix)?Path")
_UNKNOWN = "?"
_MOST_SPELLINGS = 20


class Names:
    def __init__(self, tree: ast.Module) -> None:
        self._imports: dict[str, set[str]] = defaultdict(set)
        self._values: dict[str, list[ast.expr]] = defaultdict(list)
        self._bindings: Counter[str] = Counter()  # All but imports.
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


# The edits: `install()` in entry scripts, and a droppable write for the `curframe` preview.

# Image writers that take their path first, and its keyword.
_IMAGE_WRITERS = {
    "cv2.imwrite": "filename",
    "imageio.imwrite": "uri",
    "matplotlib.image.imsave": "fname",
    "matplotlib.pyplot.imsave": "fname",
    "mediapy.write_image": "path",
    "skimage.io.imsave": "fname",
}
_PROTECTED = {
    *_IMAGE_WRITERS,
    *("matplotlib.pyplot.savefig", "numpy.save", "numpy.savetxt", "numpy.savez", "numpy.savez_compressed"),
    *("cv2.VideoWriter", "imageio.mimsave", "torch.jit.save", "torch.save"),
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

    # Saves

    def _visit(self, call: ast.Call) -> None:
        function, meanings = call.func, self.names.imported(call.func)
        last_name = getattr(function, "attr", None) or getattr(function, "id", "")
        if not (meanings & _PROTECTED or _SAVE_NAMES.fullmatch(last_name)):
            return
        if meanings and self.names.ambiguous(function):
            reason = "may mean something else here"
        elif not meanings & _PROTECTED:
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
        if writer not in _IMAGE_WRITERS:
            return False
        paths = call.args[:1] or [each.value for each in call.keywords if each.arg == _IMAGE_WRITERS[writer]]
        return bool(paths) and all(
            name.lower().startswith(_PREVIEW) for name in self.names.file_names(paths[0])
        )

    # The top of the file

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
