"""Tell from a table or a signature which argument of a writer is its path, or refuse the call."""

from __future__ import annotations

import functools
import inspect
import io
import os
import re
from collections.abc import Callable
from typing import Any

from .writers import WRITERS

Place = int | str  # An argument's position or keyword.


_KNOWN = {f"{each.module.partition('.')[0]}.{each.name}": each for each in WRITERS if each.whole}
# Parameters that take the path, best first.
_PATH_NAMES = (
    *("path", "fname", "filename", "file", "fp", "f", "path_or_buf", "filepath", "file_path", "file_name"),
    *("save_path", "excel_writer", "uri", "dst", "dest", "destination"),
)
_PATH_WORDS = re.compile(
    r"(.*_)?(\w*path|\w*file|\w*filename|fname|dir|directory|folder|dst|dest|prefix|location)(_name|_str)?"
    r"|p|fn|pth|to|where|name|tmp|temp|ckpt|checkpoint|buf|out|output|target"
)
_CONTENT_WORDS = re.compile(
    r"(.*_)?(text|txt|data|contents?|string|str|s|line|msg|message|value|obj|body|note|title|label|record)"
)
_NOT_WRITTEN = re.compile(r"(src|source|input|in)(_?(path|file|filename|dir|folder))?")
_OUTPUT_WORDS = re.compile(r"(dst|dest|destination|out|output)(_?(path|file|filename))?")
_FILE_NAME = re.compile(r".+\.[A-Za-z][A-Za-z0-9]{0,11}")


