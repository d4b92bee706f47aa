"""A module of the made-up library that `shop_rows` changes."""

from math import hypot  # noqa: F401


def save(obj, f="out", *, fast=False):
    "Save it."
    return [obj, f, fast]


class Model:
    def save(self, path):
        return [path]

    def load(self):
        return "loaded"
