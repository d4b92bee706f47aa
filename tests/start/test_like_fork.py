"""A script written for fork gives the same results when its workers are spawned."""

import re
import textwrap
from pathlib import Path

import pytest

from ..support import METHODS, WINDOWS, needs, succeeded, windows_only

PROGRAMS = Path(__file__).with_name("programs")
PRINTS = {
    "definitions.py": """\
        top level
        __main__ says hello
        ('__main__', 0.5, 2.0, Pair(left=1, right=2), {'size': 1}, True)
        (<Planet.EARTH: (6, 2)>, 3.0, True, 3, <Colour.RED: 'red'>)
        (Config(size=4, step=None, layers=[]), False, True)
        (True, True)
        (2, {'maze': <class '__main__.Maze'>}, True, ['parent'], (7, [1, 2], 4), 'Greedy')
        (6, 2, 6765, 'a pair', 'anything', 9, 0.13436424411240122)
        ('xml.dom.minidom', 'changed in another module')
        (True, {'rate': 5}, 8, ['a', 'b'])
        2
        found
        True True
        True
    """,
    "sharing.py": """\
        True True
        [[0.0, 0.0, 0.0], [0.0, 5.0, 0.0]] [5, 0, 9] [5, 0] [5, 0] False
        {'seen': ([[0.0, 3.0], [0.0, 0.0]], True, True)}
        finalized
    """,
}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("program", PRINTS)
def test_a_script_with_no_guard_prints_what_a_real_fork_prints(run, program, method):
    result = (run if method == "fork" else run.protected)(PROGRAMS / program, method)
    assert succeeded(result).splitlines() == textwrap.dedent(PRINTS[program]).strip().splitlines()


@pytest.mark.parametrize("method", METHODS)
def test_a_trainer_that_keeps_its_workers_starts_more_with_its_own_method(run, method):
    source = """
        import multiprocessing as mp, sys

        class Trainer:
            def __init__(self):
                self.manager, self.workers = mp.Manager(), []
                self.scores = self.manager.list()

            def start(self, target):
                self.workers.append(mp.Process(target=target))
                self.workers[-1].start()
                self.workers[-1].join()

            def play(self): self.scores.append(len(self.workers))
            def start_another(self): self.start(self.play)

            def use_a_sibling(self):
                try:
                    self.workers[0].join()
                except Exception as error:
                    print(error)

        if __name__ == "__main__":
            mp.set_start_method(sys.argv[1])
            trainer = Trainer()
            for target in trainer.play, trainer.start_another, trainer.use_a_sibling:
                trainer.start(target)
            print(list(trainer.scores))
    """
    error, scores = succeeded(run.protected(run.write("script.py", source), method)).splitlines()
    assert scores == "[1, 3]"
    assert ("can only join a child" if method == "fork" else "used its parent's Process") in error


def test_a_global_that_cannot_travel_is_an_error_only_where_it_is_used(run):
    source = """
        import multiprocessing as mp, threading, warnings
        import numpy as np

        class Big(bytearray):
            def __reduce_ex__(self, protocol): raise KeyboardInterrupt("no worker code names this")
        class Fragile(int):
            def __reduce__(self): return int, ("cannot be loaded",)

        state, unnamed, fragile = {"agents": [threading.Lock()]}, Big(2_000_000), Fragile()
        state["agents"][0].acquire()
        table, buffer = bytes(60_000_000), np.zeros(60_000_000, np.uint8)

        def use_state(): return state["agents"][0].locked()
        def use_fragile(): return fragile + 1
        def use_table(): return len(table)
        def only_in_the_parent(): return len(buffer)

        only_in_the_parent()
        with warnings.catch_warnings(record=True) as seen:
            warnings.simplefilter("always")
            pool = mp.get_context("spawn").Pool(2)
        print(*(each.message for each in seen), pool.apply(use_table), sep="\\n")
        for task in use_state, use_fragile:
            pool.apply_async(task, error_callback=print).wait()
        pool.terminate()
    """
    warning, size, errors = succeeded(run.protected(run.write("script.py", source))).split("\n", 2)
    assert "'table' (60 MB)" in warning and size == "60000000"
    assert "global 'state'" in errors and "state['agents'][0]\n    is a thread lock" in errors
    assert "Fix: Create the lock in the worker" in errors
    assert "global 'fragile'" in errors and "cannot be loaded" in errors


