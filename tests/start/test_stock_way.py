"""A start that stock can do is the stock start. What its worker lacks is sent once a message names it."""

import json
from pathlib import Path

import pytest

from ..support import METHODS, needs, needs_dill, succeeded, windows_only

PROGRAMS = Path(__file__).with_name("programs")


def test_the_pickle_and_the_handles_are_the_stock_ones(run):
    stock, ours = (
        [json.loads(line) for line in succeeded(how(PROGRAMS / "stock_start.py")).splitlines()]
        for how in (run, run.protected)
    )
    assert ours[1] == {"is_stock": True, "head_is_small": True, **stock[1]}
    more = {kind: count - stock[0].get(kind, 0) for kind, count in ours[0].items()}
    assert more.pop("file") == 1  # Its crash report.
    assert more.pop("pipe") in (0, 2)  # On Linux, the one on which its background thread is woken.
    assert not any(more.values())


@needs("torch")
def test_arguments_with_tensors_are_pickled_once_and_shared_only_by_the_stock_way(run):
    source = """
        import multiprocessing as mp, torch
        class Seeder:
            seed = 0
            def __getstate__(self): self.seed += 1
        def work(tensor, other): tensor += 1
        if __name__ == "__main__":
            for other in (seeder := Seeder()), lambda: "only a start like a fork can send this":
                worker = mp.get_context("spawn").Process(target=work, args=(tensor := torch.zeros(1), other))
                worker.start()
                worker.join()
                print(seeder.seed, tensor.item(), tensor.is_shared())
    """
    assert succeeded(run.protected(run.write("main.py", source))) == "1 1.0 True\n1 0.0 False\n"


LACKING = """\
1225 50 True
(0.5, "the initializer's", 0.13436424411240122, 0.417022004702574) ([1], 2)
None from a lambda
True
gamma 0.5 sent
"""


@pytest.mark.parametrize("method", METHODS)
def test_a_message_brings_a_definition_under_the_guard_as_a_fork_has_it(run, method):
    how = run if method == "fork" else run.protected
    source = (PROGRAMS / "lacking.py").read_text()
    if method == "fork":  # The stock pool cannot send a lambda.
        source = source.replace("pool.apply(lambda: results.put(", "(results.put(")
    assert succeeded(how(run.write("main.py", source), method)) == LACKING


@pytest.mark.parametrize("method", METHODS)
def test_a_task_has_the_globals_of_the_call_that_submits_it(run, method):
    how = run if method == "fork" else run.protected
    assert succeeded(how(PROGRAMS / "runs_on.py", method)) == "[(0.0, 5.0, 0.5)] True\n" * 5


def test_a_message_brings_a_definition_of_a_package_that_is_run_by_name(run):
    run.write("package/__init__.py", "")
    run.write("package/settings.py", "import numpy as np\nRATE = 1\ndef set_up(): np.random.seed(1)")
    source = """
        import multiprocessing as mp, numpy as np
        from . import settings
        def main():
            from .settings import RATE
            done.value += 1
            return RATE, np.random.rand(), np.geterr()["divide"]
        context = mp.get_context("spawn")
        settings.RATE, done = 2, context.Value("i")
        np.random.seed(2), np.seterr(divide="raise")
        with context.Pool(1, settings.set_up) as pool:
            print(*pool.apply(main), done.value)
    """
    run.write("package/__main__.py", source)
    assert succeeded(run.protected("-m", "package")) == "2 0.417022004702574 raise 1\n"


def test_a_large_global_that_changed_is_named_and_a_late_definition_is_refused(run):
    source = """
        import multiprocessing as mp, sys
        def finds(name): return hasattr(sys.modules["__main__"], name)
        if __name__ == "__main__":
            table = [[1]]
            def first(): return table
            with mp.get_context("spawn").Pool(1) as pool:
                table.append([2])
                def late(): pass
                print(pool.apply(finds, ["first"]), pool.apply(first))
                pool.apply(late)
    """
    result = run.protected(run.write("main.py", source))
    assert result.stdout == "False [[1], [2]]\n"
    assert "'table'" in result.stderr.splitlines()[0] and "Define it before the pool" in result.stderr


@pytest.mark.parametrize("method", METHODS)
def test_a_pipe_that_a_task_names_ends_with_the_pool_and_a_callback_keeps_none_open(run, method):
    source = f"""
        import multiprocessing as mp
        if __name__ == "__main__":
            context = mp.get_context({method!r})
            near, far = context.Pipe(False)
            def play(index): far.send(index)
            with context.Pool(2) as pool:
                result, _ = pool.map_async(play, range(4)), far.close()
                result.get()
                here, there = context.Pipe(False)
            print(sorted(near.recv() for _ in range(4)))
            try: near.recv()
            except EOFError: print("the end")
            near, far = context.Pipe(False)
            def finish(): far.close()
            with context.Pool(1) as pool:
                pool.apply(finish), far.close()
                try: near.recv()
                except EOFError: print("the end")
            def note(_): there.send("called")
            with mp.get_context("spawn").Pool(1) as pool:
                pool.apply_async(int, (), {{}}, note, error_callback=note).get()
                del there
                print(here.recv())
                try: here.recv()
                except EOFError: print("the end")
    """
    how = run if method == "fork" else run.protected
    assert succeeded(how(run.write("main.py", source))) == "[0, 1, 2, 3]\nthe end\nthe end\ncalled\nthe end\n"


