"""Use each name of the made-up library: shop_names.py install|import, whichever is to come first."""

import importlib
import inspect
import logging
import pickle
import sys

import shop_rows

import winsafe_mp

logging.basicConfig(stream=sys.stdout, format="%(message)s")
if sys.argv[1] == "install":
    winsafe_mp.install()
    assert "shop" not in sys.modules

import shop  # noqa: E402
from shop import Model, hypot, save  # noqa: E402

kept = [save]
winsafe_mp.install()
logging.disable()
winsafe_mp.install()
for each in (save, kept[0], shop.save, shop.disk.save):
    assert each(1, fast=True) == ["ours", [1, "out", True]]
assert hypot(3, 4) == shop.hypot(3, 4) == type("T", (), {"f": hypot})().f(3, 4) == ["ours", 5]
assert all(pickle.loads(pickle.dumps(each)) is each for each in (save, hypot, Model.save))
assert (str(inspect.signature(save)), save.__doc__) == ("(obj, f='out', *, fast=False)", "Save it.")
assert str(inspect.signature(Model().save)) == "(path)"
assert type(shop.disk.__loader__) is type(shop.disk.__spec__.loader) is type(shop.__loader__)

assert "load" not in shop_rows.loaded
assert Model().load() == Model().load() == ["ours", "loaded"]
assert shop_rows.loaded.count("load") == 1

assert Model().save("a") == ["ours", ["a"]]
winsafe_mp.install(fast_envs=True)
winsafe_mp.install()
assert Model().save("a") == ["ours", ["ours", ["a"]]]

disk = importlib.reload(shop.disk)
assert disk.save is not save and disk.save(1) == save(1) and disk.hypot(3, 4) == ["ours", 5]
