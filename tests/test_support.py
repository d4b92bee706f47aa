"""The tests' own tools, whose faults would otherwise let the tests pass."""

from .selections import INSTALLED, PORTABLE, QUICK, SLOW_UNDER_WINE
from .support import REPOSITORY


def test_each_selected_name_is_still_that_of_a_test():
    for start in (*SLOW_UNDER_WINE, *PORTABLE, *INSTALLED, *QUICK):
        file, _, name = start.partition("::")
        name, bracket, _ = name.partition("[")
        assert f"def {name}{'(' if bracket else ''}" in (REPOSITORY / "tests" / file).read_text("utf-8")


def test_a_program_and_its_child_are_found_while_they_run(run):
    source = """
        import os, subprocess, sys
        os.environ.update({f"A{number}": "x" * 500 for number in range(40)})
        print(os.getpid(), flush=True)
        subprocess.run([sys.executable, "-c", "import os, time; print(os.getpid()); time.sleep(999)"])
    """
    process = run.start(run.write("script.py", source))
    parent, child = (int(process.stdout.readline()) for _ in range(2))
    found = {each.pid: each for each in run.survivors()}
    assert {parent, child} <= found.keys()
    found[child].kill()
    run.finish(process)
