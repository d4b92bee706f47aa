"""The table of other libraries and its import hook, on a small library of the test's own."""

import importlib.util
import sys
from pathlib import Path

import pytest

from winsafe_mp._patches.table import OTHERS

from ..support import RUN, WINE, needs, needs_dill, succeeded

PROGRAMS = Path(__file__).with_name("programs")
TABLE = [
    row for row in OTHERS if row.when and row.module.split(".")[0] not in (*sys.stdlib_module_names, "psutil")
]


@pytest.fixture
def shop(run):
    run.write("shop/__init__.py", "from .disk import Model, hypot, save")
    run.copy(PROGRAMS / "shop_disk.py", "shop/disk.py")
    run.copy(PROGRAMS / "shop_rows.py", "shop_rows.py")
    return run


@pytest.mark.parametrize("first", ["install", "import"])
def test_a_row_covers_every_name_of_its_target_once(shop, first):
    gone, reshaped = succeeded(shop(shop.copy(PROGRAMS / "shop_names.py"), first)).splitlines()
    assert gone.startswith("skipped shop.disk.gone")
    assert "it takes obj, f, fast, not f, obj" in reshaped


def test_other_import_hooks_and_lazy_modules_keep_working(shop):
    shop.write("idle.py", "raise SystemExit('a lazy module was loaded')")
    shop.write("elsewhere/multiprocess.py", "raise ImportError('as it was')")
    assert succeeded(shop(shop.copy(PROGRAMS / "other_hooks.py"))) == "as it was\n"


def test_install_loads_no_library_and_no_change_for_one(run):
    source = "import sys, winsafe_mp; winsafe_mp.install(fast_envs=True, rescue='r'); print(*sys.modules)"
    loaded = set(succeeded(run.script(source)).split())
    changes = {f"winsafe_mp.{row.change.rpartition('.')[0]}" for row in TABLE}
    assert loaded & {row.module.split(".")[0] for row in TABLE} == set()
    assert loaded & changes <= {f"winsafe_mp._patches{each}" for each in ("", ".start_methods", ".opening")}


def test_every_row_fits_the_installed_version_of_its_library(run):
    modules = sorted({row.module for row in TABLE if importlib.util.find_spec(row.module.split(".")[0])})
    if WINE:  # It cannot load that library's DLL.
        modules = [each for each in modules if not each.startswith("safetensors")]
    result = run(PROGRAMS / "rows_that_fit.py", *modules)
    assert result.stdout == "[]\n", result.stderr


# The package `loky` is the code that joblib holds a copy of.
@pytest.mark.parametrize(
    "library",
    [
        pytest.param(name, marks=[needs(name), *[needs_dill] * (name == "multiprocess")])
        for name in sorted({row.module.partition(".")[0] for row in TABLE} - {"loky"})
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
