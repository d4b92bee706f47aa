"""The tables of patches are the truth: the standard library, and the manual, agree with them."""

import json
import re
from pathlib import Path

from winsafe_mp._files.stock import TARGETS
from winsafe_mp._processes import get_backend
from winsafe_mp._processes.patches import TABLE

from ..support import REPOSITORY, WINDOWS, succeeded

PROGRAMS = Path(__file__).with_name("programs")


def changed_by(run, statement, **options):
    return set(json.loads(succeeded(run(PROGRAMS / "changes.py", statement, **options))))


def full_name(target):
    module, _, name = target.partition(".")
    return f"{get_backend('multiprocessing').full_name(module)}.{name}"


def test_install_changes_what_the_tables_say_and_nothing_else(run):
    listed = {full_name(patch.target) for group in TABLE if group.when for patch in group.patches}
    listed |= {*TARGETS, *["threading.excepthook"] * WINDOWS}
    assert changed_by(run, "import winsafe_mp; winsafe_mp.install()") == listed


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
    assert {name: re.findall(r"`(.+?)`", names) for name, names in rows.items() if name != "files"} == {
        group.protects: [patch.target for patch in group.patches] for group in TABLE
    }
    assert set(TARGETS) <= set(re.findall(r"`(.+?)`", rows["files"]))