GUARDED = """
    import multiprocessing as mp, sys, textwrap, threading
    from concurrent.futures import ProcessPoolExecutor
    textwrap.SET_UP, CONFIG, lock = "set up", {"gamma": 1}, threading.Lock()

    class Env:
        bonus = 0
        def step(self): return CONFIG["gamma"], self.bonus, textwrap.SET_UP

    def step():
        with lock:
            return Env().step()

    def normalise(): return MEAN

    if __name__ == "__main__":
        CONFIG["gamma"], Env.bonus, MEAN = 0.5, 2, 128
        def late(): return MEAN
        context = mp.get_context(sys.argv[1])
        with context.Pool(1) as pool:
            print(pool.apply(step))
            pool.apply_async(normalise, callback=print, error_callback=print).wait()
            print(pool.apply(late))
"""


def test_a_guarded_script_is_spawned_as_ever_and_a_missing_global_names_the_option(run):
    result = run.protected(run.write("script.py", GUARDED), "spawn")
    printed = result.stdout
    assert sorted(re.findall(r"uses '(.*?)'.*like_fork=True", result.stderr)) == ["CONFIG", "Env.bonus"]
    assert printed.startswith("(1, 0, 'set up')\nname 'MEAN' is not defined\n")
    assert printed.count("like_fork=True") == 1 and printed.endswith("\n128\n")


@pytest.mark.parametrize("method", [each for each in METHODS if each != "fork"])
def test_like_fork_gives_a_guarded_scripts_workers_its_current_globals(run, method):
    result = run.protected("--like-fork", run.write("script.py", GUARDED), method)
    assert succeeded(result) == "(0.5, 2, 'set up')\n128\n128\n"


def test_a_crashed_process_names_the_option_too(run):
    source = """
        import multiprocessing as mp
        def work(): return MEAN
        if __name__ == "__main__":
            MEAN = 1
            mp.get_context("spawn").Process(target=work).start()
    """
    assert run.protected(run.write("script.py", source)).stderr.count("like_fork=True") == 1


def test_a_lambda_as_target_sees_the_parents_globals_and_keeps_its_pipe(run):
    source = """
        import multiprocessing as mp
        print("top level")
        log, SCALE = open("log.txt", "w"), 1
        def scaled(value): return SCALE * value
        if __name__ == "__main__":
            print("kept", file=log, flush=True)
            SCALE, (near, far) = 3, mp.Pipe()
            target = {"pipe": far, "send": lambda pipe: pipe.send(scaled(2))}
            mp.get_context("spawn").Process(target=exec, args=("send(pipe)", target)).start()
            far.close()
            print(near.recv(), open("log.txt").read().strip())
            try: near.recv()
            except EOFError: print("end")
    """
    assert succeeded(run.protected(run.write("script.py", source))) == "top level\n6 kept\nend\n"


@windows_only
def test_fork_and_forkserver_can_be_asked_for_on_windows(run):
    run.write(
        "sets_fork.py", "import multiprocessing; multiprocessing.set_start_method('fork')\ndef f(): pass"
    )
    source = """
        import logging, multiprocessing as mp, sys
        import multiprocess, winsafe_mp
        logging.basicConfig(level=logging.INFO, stream=sys.stdout, format="%(message)s")
        import sets_fork
        LEVEL = 1
        def level(): return LEVEL
        if __name__ == "__main__":
            LEVEL = 2
            assert (mp.get_start_method(), mp.get_all_start_methods()) == ("spawn", ["spawn"])
            server = mp.get_context("forkserver")
            server.set_forkserver_preload(["json"])
            for context in mp, winsafe_mp.get_context("fork"), multiprocess.get_context("fork"), server:
                with context.Pool(1) as pool:
                    print(pool.apply(level))
    """
    result = run.protected(run.write("script.py", source))
    lines = [each for each in result.stdout.splitlines() if not each.startswith("warning")]
    assert lines[2:] == ["2", "2", "2", "1"] and "'LEVEL', which is not the parent's" in result.stderr
    assert "no start method 'fork'" in lines[0] and "no start method 'forkserver'" in lines[1]


POOL = """
import multiprocessing as mp, winsafe_mp
winsafe_mp.install()
print("once")
WORD = "caf\xe9"
def shout(_): return ascii(WORD.upper())

pool = mp.get_context("spawn").Pool(1); print(pool.apply(shout, [0])); pool.terminate()
"""


