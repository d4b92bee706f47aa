"""What a worker that starts like a fork has of its parent's state. A real fork is the oracle."""

import pytest

from ..support import METHODS, needs, succeeded

START = """
import multiprocessing as mp, sys
mp.set_start_method(sys.argv[1], force=True)
def in_worker(function, *arguments):
    worker = mp.Process(target=function, args=arguments)
    worker.start()
    worker.join()
    assert worker.exitcode == 0
"""


def like_a_fork(run, files, expected, *flags):
    """Run `main.py` under a real fork and under ours, each in a folder of its own."""
    for method in ["spawn", *(["fork"] if "fork" in METHODS else [])]:
        for name, source in files.items():
            path = run.write(f"{method}/{name}", source)
            if name == "main.py":
                path.write_text(f"import os; os.chdir({method!r}){START}{path.read_text()}")
        script = f"{method}/main.py"
        result = run(script, method) if method == "fork" else run.protected(*flags, script, method)
        assert succeeded(result).splitlines() == expected, method


def test_the_state_of_own_modules_however_it_was_changed(run):
    config = """
        import argparse, functools
        args, registry, loaded = argparse.Namespace(lr=1), {}, None
        def load():
            global loaded
            loaded = {"size": 3}
        def reward(scale=1): return scale
        @functools.cache
        def first_seen(key): return len(registry)
        class Env:
            bonus = 0
            def __init_subclass__(cls): registry[cls.__name__] = cls
    """
    main = """
        import functools, config
        from config import args
        config.args.lr = 2
        config.load()
        config.first_seen("key")
        class Maze(config.Env): pass
        setattr(config.Env, "bonus", 5)
        stock = config.reward
        config.reward = functools.wraps(stock)(lambda: 10 * stock())
        stock.__defaults__ = (7,)
        def show():
            print(args is config.args, args.lr, config.loaded, list(config.registry), Maze.bonus)
            print(config.reward(), config.first_seen("key"))
        in_worker(show)
    """
    like_a_fork(run, {"config.py": config, "main.py": main}, ["True 2 {'size': 3} ['Maze'] 5", "70 0"])


def test_a_workers_import_leaves_files_and_output_alone(run):
    outputs = """
        import logging, os, shutil
        import numpy as np
        print("imported")
        shutil.rmtree("run", ignore_errors=True)
        os.mkdir("run")
        if os.path.exists("last.txt"):
            os.replace("last.txt", "before_last.txt")
        logging.basicConfig(filename="run/log.txt", filemode="w", level=logging.INFO, format="%(message)s")
        results = open("run/results.txt", "w", buffering=1)
        table = np.memmap("run/table.bin", np.uint8, "w+", shape=2)
    """
    main = """
        import logging, outputs
        def work():
            logging.info("worker")
            print("worker", file=outputs.results)
            outputs.table[1] = outputs.table[0] + 1
        if __name__ == "__main__":
            logging.info("parent")
            print("parent", file=outputs.results)
            outputs.table[0] = 4
            open("last.txt", "w").close()
            in_worker(work)
            print(*(open(f"run/{name}.txt").read().split() for name in ("log", "results")), outputs.table)
            print(sorted(name for name in os.listdir() if name.endswith(".txt")))
    """
    expected = ["imported", "['parent', 'worker'] ['parent', 'worker'] [4 5]", "['last.txt']"]
    like_a_fork(run, {"outputs.py": outputs, "main.py": main}, expected, "--like-fork")


def test_a_program_that_own_code_starts_at_import_is_named_once(run):
    run.write("tools.py", "import subprocess, sys\nsubprocess.run([sys.executable, '-c', 'pass'])")
    script = run.write("main.py", f"{START}import tools\nin_worker(int)\nin_worker(int)")
    warnings = run.protected(script, "spawn").stderr.splitlines()
    assert len(warnings) == 1 and "line 2 in" in warnings[0] and "tools.py" in warnings[0]


def test_the_table_of_libraries(run):
    main = """
        import json, logging, warnings
        import numpy as np
        np.random.seed(3)
        np.random.rand()
        np.seterr(divide="raise")
        warnings.filterwarnings("error", "strict")
        logging.getLogger("trainer").setLevel(5)
        json.JSONEncoder.default = lambda self, value: "patched"
        def show():
            print(np.random.randint(1000), np.geterr()["divide"], logging.getLogger("trainer").level)
            try: warnings.warn("strict")
            except UserWarning: print(json.dumps(object()))
        in_worker(show)
    """
    like_a_fork(run, {"main.py": main}, ["249 raise 5", '"patched"'])


