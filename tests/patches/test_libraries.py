"""The table of other libraries and its import hook, on a small library of the test's own."""

import importlib.util
from pathlib import Path

import pytest

from winsafe_mp._libraries import TABLE

from ..support import RUN, WINE, needs, needs_dill, succeeded

PROGRAMS = Path(__file__).with_name("programs")
LIBRARY = """
    from math import hypot
    def save(obj, f="out", *, fast=False):
        "Save it."
        return [obj, f, fast]
    class Model:
        def save(self, path): return [path]
"""

ROWS = """
    import sys, types, winsafe_mp
    from winsafe_mp import _libraries
    from winsafe_mp._libraries import Row

    changes = sys.modules["winsafe_mp._libraries.changes"] = types.ModuleType("changes")
    changes.mark = lambda stock: lambda *args, **kwargs: ["ours", stock(*args, **kwargs)]
    changes.again = changes.mark
    _libraries.TABLE += (
        Row("shop.disk", "save", "changes.mark", takes=("obj", "f")),
        Row("shop.disk", "hypot", "changes.mark"),
        Row("shop.disk", "Model.save", "changes.mark", takes=("self", "path")),
        Row("shop.disk", "Model.save", "changes.again", option="fast_envs"),
        Row("shop.disk", "gone", "changes.mark"),
        Row("shop.disk", "save", "changes.again", takes=("f", "obj")),
    )
"""


@pytest.fixture
def shop(run):
    run.write("shop/__init__.py", "from .disk import Model, hypot, save")
    run.write("shop/disk.py", LIBRARY)
    run.write("rows.py", ROWS)
    return run


@pytest.mark.parametrize(
    "start",
    [
        "winsafe_mp.install(); assert 'shop' not in sys.modules; from shop import *; kept = [save]",
        "from shop import *; kept = [save]; winsafe_mp.install()",
    ],
    ids=["install first", "import first"],
)
def test_a_row_covers_every_name_of_its_target_once(shop, start):
    source = f"""
        import importlib, inspect, logging, pickle, sys, rows, winsafe_mp
        logging.basicConfig(stream=sys.stdout, format="%(message)s")
        {start}
        logging.disable()
        import shop
        winsafe_mp.install()
        for each in (save, kept[0], shop.save, shop.disk.save):
            assert each(1, fast=True) == ["ours", [1, "out", True]]
        assert hypot(3, 4) == shop.hypot(3, 4) == type("T", (), dict(f=hypot))().f(3, 4) == ["ours", 5]
        assert all(pickle.loads(pickle.dumps(each)) is each for each in (save, hypot, Model.save))
        assert (str(inspect.signature(save)), save.__doc__) == ("(obj, f='out', *, fast=False)", "Save it.")
        assert str(inspect.signature(Model().save)) == "(path)"
        assert type(shop.disk.__loader__) is type(shop.disk.__spec__.loader) is type(shop.__loader__)

        assert Model().save("a") == ["ours", ["a"]]
        winsafe_mp.install(fast_envs=True)
        winsafe_mp.install()
        assert Model().save("a") == ["ours", ["ours", ["a"]]]

        disk = importlib.reload(shop.disk)
        assert disk.save is not save and disk.save(1) == save(1) and disk.hypot(3, 4) == ["ours", 5]
    """
    gone, reshaped = succeeded(shop.script(source)).splitlines()
    assert gone.startswith("skipped shop.disk.gone")
    assert "it takes obj, f, fast, not f, obj" in reshaped


def test_other_import_hooks_and_lazy_modules_keep_working(shop):
    shop.write("idle.py", "raise SystemExit('a lazy module was loaded')")
    shop.write("elsewhere/multiprocess.py", "raise ImportError('as it was')")
    source = """
        import importlib.util, sys, rows, winsafe_mp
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
        asked = []
        lazily("idle")
        sys.meta_path.insert(0, AsksTheOthers())
        winsafe_mp.install()
        import shop
        assert "shop.disk" in asked and shop.hypot(3, 4) == ["ours", 5]
        del sys.modules["shop.disk"], sys.modules["idle"]
        assert lazily("shop.disk").save(1) == ["ours", [1, "out", False]]
        sys.path.insert(0, "elsewhere")
        try:
            import multiprocess
        except ImportError as error:
            print(error)
    """
    assert succeeded(shop.script(source)) == "as it was\n"


def test_install_loads_no_library_and_no_row(run):
    source = """
        import sys, winsafe_mp
        winsafe_mp.install(fast_envs=True, rescue="rescued")
        from winsafe_mp._libraries import TABLE
        for row in TABLE:
            library, ours = row.module.split(".")[0], "winsafe_mp._libraries." + row.change.split(".")[0]
            if library not in sys.stdlib_module_names:
                print(*{library, ours} & set(sys.modules), end="")
    """
    assert succeeded(run.script(source)) == ""


def test_every_row_fits_the_installed_version_of_its_library(run):
    modules = sorted({row.module for row in TABLE if importlib.util.find_spec(row.module.split(".")[0])})
    if WINE:  # It cannot load that library's DLL.
        modules = [each for each in modules if not each.startswith("safetensors")]
    source = """
        import importlib, logging, sys, winsafe_mp
        logging.getLogger("winsafe_mp").addHandler(logging.StreamHandler(sys.stdout))
        winsafe_mp.install(fast_envs=True, rescue="rescued")
        from winsafe_mp._libraries import TABLE, _changed
        for name in sys.argv[1:]:
            importlib.import_module(name)
        print([row for row in TABLE if row.module in sys.argv and row.when and not _changed.get(row)])
    """
    result = run.script(source, *modules)
    assert result.stdout == "[]\n", result.stderr


# The package `loky` is the code that joblib holds a copy of.
@pytest.mark.parametrize(
    "library",
    [
        pytest.param(name, marks=[needs(name), *[needs_dill] * (name == "multiprocess")])
        for name in sorted({row.module.partition(".")[0] for row in TABLE if row.when} - {"loky"})
    ],
)
@pytest.mark.timeout(900)
def test_a_library_that_is_used_many_times_gives_the_stock_results_and_no_warning(run, library, monkeypatch):
    monkeypatch.setattr("tests.support.DEADLINE", 400)
    if library == "safetensors" and WINE and run("-c", "import safetensors").returncode:
        pytest.skip("its recent builds need a DLL that Wine lacks")
    strict, program = ("-X", "dev", "-W", "error"), (PROGRAMS / "rows.py", library)
    stock = run(*strict, *program)
    assert stock.stdout.endswith("[] done\n"), stock.stderr
    for options in [()] + [("--fast-envs", "--rescue", "saved")] * (
        library in ("gymnasium", "stable_baselines3")
    ):
        ours = run(*strict, *RUN, *options, *program)
        assert (ours.returncode, ours.stdout) == (0, stock.stdout), ours.stderr
        assert ours.stderr.count("Warning") == stock.stderr.count("Warning"), ours.stderr
