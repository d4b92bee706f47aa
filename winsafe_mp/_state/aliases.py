"""While a function has a stand-in, give that also to the modules that have imported the function by name."""

from __future__ import annotations

from typing import Any

from .._base.own_code import loaded_modules, namespace_of


class Aliases:
    def __init__(self) -> None:
        self._stand_ins: dict[int, tuple[object, object]] = {}  # By the id of the first: stock and ours.
        self._covered: set[str] = set()
        self._changes: list[tuple[dict[str, Any], str, object, object]] = []

    def add(self, stock: object, ours: object) -> None:
        self._stand_ins[id(stock)] = stock, ours

    def cover_new_modules(self) -> None:
        for name, module in loaded_modules().items():
            if name not in self._covered and not name.startswith("winsafe_mp."):
                self._covered.add(name)
                if "__file__" in (
                    scope := namespace_of(module)
                ):  # The import system needs the built-in ones.
                    self._cover(scope)

    def _cover(self, scope: dict[str, Any]) -> None:
        for alias, value in list(scope.items()):
            if id(value) in self._stand_ins:
                scope[alias] = ours = self._stand_ins[id(value)][1]
                self._changes.append((scope, alias, value, ours))

    def put_back(self) -> None:
        for scope, alias, stock, ours in self._changes:
            if scope.get(alias) is ours:
                scope[alias] = stock