def test_more_settings_of_libraries(run):
    main = """
        import copyreg, functools, json, logging, pickle, string, warnings
        import numpy as np
        sys.setrecursionlimit(3210)
        json.dumps = functools.partial(json.dumps, sort_keys=True)
        string.digits = np.arange(2)
        setattr(string, "hexdigits", "set")
        def configure():
            from textwrap import TextWrapper
            TextWrapper.sentence_end_re = 7
        configure()
        logging.getLogger("json").addHandler(logging.StreamHandler(sys.stdout))
        logging.getLogger("py.warnings").addHandler(logging.NullHandler())
        logging.captureWarnings(True)
        copyreg.pickle(slice, lambda value: (str, ("reduced",)))
        def show():
            import textwrap
            print(sys.getrecursionlimit(), json.dumps({"b": 1, "a": 2}), string.digits)
            print(getattr(string, "hexdigits"), textwrap.TextWrapper.sentence_end_re)
            logging.getLogger("json").warning(pickle.loads(pickle.dumps(slice(1))))
            warnings.warn("captured")
        in_worker(show)
    """
    like_a_fork(run, {"main.py": main}, ['3210 {"a": 2, "b": 1} [0 1]', "set 7", "reduced"])


@needs("absl", "pandas", "torch")
def test_flags_and_options_and_an_optimizers_own_attributes(run):
    main = """
        import pandas, torch
        from absl import flags
        flags.DEFINE_float("rate", 1, "")
        flags.FLAGS(["main.py", "--rate=2"])
        pandas.set_option("display.precision", 1)
        torch.backends.cudnn.deterministic = True
        class Warming(torch.optim.SGD): pass
        optimizer = Warming([torch.ones(1, requires_grad=True)])
        optimizer.steps = 4
        def show():
            print(flags.FLAGS.rate, pandas.get_option("display.precision"), optimizer.steps)
            print(torch.backends.cudnn.deterministic)
        in_worker(show)
    """
    like_a_fork(run, {"main.py": main}, ["2.0 1 4", "True"])


def test_objects_that_pickle_would_change(run):
    things = """
        import collections, contextvars, enum, queue, types
        import numpy as np
        class Plugin:
            names = []
            def __init_subclass__(cls, name): cls.names.append(name)
        class Node:
            def __init__(self, name): self.name, self.neighbours = name, set()
            def __hash__(self): return hash(self.name)
        class Tally(collections.Counter): pass
        class Window(collections.deque):
            def __init__(self, size): super().__init__(maxlen=size)
        class Tagged(np.ndarray): tag = None
        class Level(enum.Enum): EASY = {"lives": 3}
        class Loader:
            def __init__(self): self.batches, self.cache = (each for each in "ab"), {}
            def __getstate__(self): return {"batches": None, "cache": {}}
        mode, jobs, sizes = contextvars.ContextVar("mode", default="train"), queue.SimpleQueue(), {}
        keys, proxy = sizes.keys(), types.MappingProxyType(sizes)
    """
    main = """
        from things import *
        class Maze(Plugin, name="maze"): pass
        a, b, tally, window, loader = Node("a"), Node("b"), Tally("aa"), Window(2), Loader()
        a.neighbours.add(b), b.neighbours.add(a), window.extend("ab"), mode.set("test")
        tagged, table = np.zeros(1).view(Tagged), np.zeros(2, [("x", int), ("y", int)])
        tally.unit, tagged.tag, loader.cache["seen"], Level.EASY.value["lives"] = "m", "t", 1, 1
        x = table["x"]
        def show():
            window.append("c"), jobs.put(1), sizes.update(new=1), x.fill(5)
            print(Plugin.names, a in b.neighbours, tally["a"], tally.unit, list(window), tagged.tag)
            print(loader.cache, Level.EASY.value, mode.get(), jobs.get(), list(keys), proxy, table["x"])
        in_worker(show)
    """
    expected = ["['maze'] True 2 m ['b', 'c'] t", "{'seen': 1} {'lives': 1} test 1 ['new'] {'new': 1} [5 5]"]
    like_a_fork(run, {"things.py": things, "main.py": main}, expected)