@needs_dill
def test_dill_in_a_notebook_is_a_plain_spawn_whose_functions_get_their_globals(run):
    run.write("dice.py", "import random\nRNG = random.Random()\ndef roll(_): return RNG.random()")
    source = """if True:
        import multiprocess, dice, winsafe_mp
        winsafe_mp.install()
        SCALE = 3
        def scaled(value): return SCALE * value
        with multiprocess.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            print(len(set(pool.map(dice.roll, "ab", chunksize=1))), pool.map(scaled, [2]))
    """
    assert succeeded(run("-c", source)) == "2 [6]\n"


def test_a_script_in_doubt_gets_the_stock_start_and_a_prompt_error_that_names_the_flag(run):
    source = """
        import multiprocessing as mp, os
        if os.path.exists(__file__):
            with mp.get_context("spawn").Pool(1) as pool:
                print(pool.apply(str, ["worker"]))
    """
    script = run.write("main.py", source)
    errors = run.protected("--stall-report", "9999", script).stderr
    assert errors.count("--like-fork") == 1 and "WorkerDied" in errors
    assert succeeded(run.protected("--like-fork", script)) == "worker\n"


@pytest.mark.parametrize("caught", ["Exception", "RuntimeError"])
def test_a_script_that_hides_the_lack_of_a_guard_by_chance_is_told_once(run, caught):
    source = f"""
        import multiprocessing as mp
        try:
            (worker := mp.get_context("spawn").Process(target=int)).start()
            worker.join()
        except {caught}:
            print("caught" if "" is "" else "")
    """
    result = run.protected(run.write("main.py", source))
    assert (result.stdout, result.stderr.count("--like-fork")) == ("caught\n", caught == "Exception")
    assert result.stderr.count("SyntaxWarning") == run("main.py").stderr.count("SyntaxWarning")


@windows_only
def test_a_caller_that_handles_the_lack_of_fork_gets_the_stock_error(run):
    source = """
        import contextlib, multiprocessing as mp
        def fork(): return type(mp.get_context("fork")).__name__
        try: print(fork())
        except (OSError, ValueError): print("its own way")
        with contextlib.suppress(Exception): print(fork())
        def maybe():
            try: print(fork())
            except Exception: return
        maybe()
        try: print(fork())
        except RuntimeError: pass
        try: print(fork())
        except ValueError: raise SystemExit("needs Linux")
        try: print(fork())
        except KeyboardInterrupt: pass
        except Exception as error: print("It crashed:", error)
        try: print(fork())
        except ValueError as error: print("like_fork" in error.__notes__[0])
    """
    script = run.write("main.py", source)
    assert succeeded(run.protected(script)).splitlines() == ["its own way", *["ForkContext"] * 3, "True"]
    assert succeeded(run.protected("--like-fork", script)).splitlines() == ["ForkContext"] * 7


@pytest.mark.parametrize("library", ["numpy", pytest.param("torch", marks=needs("torch"))])
def test_the_comparison_of_globals_reads_no_memory_that_is_gone(run, library):
    source = f"""
        import multiprocessing as mp, numpy as np, {library}
        from multiprocessing.shared_memory import SharedMemory
        def work(): return "fine"
        if __name__ == "__main__":
            block = SharedMemory(create=True, size=8_000_000)
            frames = np.ndarray(1_000_000, float, buffer=block.buf)
            parts = dict(half=getattr({library}, "from_numpy", np.asarray)(frames)[::2])
            block.close(), block.unlink()
            globals()[1] = "no name"
            with mp.get_context("spawn").Pool(1) as pool:
                print(pool.apply(work))
    """
    assert succeeded(run.protected(run.write("main.py", source))) == "fine\n"


def test_globals_are_compared_once_for_each_function(run):
    source = """
        import functools, multiprocessing as mp
        from concurrent.futures import ProcessPoolExecutor
        from winsafe_mp._script import differences
        FIRST, SECOND, looks, look = 1, 1, [], differences.look_at
        def set_up(): differences.look_at = lambda work: looks.append(0) or look(work)
        def first(_): return FIRST and len(looks)
        def second(_, more): return SECOND and len(looks)
        if __name__ == "__main__":
            FIRST = SECOND = 2
            context = mp.get_context("spawn")
            with context.Pool(1, set_up) as pool, ProcessPoolExecutor(1, context, set_up) as executor:
                for each in pool, executor:
                    print(*{*each.map(first, "abcd")}, *{*each.map(functools.partial(second, 0), "abcd")})
    """
    result = run.protected(run.write("main.py", source))
    assert result.stdout == "1 2\n1 2\n"
    assert (result.stderr.count("'FIRST'"), result.stderr.count("'SECOND'")) == (1, 1)
