"""A Python file that can be edited by position, with every other byte kept as it is."""

from __future__ import annotations

import ast
import io
import re
import sys
import tokenize
import warnings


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
        warnings.simplefilter("ignore")  # Do not show warnings about the file, such as bad escapes.
        if sys.version_info < (3, 11):  # The compiler refuses a depth at which this `ast.parse` would crash.
            compile(data, "<source>", "exec", dont_inherit=True)
        return ast.parse(data)