@pytest.mark.parametrize(
    "line",
    [
        "sys.stdout = io.TextIOWrapper(sys.stdout.buffer, encoding='utf-8')",
        "sys.stdout = io.TextIOWrapper(sys.stdout.detach(), encoding='utf-8')",
        "sys.stdout = os.fdopen(sys.stdout.fileno(), 'w', 1)",
        "sys.stdout = codecs.getwriter('utf-8')(sys.stdout.detach())",
        "os.rmdir(tempfile.mkdtemp())",
        "sqlite3.connect('runs.db').close()",
    ],
)
def test_an_import_that_wraps_the_output_or_opens_files_in_its_own_way(run, line):
    tools = f"import codecs, io, os, sqlite3, sys, tempfile\n{line}\nprint('once', flush=True)"
    like_a_fork(
        run, {"tools.py": tools, "main.py": "import tools\nin_worker(print, 'worker')"}, ["once", "worker"]
    )


def test_an_import_that_redirects_the_descriptor_of_the_output(run):
    run.write("tools.py", "import os\nlog = open('log.txt', 'w')\nos.dup2(log.fileno(), 1)")
    script = run.write("main.py", f"{START}import tools\nin_worker(print, 'worker')")
    succeeded(run.protected(script, "spawn"))
    assert (script.parent / "log.txt").read_text() == "worker\n"


def test_a_generator_that_nobody_seeded_is_fresh_in_each_worker(run):
    source = "import numpy as np\nfor _ in 'ab': in_worker(lambda: print(np.random.rand()))"
    assert len(set(succeeded(run.protected(run.write("main.py", START + source), "spawn")).split())) == 2


@needs("torch", "tensorboard")
def test_an_agent_keeps_its_gradients_and_its_writer_fails_only_where_it_is_used(run):
    source = """
        import torch
        from torch.utils.tensorboard import SummaryWriter
        torch.set_default_dtype(torch.float64)
        class Agent:
            def __init__(self):
                self.writer, self.weight = SummaryWriter("board"), torch.ones(1, requires_grad=True)
                (3 * self.weight).sum().backward()
            def work(self):
                print(self.weight.grad, torch.ones(1).dtype)
                try: self.writer.add_scalar("reward", 1)
                except Exception as error: print(error)
        in_worker(Agent().work)
    """
    script = run.write("main.py", source)
    script.write_text(START + script.read_text())
    printed = succeeded(run.protected(script, "spawn"))
    assert printed.startswith("tensor([3.]) torch.float64\n") and "Agent.writer\n" in printed
    assert "event_writer" not in printed


@needs("gymnasium")
def test_an_env_that_pickles_only_its_arguments_keeps_its_state(run):
    main = """
        from gymnasium.utils import EzPickle
        class Env(EzPickle):
            def __init__(self, level):
                EzPickle.__init__(self, level)
                self.level = level
        env = Env(1)
        env.level = 9
        in_worker(lambda: print(env.level))
    """
    like_a_fork(run, {"main.py": main}, ["9"])


def test_an_installed_package_can_count_as_own_code(run):
    run.write("site-packages/learner.py", "RATE = 1")
    source = "import learner\nlearner._rate = [2]\nin_worker(lambda: print(vars(learner).get('_rate')))"
    script = run.write("main.py", f"import sys; sys.path.append('site-packages'){START}{source}")
    assert succeeded(run.protected(script, "spawn")) == "None\n"
    assert succeeded(run.protected("--own-package", "learner", script, "spawn")) == "[2]\n"


@pytest.mark.parametrize("launcher", ["pdb", "idle"])
def test_a_script_with_no_guard_under_a_launcher(run, launcher):
    source = (
        f"import winsafe_mp; winsafe_mp.install(){START}print('once')\nin_worker(lambda: print('worker'))"
    )
    script = run.write("main.py", source)
    if launcher == "pdb":
        result = run("-m", "pdb", "-c", "continue", "-c", "quit", script, "spawn")
    else:  # IDLE runs the script in the globals of its own `__main__`, whose first frame is still there.
        code = f"__file__ = {str(script)!r}; exec(compile(open(__file__).read(), __file__, 'exec'))"
        result = run("-c", code, "spawn")
    assert succeeded(result).startswith("once\nworker\n")


# A plain spawn


