"""Install beside another finder that asks all the others, and beside lazy modules."""

import importlib.util
import sys

import shop_rows  # noqa: F401

import winsafe_mp

asked = []


def lazily(name):
    spec = importlib.util.find_spec(name)
    spec.loader = importlib.util.LazyLoader(spec.loader)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class AsksTheOthers:
    def find_spec(self, name, path, target=None):
        asked.append(name)
        specs = (each.find_spec(name, path) for each in sys.meta_path if each is not self)
        return next(filter(None, specs), None)


lazily("idle")
sys.meta_path.insert(0, AsksTheOthers())
winsafe_mp.install()
shop = importlib.import_module("shop")
assert "shop.disk" in asked and shop.hypot(3, 4) == ["ours", 5]
del sys.modules["shop.disk"], sys.modules["idle"]
assert lazily("shop.disk").save(1) == ["ours", [1, "out", False]]
sys.path.insert(0, "elsewhere")
try:
    importlib.import_module("multiprocess")
except ImportError as error:
    print(error)
