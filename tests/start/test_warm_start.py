"""Spare processes give the results of a cold start, and are never used once they could differ from one."""

import psutil
import pytest

from ..support import succeeded

# The library notes which process imports it. So a worker is warm if its pid was noted before its start.
LIBRARY = """
    import os, time
    print("library imported", flush=True)
    SETTING = os.environ.get("SETTING")
    time.sleep(float(os.environ.get("IMPORT_SECONDS", 0)))
    open(os.path.join(os.environ["MARKS"], str(os.getpid())), "w").close()
"""
START = """
import multiprocessing as mp, os, sys, time
os.environ.setdefault("MARKS", os.path.abspath("marks"))
os.makedirs(os.environ["MARKS"], exist_ok=True)
sys.path.append(os.path.join(os.path.dirname(os.environ["MARKS"]), "site-packages"))
import library
context, known = mp.get_context("spawn"), {os.getpid()}
def work(link, code=0):
    link.send((os.getpid(), library.SETTING, mp.current_process().name, sys.argv[1:]))
    sys.exit(code)
def start(code=0):
    near, far = context.Pipe()
    worker = context.Process(target=work, args=(far, code), name="actor")
    worker.start()
    pid, *rest = near.recv()
    worker.join()
    assert pid == worker.pid
    known.add(pid)
    return pid, *rest, worker.exitcode
def spares(count=1):
    while len(found := set(map(int, os.listdir(os.environ["MARKS"]))) - known) < count:
        time.sleep(0.05)
    known.update(found)
    return found
if __name__ == "__main__":
"""


@pytest.fixture
def warm(run):
    run.write("site-packages/library.py", LIBRARY)

    def go(body, *flags, start=START):
        script = run.write("main.py", body)
        script.write_text(start + "".join(f"    {line}\n" for line in script.read_text().splitlines()))
        return run.protected(*flags or ["--warm-start"], script, "argument")

    return go


@pytest.mark.parametrize("flags", [[], ["--like-fork"]])
def test_a_spare_is_used_once_and_gives_what_a_cold_start_gives(warm, flags):
    body = """
        cold = start(3)
        for _ in range(2):
            waiting, second = spares(), start(3)
            assert {second[0]} == waiting and second[1:] == cold[1:] == (None, "actor", ["argument"], 3)
        print(*spares())
    """
    *lines, unused = succeeded(warm(body, "--warm-start", *flags)).splitlines()
    assert not psutil.pid_exists(int(unused))
    assert len(lines) <= 4 and (flags or len(lines) == 4)  # The unused spare has printed nothing.


@pytest.mark.parametrize(
    "change",
    ["os.environ['SETTING'] = 'new'", "os.chdir('marks')", "sys.path.append('more')", "os.kill(spare, 9)"],
)
def test_a_spare_that_differs_or_is_dead_is_not_used(warm, change):
    body = f"""
        start()
        (spare,) = spares()
        {change}
        if "kill" in {change!r}:
            import psutil
            while psutil.pid_exists(spare) and psutil.Process(spare).status() != "zombie": time.sleep(0.05)
        pid, setting, *_ = start()
        assert pid != spare and setting == os.environ.get("SETTING")
    """
    succeeded(warm(body))


@pytest.mark.parametrize(
    "lines", ["import settings; settings.value = 'set'; import reader", "import front; import reader"]
)
def test_a_library_that_reads_a_setting_at_import_gets_that_of_a_cold_start(warm, run, lines):
    run.write("site-packages/settings.py", "value = 'default'")
    run.write("site-packages/front.py", "import settings\nsettings.value = 'set'\nimport reader")
    reader = """
        import multiprocessing, settings, sys
        SEEN = settings.value, multiprocessing.current_process().name != "MainProcess"
        write = sys.stdout.write
    """
    run.write("site-packages/reader.py", reader)
    script = f"{lines}\ndef show(): reader.write(f'{{reader.SEEN}}\\n')\nif __name__"
    body = """
        for _ in range(2):
            worker = context.Process(target=show)
            worker.start(), worker.join(), known.add(worker.pid), spares()
    """
    printed = succeeded(warm(body, start=START.replace("if __name__", script))).splitlines()
    assert [each for each in printed if "library" not in each] == ["('set', True)"] * 2


def test_a_pool_gets_as_many_spares_as_it_had_workers(warm):
    body = """
        def pids():
            with context.Pool(2) as pool:
                assert pool.map(abs, [-1, -2]) == [1, 2]
                found = {each.pid for each in mp.active_children()}
                pool.close(), pool.join()
            known.update(found)
            return found
        pids()
        assert spares(2) == pids()
    """
    succeeded(warm(body))


def test_a_failure_of_a_warm_worker_is_reported_as_ever(warm):
    body = """
        start(), spares()
        near, far = context.Pipe()
        context.Process(target=work, args=(None, far)).start()
        near.recv()
    """
    result = warm(body)
    assert result.returncode == 1 and "WorkerDied" in result.stderr and ", in work\n" in result.stderr
    assert "spare" not in result.stderr


def test_a_spare_ends_with_a_parent_that_is_killed(warm):
    result = warm("start()\nprint(*spares(), flush=True)\nos.kill(os.getpid(), 9)")
    assert result.stdout.split()[-1].isdigit()  # The output has ended, which a living spare would keep open.


def test_without_the_flag_one_note_names_it(warm):
    # The imports must be most of the run, also where a busy machine takes seconds to start Python.
    result = warm("os.environ['IMPORT_SECONDS'] = '8'\nfor _ in range(5): start()", "--stall-report=60")
    assert result.stderr.count("--warm-start") == 1


def test_a_stall_report_says_in_a_line_that_a_worker_is_importing(warm):
    result = warm("os.environ['IMPORT_SECONDS'] = '8'\nstart()", "--stall-report=2")
    assert "It is importing library." in result.stderr and "importlib" not in result.stderr
