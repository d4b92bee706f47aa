"""Which lines of a file `check` runs. Each line that it must leave out ends with `# no`."""

import json
import os
import shelve
import sys
import textwrap
import types

import pytest

from winsafe_mp._check.loading import statements_of

from ..support import needs

SCRIPTS = {
    "settings, arguments and set-up": """
        import argparse, atexit, os, sys
        sys.path.append("..")
        os.environ["LEVEL"] = os.getenv("OTHER", "1")
        parser = argparse.ArgumentParser()
        parser.add_argument("--level")
        parser.add_argument("--out", type=argparse.FileType("w"), default="out")  # no
        args = parser.parse_args([])
        CONFIG = dict(level=args.level)
        CONFIG["speed"] = int("2")
        run = wandb.init()  # no
        name = run.name  # no
        def make_env(): return Env(**CONFIG, name=name)
        atexit.register(print)  # no
        with open(__file__) as file: TEXT = file.read()
        LOG = open("trained", "w")  # no
        os.makedirs("runs", exist_ok=True)  # no
    """,
    "a function is judged by its body, not by its name": """
        def train_config(): return {"size": helper()}
        def helper(n=2): return n and helper(n - 1)
        def pretrain(): return save()
        def save(): open("weights", mode="w").close()
        CONFIG = train_config()
        WEIGHTS = pretrain()  # no
        BEST = max([1], key=lambda each: pretrain())  # no
        def make_env(): return CONFIG, WEIGHTS, BEST
    """,
    "classes and decorators": """
        from __future__ import annotations
        import dataclasses, pathlib
        @dataclasses.dataclass
        class Config: size: Unknown = 3
        class Logger:
            def __init__(self): pathlib.Path("log").touch()
        class Agent:
            def update(self): Logger()
        CONFIG, AGENT = Config(), Agent()
        LOGGER = Logger()  # no
        AGENT.update()  # no
        def now(function): return function()
        if True:  # no
            @now
            def train(): Logger()
    """,
    "methods, whatever their names": """
        import atexit, dataclasses, pathlib
        def save(): open("trained", "w").close()
        class Agent:
            def __init__(self): super().__init__(); self.size = self.count()
            def count(self): return 2
            def update(self): save()
            def learn(self): self.size += 1
            @property
            def folder(self): save()
            @classmethod
            def default(cls): return cls()
        def pretrain(agent): agent.update()
        AGENT = Agent.default()
        SIZE = AGENT.count()
        pretrain(AGENT)  # no
        for agent in [AGENT]: agent.update()  # no
        for step in range(3): AGENT.learn()  # no
        FOLDER = AGENT.folder  # no
        class Results:
            def __enter__(self): pass
            def __exit__(self, *error): save()
        with Results(): pass  # no
        @dataclasses.dataclass
        class Run: folder: str = dataclasses.field(default_factory=save)
        @dataclasses.dataclass
        class Net: sizes: list = dataclasses.field(default_factory=lambda: [64])
        NET = Net()
        RUN = Run()  # no
        list(map(pretrain, [AGENT]))  # no
        atexit.register(save)  # no
        if True:  # no
            @atexit.register
            def last(): save()
    """,
    "own code that runs with no call in sight": """
        import argparse
        def save(*_): open("trained", "w").close()
        class Stats:
            best = property(lambda self: 0, save)
            def update(self, value): save()
            def step(self): pass
        parser = argparse.ArgumentParser()
        parser.add_argument("--fast", type=lambda text: bool(int(text)), default="1")
        parser.add_argument("--out", type=save, default="out")  # no
        args = parser.parse_args([])
        stats = {}
        def shadowed():
            stats = Stats()
            stats.update(0)
        shadowed()  # no
        tracker = Stats()
        BEST = tracker.best
        tracker.best = 0  # no
        losses = [tracker.step() for _ in range(3)]  # no
        def make_env(): return args, BEST
    """,
    "a function that is given as a key, whatever its kind": """
        import collections, functools
        def save(*_): open("trained", "w").close()
        class Sweep:
            def trial(self, rate): save()
            def best(self): return max([1], key=self.trial)
        def best_by(score): return sorted([1], key=score)
        def kept_by(score): return list(filter(score, [1]))
        def table_of(make): return collections.defaultdict(make)["new"]
        SIZES = {"a": 1}
        LARGEST, TRUE = max(SIZES, key=SIZES.get), list(filter(None, [0, 1]))
        max([1], key=functools.partial(save, 0))  # no
        Sweep().best()  # no
        best_by(save)  # no
        kept_by(save)  # no
        table_of(save)  # no
        NAME, TABLE = "{key}".format(key=LARGEST), collections.defaultdict(functools.partial(list, "ab"))
        def make_env(): return LARGEST, TRUE, NAME, TABLE
    """,
    "static and class methods need no instance": """
        def save(): open("trained", "w").close()
        class Experiment:
            @classmethod
            def prepare(cls): pass
            @classmethod
            def set_up(cls): cls.prepare()
            @classmethod
            def default(cls): return cls()
        class Fresh(Experiment):
            def __init__(self): save()
            @classmethod
            def prepare(cls): save()
        class Files:
            @staticmethod
            def clear(): save()
            @staticmethod
            def env_id(): return "a"
        KINDS = {"files": Files}
        NAME = KINDS["files"].env_id()
        KINDS["files"].clear()  # no
        PLAIN = Experiment.default()
        Fresh.set_up()  # no
        Fresh.default()  # no
        class Unused:
            @staticmethod
            def touch(): pass
            @staticmethod
            def update(): save()
        def settings(defaults): defaults.update(size=1)
        settings({})
        import pathlib
        pathlib.Path("trained").touch()  # no
        def make_env(): return NAME, PLAIN
    """,
    "a method that only has the name of a container's": """
        import collections, logging
        class Checkpoints:
            def clear(self): open("trained", "w").close()
        class Run:
            @property
            def checkpoints(self): return Checkpoints()
        run = Run()
        run.checkpoints.clear()  # no
        def by_name():
            from not_loaded import store
            store.clear()
        def by_module():
            import not_loaded
            not_loaded.store.clear()
        by_name()  # no
        by_module()  # no
        ORDER = collections.OrderedDict()
        ORDER.clear()
        logging.root.debug("set up")
        from os import environ
        environ.setdefault("LEVEL", "1")
        class Options(collections.abc.MutableMapping):
            __getitem__ = __setitem__ = __delitem__ = __iter__ = __len__ = None
        OPTIONS = Options()
        OPTIONS.update({})
        try:
            from not_loaded import SETTINGS
            LEVEL = SETTINGS.get("level")
        except ImportError: pass
    """,
    "a class with no instance is not meant": """
        import os
        import numpy as np
        class Buffer:
            def append(self, item): open("trained", "w")
            path = property(lambda self: os.mkdir("trained"))
        class Options(dict): __getattr__ = dict.__getitem__
        class Config: env = Options(id="a")
        def make_map():
            rows = []
            for size in range(3): rows.append(size)
            return rows
        GRID, HERE, NAME = np.copy(make_map()), os.path.dirname(__file__), Config.env.id
        def make_env(): return GRID, HERE, NAME
    """,
    "a listed name that writes if it is given certain arguments": """
        import logging
        from pathlib import Path
        with Path(__file__).open() as file: TEXT = file.read().replace("a", "b").splitlines()
        Path("trained").open("w")  # no
        Path(__file__).replace("trained")  # no
        logging.basicConfig(filename="trained")  # no
    """,
    "everyday settings": """
        import datetime, itertools, multiprocessing as mp, os, sys
        import numpy as np
        from pathlib import Path
        NAME = os.path.basename(__file__).rstrip(".py") + datetime.datetime.now().strftime("%Y")
        sys.path.append(str(Path.cwd() / "src"))
        class Pole: ANGLE, LIMIT = np.deg2rad(12), np.finfo(np.float32).max
        NOISE = np.random.default_rng(0).normal(size=mp.cpu_count()).tolist()
        GRID = dict(key="abc", cells=list(itertools.product(map(int, "01"), repeat=2)))
        def cores():
            from multiprocessing import cpu_count
            return cpu_count()
        CORES = cores()
        import argparse, ast, dataclasses
        parser = argparse.ArgumentParser()
        parser.add_argument("--env-kwargs", type=ast.literal_eval, default="{}")
        @dataclasses.dataclass
        class Config: build: object = None
        def build(): open("trained", "w")
        CONFIG = dataclasses.replace(Config(), build=build)
        def make_env(): return NAME, Pole, NOISE, GRID, CORES, CONFIG
    """,
    "training that the factory names": """
        model = PPO().learn(10)  # no
        def evaluate(model=model): pass  # no
        def make_env(): return Env(model, seed)
        for seed in range(3): experiment(seed)  # no
        while True: pass  # no
        raise SystemExit  # no
    """,
    "a list that is filled in a loop": """
        from functools import partial
        make_env = []
        for rank in range(4): make_env.append(partial(dict, rank))
        envs = SubprocVecEnv(make_env)  # no
    """,
    "a guard lets no more run": """
        def pretrain(): open("weights", "w").close()
        WEIGHTS = pretrain()  # no
        SEEDS = [1, 2]
        open("trained", "w")  # no
        def make_env(): return SEEDS, WEIGHTS
        if "__main__" == __name__: train()
    """,
    "a guard that asks for the process": """
        import multiprocessing as mp
        if mp.parent_process() is None: open("trained", "w")
    """,
}


