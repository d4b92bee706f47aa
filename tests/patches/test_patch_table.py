"""The table of patches is the truth: the standard library, and the manual, agree with it."""

import ast
import importlib
import json
import re
import sys
from pathlib import Path

import pytest

from winsafe_mp._patches import table

from ..support import REPOSITORY, succeeded

PROGRAMS = Path(__file__).with_name("programs")


def changed_by(run, statement, **options):
    return set(json.loads(succeeded(run(PROGRAMS / "changes.py", statement, **options))))


def full_name(row):
    return f"{row.module.format('multiprocessing')}.{row.target}"


ROWS = [row for row in (*table.PROCESSES, *table.OTHERS) if row.when and row.change]
STANDARD = [
    row
    for row in ROWS
    if row.target and not row.option and full_name(row).split(".")[0] in sys.stdlib_module_names
]


def test_install_changes_what_the_table_says_and_nothing_else(run):
    aliases = {"_sqlite3.connect", "sqlite3.dbapi2.connect"}
    changed = changed_by(run, "import winsafe_mp; winsafe_mp.install()")
    assert changed - aliases == set(map(full_name, STANDARD))


def test_reading_a_name_changes_nothing(run):
    statement = "finders = sys.meta_path[:]; from winsafe_mp import *; assert sys.meta_path == finders"
    assert changed_by(run, statement) == set()


def test_every_change_exists():
    for row in ROWS:
        file, _, name = row.change.rpartition(".")
        assert callable(getattr(importlib.import_module(f"winsafe_mp.{file}"), name))


@pytest.mark.parametrize(
    ("module", "name", "protects", "is_stock"),
    [
        ("multiprocessing.pool", "IMapIterator._set_length", "Pool", "False True"),
        ("multiprocessing.util", "_afterfork_registry", "processes", "True True"),
    ],
)
def test_a_missing_name_gives_one_warning_and_the_stock_code(run, module, name, protects, is_stock):
    warning, *rest = succeeded(run(PROGRAMS / "lacking_a_name.py", module, name)).splitlines()
    assert f"(it has no {name}), so it leaves {protects} unprotected" in warning
    assert rest == [is_stock, "1"]


def private_names(node):
    return {each.attr for each in ast.walk(node) if re.match("_[a-z]", getattr(each, "attr", ""))}


def test_each_private_name_that_the_process_code_uses_is_in_a_row():
    package = REPOSITORY / "winsafe_mp"
    trees = {path: ast.parse(path.read_bytes()) for path in package.rglob("*.py")}
    nodes = [node for tree in trees.values() for node in ast.walk(tree)]
    ours = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    stored = (node for node in nodes if type(getattr(node, "ctx", None)) is ast.Store)
    ours |= {getattr(node, "attr", None) or getattr(node, "id", None) for node in stored}
    declared = set(re.findall(r"\w+", (package / "_patches" / "table.py").read_text("utf-8")))
    folders = "_patches", "_start", "_watch", "_processes", "_crash"
    used = set().union(*(private_names(tree) for path, tree in trees.items() if path.parent.name in folders))
    public = {"_replace", "_asdict", "_exit", "_getframe"}
    assert {name for name in used - ours - declared - public if not name.startswith("_winsafe")} == set()


def test_switched_off_nothing_changes(run):
    statement = "from winsafe_mp import *; install(); get_context()"
    assert changed_by(run, statement, env={"WINSAFE_MP_DISABLE": "1"}) == set()


def test_switched_off_our_own_classes_still_work(run):
    source = """
        import winsafe_mp
        if __name__ == "__main__":
            items = winsafe_mp.Queue()
            winsafe_mp.Process(target=lambda: (items.put(1), 1 / 0)).start()
            print(items.get())
            items.get()
    """
    result = run.script(source, env={"WINSAFE_MP_DISABLE": "1"})
    assert (result.stdout, "WorkerDied" in result.stderr) == ("1\n", True)


def test_the_manual_lists_every_target():
    section = (REPOSITORY / "docs" / "install.md").read_text("utf-8").partition("### The patched names")[2]
    rows = dict(re.findall(r"(?m)^\| (.+?) \| (`.+`) \|$", section))
    for row in STANDARD:
        name = full_name(row).removeprefix("multiprocessing.")
        assert f"`{name}`" in (rows[row.protects] if row.protects else section)
    known = set(re.findall(r"\w+", (REPOSITORY / "winsafe_mp" / "_patches" / "table.py").read_text("utf-8")))
    known |= {each.name for each in table.WRITERS}
    assert {each.rpartition(".")[2] for each in re.findall(r"`(.+?)`", " ".join(rows.values()))} <= known