def test_a_plain_spawn_names_each_global_that_differs_once(run):
    run.write("config.py", "settings = {'lr': 1}")
    source = """
        import multiprocessing as mp, config
        steps, unused = mp.Value("i"), 1
        def work(): return config.settings["lr"], steps.value
        if __name__ == "__main__":
            config.settings["lr"], steps.value, unused = 2, 3, 4
            with mp.get_context("spawn").Pool(2) as pool:
                print(*{pool.apply(work) for _ in range(4)})
    """
    result = run.protected(run.write("main.py", source))
    assert result.stdout == "(1, 0)\n"
    lines = sorted(result.stderr.splitlines())
    assert len(lines) == 2 and "'config.settings'" in lines[0] and "'steps'" in lines[1]
    assert all("like_fork=True" in each for each in lines)


@pytest.mark.parametrize(
    "work",
    [
        "settings['calls'] = 1; return settings['lr']",
        "import config; return config.settings['lr']",
        "from config import settings; return settings['lr']",
    ],
)
def test_a_difference_is_named_though_the_worker_changes_another_part_or_imports_late(run, work):
    run.write("config.py", "settings = {'lr': 1}")
    source = f"""
        import multiprocessing as mp
        settings = dict(lr=1)
        def work(): {work}
        if __name__ == "__main__":
            import config
            config.settings["lr"] = settings["lr"] = 2
            with mp.get_context("spawn").Pool(1) as pool:
                print(pool.apply(work), pool.apply(work))
    """
    result = run.protected(run.write("main.py", source))
    assert result.stdout == "1 1\n" and result.stderr.count("settings', which is not the parent's") == 1


@pytest.mark.parametrize("flags", [[], ["--like-fork"]])
def test_a_start_keeps_no_pipe_end_that_the_program_drops(run, flags):
    source = """
        if __name__ == "__main__":
            import gc
            gc.disable()
            def start():
                near, far = mp.Pipe()
                mp.Process(target=id, args=(far,)).start()
                return near, __import__("weakref").ref(far)
            print(start()[1]())
    """
    script = run.write("main.py", source)
    script.write_text(START + script.read_text())
    assert succeeded(run.protected(*flags, script, "spawn")) == "None\n"


def test_a_healthy_spawn_gets_no_warning(run):
    source = """
        import logging, multiprocessing as mp, random
        import numpy as np
        log, rng, other = logging.getLogger("a"), np.random.default_rng(), random.Random()
        table, seen = None, 0
        def set_up():
            global table
            table = [1]
        def work():
            log.debug("%s %s", rng.random(), other.random())
            return table
        if __name__ == "__main__":
            table, seen = [2], 1
            with mp.get_context("spawn").Pool(1, set_up) as pool:
                print(pool.apply(work))
    """
    assert succeeded(run.protected(run.write("main.py", source))) == "[1]\n"


def test_an_object_that_forwards_its_attributes_and_a_view_of_shared_memory_arrive(run):
    source = """
        import numpy as np
        class Proxy:
            def __init__(self, inner): self.inner = inner
            def __getattr__(self, name): return getattr(self.inner, name)
        def work(proxy, view): view[0] = proxy.real
        if __name__ == "__main__":
            view = np.frombuffer(mp.RawArray("d", 2))[1:]
            in_worker(work, Proxy(4), view)
            print(view)
    """
    script = run.write("main.py", source)
    script.write_text(START + script.read_text())
    assert succeeded(run.protected(script, "spawn")) == "[4.]\n"


@pytest.mark.parametrize("launcher", ["package", "pytest"])
def test_a_start_that_needs_nothing_of_a_package_run_by_name_is_a_plain_spawn(run, launcher):
    tasks = """
        import multiprocessing as mp
        LEVEL = 1
        def level(): return LEVEL
        def test_it():
            global LEVEL
            LEVEL = 2
            with mp.get_context("spawn").Pool(1) as pool:
                assert pool.apply(level) == 1
    """
    run.write("package/__init__.py", "")
    run.write("package/test_tasks.py", tasks)
    run.write("package/__main__.py", "from .test_tasks import test_it\ntest_it()")
    result = run.protected(
        "-m", launcher, *(["-q", "-p", "no:cacheprovider"] if launcher == "pytest" else [])
    )
    assert result.returncode == 0, result.stdout + result.stderr