@pytest.fixture
def run_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("LEVEL", "0")

    def run_file(source, made=()):
        (path := tmp_path / "checked.py").write_text(textwrap.dedent(source))
        statements, module = statements_of("checked", "make_env"), types.ModuleType("checked")
        module.__file__ = str(path)
        monkeypatch.setitem(sys.modules, "checked", module)
        statements.run(vars(module))
        statements.run_under_guard(vars(module))
        assert set(os.listdir()) == {"checked.py", *made}
        return module, [each.lineno for each in statements.skipped]

    return run_file


@pytest.mark.parametrize("name", SCRIPTS)
def test_only_what_the_allow_list_has_runs(run_file, name):
    lines = enumerate(SCRIPTS[name].splitlines(), 1)
    assert run_file(SCRIPTS[name])[1] == [number for number, line in lines if line.endswith("# no")]


def test_a_librarys_object_is_not_taken_for_a_container(run_file, monkeypatch):
    monkeypatch.setattr(shelve, "cache", shelve.Shelf({}), raising=False)
    shelve.cache["level"] = 1
    source = """
        from shelve import cache
        LEVEL = cache.get("level")
        cache.clear()
    """
    module, skipped = run_file(source)
    assert (module.LEVEL, skipped, len(shelve.cache)) == (1, [4], 1)


