"""While a function has a stand-in, give that also to the modules that have imported the function by name."""

from __future__ import annotations

from typing import Any

from .._base.own_code import loaded_modules, namespace_of


class Aliases:
    def __init__(self) -> None:
        self._stand_ins: dict[int, tuple[object, object]] = {}  # By the id of the first: stock and ours.
        self._searched: set[str] = set()
        self._found: list[tuple[dict[str, Any], str, object, object]] = []

    def add(self, stock: object, ours: object) -> None:
        self._stand_ins[id(stock)] = stock, ours

    def cover(self) -> None:
        for name, module in loaded_modules().items():
            scope = namespace_of(module)
            # The built-in modules have no file, and the import system needs them as they are.
            if name not in self._searched and "__file__" in scope and not name.startswith("winsafe_mp."):
                self._searched.add(name)
                found = (each for each in list(scope.items()) if id(each[1]) in self._stand_ins)
                self._found += ((scope, alias, *self._stand_ins[id(value)]) for alias, value in found)
        for scope, alias, stock, ours in self._found:
            if scope.get(alias) is stock:
                scope[alias] = ours

    def put_back(self) -> None:
        for scope, alias, stock, ours in self._found:
            if scope.get(alias) is ours:
                scope[alias] = stock