class WriterCall:
    """One call of a writer, with partials and bound methods opened up.

    Raises `TypeError` if nothing says which argument is the path.
    """

    def __init__(self, writer: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        positional, keywords = args, kwargs
        while type(writer) is functools.partial or inspect.ismethod(writer):
            if isinstance(writer, functools.partial):
                positional, keywords = (*writer.args, *positional), {**writer.keywords, **keywords}
                writer = writer.func
            else:
                positional, writer = (writer.__self__, *positional), writer.__func__
        self._writer, self._count = writer, len(positional)
        self._values: dict[Place, Any] = {**dict(enumerate(positional)), **keywords}  # type: ignore[dict-item]
        self._passed: list[Place] = [*range(len(positional) - len(args), len(positional)), *kwargs]
        self._parameters = _parameters(writer)
        self.package = str(getattr(writer, "__module__", "")).partition(".")[0]
        self.known = _KNOWN.get(f"{self.package}.{getattr(writer, '__qualname__', '')}")
        self._place = self._find_path()
        self.path: str | os.PathLike[str] = self._values[self._place]

    def argument(self, name: str) -> Any:
        return next((value for place, value in self._values.items() if self._name(place) == name), None)

    def run(self, path: object) -> Any:
        keywords = {**self._values, self._place: path}
        positional = [keywords.pop(index) for index in range(self._count)]
        return self._writer(*positional, **keywords)  # type: ignore[arg-type]

    def _name(self, place: Place) -> str:
        parameter = self._parameters.get(place)
        return place if isinstance(place, str) else parameter.name if parameter else ""

    def _find_path(self) -> Place:
        texts = [place for place, value in self._values.items() if isinstance(value, (str, os.PathLike))]
        if self.known:
            found = [place for place in texts if place in (self.known.position, self.known.keyword)]
        else:
            texts = [place for place in texts if not _NOT_WRITTEN.fullmatch(self._name(place))] or texts
            bound = [place for place in texts if place not in self._passed]
            found = self._by_signature([place for place in texts if place not in bound], bound)
        name = getattr(self._writer, "__name__", self._writer)
        use_a_block = "call the writer inside `with winsafe_mp.atomic_path(path) as temp:`"
        if not found:
            raise TypeError(
                f"atomic({name}) was called without a path that it can be sure of, so nothing was written. "
                f"Pass the path as a pathlib.Path, or {use_a_block}. "
                "For an open file, use winsafe_mp.atomic_write()."
            )
        rivals = [self._values[each] for each in texts if self._is_a_rival(each, found[0])]
        if not self.known and (rivals := rivals or self._default_paths()):
            first, second = os.fspath(self._values[found[0]]), os.fspath(rivals[0])
            raise TypeError(
                f"atomic({name}) cannot tell whether {first!r} or {second!r} is the file to write, "
                f"so nothing was written. To name that file, {use_a_block}."
            )
        return found[0]

    def _default_paths(self) -> list[Any]:
        """Return the files that the writer names itself, as in `def convert(path, out="result.txt")`."""
        given = set(map(self._name, self._values))
        left = (each for each in self._parameters.values() if each.name not in given)
        defaults = (each.default for each in left if _OUTPUT_WORDS.fullmatch(each.name))
        return [each for each in defaults if isinstance(each, (str, os.PathLike)) and each]

    def _is_a_rival(self, place: Place, chosen: Place) -> bool:
        """Could this other argument be the file that is written, as in `convert(path, dst)`?"""
        if place == chosen:
            return False
        if self._paths([place]) or (self._name(place) != "name" and self._declared([place])):
            return True
        order = list(self._values)  # What a writer reads or stores usually comes before where it goes.
        is_later = order.index(place) > order.index(chosen)
        return bool(self._named([place])) or (is_later and self._is_a_file_name(place))

    def _by_signature(self, passed: list[Place], bound: list[Place]) -> list[Place]:
        if named := self._named(passed):
            return named
        if self._has_an_open_file():  # Its `format="png"`, or its text, must not be taken for the path.
            return []
        if paths := self._paths(passed):
            return self._declared(paths) or paths
        declared = self._declared(passed)
        if not declared and (earlier := self._named(bound) or self._declared(bound) or self._paths(bound)):
            return earlier if len(earlier) == 1 else []
        # Where the signature leaves doubt, as that of `lambda x: ...` does, only a clear file name will do.
        file_names = [place for place in passed if self._is_a_file_name(place)]
        if file_names:
            declared = [place for place in file_names if place in declared] if declared else file_names
        return (
            declared if len(declared) == 1 and (self._declared(declared) or declared[0] == passed[0]) else []
        )

    def _has_an_open_file(self) -> bool:
        owners = (self._values.get(0), getattr(self._writer, "__self__", None))
        streams = map(self.argument, (*_PATH_NAMES, "buf", "out", "output", "target"))
        return any(isinstance(each, io.IOBase) for each in owners) or any(
            hasattr(each, "write") for each in streams
        )

    def _paths(self, places: list[Place]) -> list[Place]:
        return [place for place in places if isinstance(self._values[place], os.PathLike)]

    def _named(self, places: list[Place]) -> list[Place]:
        return [place for name in _PATH_NAMES for place in places if self._name(place) == name]

    def _declared(self, places: list[Place]) -> list[Place]:
        """Select the arguments whose parameter has the name or the annotation of a path."""
        return [
            place
            for place in places
            if _PATH_WORDS.fullmatch(self._name(place).lower())
            or "Path" in str(getattr(self._parameters.get(place), "annotation", ""))
        ]

    def _is_a_file_name(self, place: Place) -> bool:
        text = self._values[place]
        in_a_folder = os.path.isabs(text) and os.path.isdir(os.path.dirname(text))
        return bool(_FILE_NAME.fullmatch(text) or in_a_folder) and not _CONTENT_WORDS.fullmatch(
            self._name(place)
        )


def _parameters(writer: Callable[..., object]) -> dict[Place, inspect.Parameter]:
    try:
        parameters = inspect.signature(writer).parameters.values()
    except ValueError:  # Written in C, with no signature.
        return {}
    positional = [
        each for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
    ]
    return {**dict(enumerate(positional)), **{each.name: each for each in parameters}}