def test_an_import_that_fails_by_itself_fails(run_file):
    with pytest.raises(RuntimeError, match="no licence"):
        run_file("raise RuntimeError('no licence')")


def test_a_guarded_script_makes_its_folders(run_file):
    source = """
        import os
        from pathlib import Path
        os.makedirs(os.path.join("runs", "a"), exist_ok=True)
        Path("videos").mkdir(parents=True, exist_ok=True)
        os.makedirs(open("trained", "w").name + "_", exist_ok=True)
        if __name__ == "__main__": train()
    """
    assert run_file(source, made=["runs", "videos"])[1] == [6]


def test_a_packages_module_also_sets_what_the_factory_needs(run_file, tmp_path):
    (tmp_path / "__init__.py").touch()
    source = """
        import zlib
        SEED = zlib.crc32(b"level")
        env = zlib.crc32(b"a local name is not this one")
        open("trained", "w")
        def make_env():
            env = SEED
            return env
    """
    assert run_file(source, made=["__init__.py"])[1] == [4, 5]


def test_under_a_guard_only_a_missing_name_is_set(run_file):
    source = """
        import argparse
        SPEED = 1
        def make_env(): return args.level, SPEED, model
        if __name__ == "__main__":
            parser = argparse.ArgumentParser()
            parser.add_argument("--level", default=3)
            args = parser.parse_args([])
            SPEED = 2
            other = 1
            model = open("trained", "w")
            launch(args)
    """
    module, skipped = run_file(source)
    assert (module.args.level, module.SPEED, hasattr(module, "other"), skipped) == (3, 1, False, [11])


@needs("gymnasium")
def test_the_verdict_names_the_line_that_would_have_set_a_missing_name(run):
    run.write("train.py", SCRIPTS["a function is judged by its body, not by its name"])
    outcome = json.loads(run("-m", "winsafe_mp", "check", "train.py:make_env", "--json").stdout)
    assert outcome["skipped_lines"] == [6, 7]
    assert outcome["faults"][0]["fix"].startswith(
        "Line 6 (`WEIGHTS = pretrain()`) was left out, since check does not know `open` to be harmless"
    )
    assert not (run.folder / "weights").exists()


def test_the_cause_of_a_missing_name_is_the_first_line_that_was_left_out(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "checked.py").write_text(
        "import zlib\nSEED = zlib.crc32(b'')\nOPTIONS = {'seed': SEED}\nMORE = {}\n"
        "MORE['seed'] = zlib.crc32(b'')\ndef make_env(): return OPTIONS, MORE\n"
    )
    (statements := statements_of("checked", "make_env")).run({})
    assert statements.skipped[cause := statements.cause_of("OPTIONS")] == "zlib.crc32"
    assert cause.lineno == 2
    assert [(node.lineno, name) for node, name in statements.skipped_changes()] == [(5, "MORE")]


def test_a_check_stays_out_of_the_scripts_log(run):
    run.write("train.py", "import winsafe_mp\nwinsafe_mp.install(log='run.log')\nmake_env = dict\n")
    assert run("-m", "winsafe_mp", "check", "train.py:make_env").returncode == 0
    assert not (run.folder / "run.log").exists()
