"""The parent goes on while a worker starts, as it does when a pool replaces one."""

import pytest

from ..support import posix_only, succeeded

# Pickling a `Changer` calls `change`. So a container changes in mid-pickle, as by another thread, every time.
HEAD = """
import copyreg, multiprocessing as mp, os, threading
class Changer(dict): pass
def reduce(_): change(); return int, ()
copyreg.pickle(Changer, reduce)
context = mp.get_context("spawn")
"""


def test_a_container_that_grows_while_it_is_pickled_arrives_whole_and_once(run):
    source = """
table = {"first": Changer(), **dict.fromkeys(range(3000))}; table["self"] = table; alias = [table]
def change(): table[f"new {len(table)}"] = 0
def work(given): print(given is table is table["self"] is alias[0], table.keys() > set(range(3000)))
context.Process(target=work, args=[table]).start()
"""
    assert succeeded(run.protected(run.write("main.py", HEAD + source))) == "True True\n"


def test_a_replacement_gets_a_list_as_it_was_at_one_moment(run):
    source = """
rows = [*range(1500), Changer(), *range(1500, 3000)]
def change():
    if threading.current_thread() is not threading.main_thread(): rows.append(rows.pop(0))
def work(): return len(rows), len(set(rows) - {0})
with context.Pool(1, maxtasksperchild=1) as pool: print(pool.apply(work), pool.apply(work))
"""
    assert succeeded(run.protected(run.write("main.py", HEAD + source))) == "(3001, 2999) (3001, 2999)\n"


@posix_only  # Windows does not delete the folder that a new process is in.
def test_a_pool_that_has_worked_tries_again_when_a_replacement_cannot_start(run):
    source = """
os.mkdir("gone"); os.chdir("gone"); changer = Changer()
def change():
    if threading.current_thread() is not threading.main_thread() and os.getcwd().endswith("gone"):
        os.chdir(".."); os.rmdir("gone")
with context.Pool(1, maxtasksperchild=1) as pool: print(pool.map(abs, [-1, -2], 1))
"""
    result = run.protected(run.write("main.py", HEAD + source))
    assert (result.returncode, result.stdout) == (0, "[1, 2]\n"), result.stderr
    assert "FileNotFoundError" in result.stderr


@pytest.mark.parametrize(("workers", "printed"), [(1, "1\nno room\n"), (2, "1\n2\nno room\n")])
def test_an_error_in_the_start_of_a_replacement_reaches_the_tasks_once_no_worker_is_left(
    run, workers, printed
):
    source = f"""
import multiprocessing as mp, threading
class Refusing(mp.get_context("spawn").Process):
    def start(self):
        if threading.current_thread() is not threading.main_thread(): raise OSError("no room")
        super().start()
if __name__ == "__main__":
    context = mp.get_context("spawn"); context.Process = Refusing
    with context.Pool({workers}, maxtasksperchild=1) as pool:
        try:
            for number in (1, 2, 3): print(pool.apply(abs, [number]))
        except OSError as error: print(error)
"""
    result = run.protected(run.write("main.py", source))
    assert (result.returncode, result.stdout) == (0, printed), result.stderr
    assert result.stderr.count("could not replace a worker: OSError: no room") == 1