@pytest.mark.parametrize("how", ["-c", "-i", "-m", "package", "bom and crlf", "latin-1"])
def test_every_way_to_run_code_with_no_guard(run, how):
    saved = {"bom and crlf": POOL.replace("\n", "\r\n").encode("utf-8-sig")}
    saved["latin-1"] = f"# coding: latin-1{POOL}".encode("latin-1")
    escaped = POOL.encode("ascii", "backslashreplace")
    run.write("package/__main__.py", "").write_bytes(escaped)
    run.write("script.py", "").write_bytes(saved.get(how, escaped))
    if how == "-i":
        result = run(
            "-c", "import subprocess, sys; subprocess.run([sys.executable, '-qi'], stdin=open('script.py'))"
        )
        result.stderr = result.stderr.strip(">. \n")
    else:
        ways = {"-c": ["-c", escaped.decode()], "-m": ["-m", "script"], "package": ["-m", "package"]}
        result = run(*ways.get(how, ["script.py"]))
    assert succeeded(result) == "once\n'CAF\\xc9'\n"


@needs("torch")
def test_a_data_loader_with_no_guard_shares_only_shared_tensors(run):
    source = """
        import torch, torch.multiprocessing as mp
        mp.set_start_method("fork" if WINDOWS else "spawn")
        shared, private = torch.zeros(2).share_memory_(), torch.nn.Linear(1, 1, bias=False)
        view, optimiser = shared.numpy()[1:], torch.optim.SGD(private.parameters(), lr=1)
        torch.nn.init.zeros_(private.weight)

        class Training(torch.utils.data.Dataset):
            def __len__(self): return 1
            def __getitem__(self, index):
                private(torch.ones(1)).backward()
                optimiser.step()
                shared[0], view[0] = 1, 2
                return private.weight.item()

        print(*torch.utils.data.DataLoader(Training(), num_workers=1, collate_fn=lambda batch: batch * 2))
        print(shared.tolist(), private.weight.item(), private.weight.is_shared())
    """
    script = run.write("script.py", source.replace("WINDOWS", str(WINDOWS)))
    assert succeeded(run.protected(script)) == "[-1.0, -1.0]\n[1.0, 2.0] 0.0 False\n"


@needs("ipykernel", "jupyter_client")
def test_in_a_jupyter_kernel(run):
    cells = [
        "import multiprocessing as mp, winsafe_mp\nwinsafe_mp.install()\nmp.set_start_method('spawn')",
        "class Score:\n    def value(self): return BASE\nBASE, old = 1, Score()",
        "class Score:\n    def value(self): return 10 * BASE\nBASE = 2",
        "def play(score):\n    open('played', 'w').close()\n    return score, score.value(), old.value()",
        "with mp.Pool(1) as pool:\n    results = pool.map(play, [old, Score()])\n"
        "print([(type(each[0]) is Score, type(each[0]) is type(old), *each[1:]) for each in results])",
        "def fail():\n    return 1 / 0  # in a cell\n"
        "with mp.Pool(1) as pool:\n"
        "    pool.apply_async(fail, error_callback=lambda e: print(e.__cause__)).wait()",
    ]
    source = f"""
        from jupyter_client.manager import start_new_kernel
        manager, client = start_new_kernel(startup_timeout=120)
        def show(message):
            print(message["content"].get("text") or message["content"].get("evalue", ""), end="")
        try:
            for cell in {cells!r}:
                client.execute_interactive(cell, timeout=120, output_hook=show)
        finally:
            client.stop_channels()
            manager.shutdown_kernel()
    """
    printed = run.script(source, env={"IPYTHONDIR": str(run.folder)}).stdout
    assert printed.startswith("[(False, True, 2, 2), (True, False, 20, 2)]\n"), printed
    assert "return 1 / 0  # in a cell" in printed


def test_a_plain_guarded_start_loads_none_of_this(run):
    source = """
        import multiprocessing as mp, sys, winsafe_mp
        winsafe_mp.install()
        def loaded(): return [name for name in sys.modules if "cloudpickle" in name or "_script." in name]
        if __name__ == "__main__":
            with mp.get_context("spawn").Pool(1) as pool:
                print(*sorted({name.rpartition(".")[2] for name in loaded() + pool.apply(loaded)}))
    """
    assert succeeded(run.script(source)) == "differences guard own_code source\n"
