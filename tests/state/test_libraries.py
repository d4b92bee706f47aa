"""The state of installed packages in a start like a fork: it is copied, or compared and named."""

import pytest

from ..support import needs, succeeded
from .test_state import PROGRAMS, START, like_a_fork

INSTALLED = "import sys; sys.path.append('site-packages')"
KNOBS = """
import os, random, threading, time
_pid, _began = os.getpid(), time.time()
_bound, _squares, _table, _run, _calls = {}, {}, None, None, 0
_cubes, _local, _random = {}, threading.local(), random.Random()
class Run:
    current = None
    def __init__(self, rate): self.rate = rate
options = Run(0)
def bind(name, value): _bound[name] = value
def bind_deeply(name, value): table = _bound; table[name] = value
def bound(name): return _bound.get(name, 0)
def init(rate):
    global _run
    if _run is None: _run = Run(rate)
def rate(): return _run and _run.rate
def configure(rate): Run.current = Run(rate)
def current():
    if Run.current is None: configure(0)
    return Run.current.rate
def set_local(rate): _local.rate = rate
def local(): return getattr(_local, "rate", 0)
def seed(number): _random.seed(number)
def draw(): return _random.random()
def square(number):
    global _calls
    _calls += 1
    if number not in _squares: _squares[number] = number * number
    return _squares[number]
def double_square(number): return 2 * _squares.setdefault(number, number * number)
def cube(number):
    known = _cubes
    if number not in known: known[number] = number**3
    return known[number]
def preload(number): _cubes[number] = number**3
def _load():
    global _table
    _table = [5]
def first():
    if _table is None: _load()
    return _table[0]
def _constant(value): return lambda: value
_schedule, _shape, _SHAPES, _digits = _constant(0), lambda: 0, {"three": lambda: 3}, 0
def set_schedule(value): global _schedule; _schedule = _constant(value)
def set_shape(name): global _shape; _shape = _SHAPES[name]
def scheduled(): return _schedule()
def shaped(): return _shape()
def set_digits(count): global _digits; _digits = count
class State:
    def __str__(self): return str(_digits)
def _once(value=None):
    def get():
        nonlocal value
        return (value := value or 6)
    return get
six = _once()
def is_young(): return _pid > 0 and time.time() - _began < 500 and 0 <= draw() < 1
"""


def with_knobs(run, parent, worker, *flags, start="with mp.Pool(1) as pool: print(pool.apply(work))"):
    run.write("site-packages/knobs.py", KNOBS)
    source = f"{INSTALLED}{START}import knobs\n{parent}\ndef work(): return {worker}\n{start}"
    return run.protected(*flags, run.write("main.py", source), "spawn")


@pytest.mark.parametrize(
    ("parent", "worker", "name", "right"),
    [
        ("knobs.bind('lr', 3)", "knobs.bound('lr')", "_bound", 3),
        ("knobs.bind_deeply('lr', 3)", "knobs.bound('lr')", "_bound", 3),
        ("knobs.init(3)", "knobs.rate()", "_run", 3),
        ("knobs.configure(3)", "knobs.current()", "Run.current", 3),
        ("from knobs import options; options.rate = 3", "options.rate", "options.rate", 3),
        ("knobs.set_local(3)", "knobs.local()", "_local.rate", 3),
        ("knobs.set_schedule(3)", "knobs.scheduled()", "_schedule", 3),
        ("knobs.set_shape('three')", "knobs.shaped()", "_shape", 3),
        ("knobs.seed(3)", "int(100 * knobs.draw())", "_random", 23),
        ("knobs.bind('lr', 3); del knobs", "__import__('knobs').bound('lr')", "_bound", 3),
    ],
)
def test_a_lost_setting_ends_the_start_and_the_advice_mends_it(run, parent, worker, name, right):
    result = with_knobs(run, parent, worker)
    last = next(each for each in result.stderr.splitlines() if "WorkerDied" in each)
    assert result.returncode == 1 and result.stdout == ""
    assert f"knobs.{name} is not" in last and "--own-package knobs" in last and "--like-fork" in last
    assert succeeded(with_knobs(run, parent, worker, "--own-package", "knobs")) == f"{right}\n"


@pytest.mark.parametrize(
    "start",
    [
        "worker = mp.Process(target=work); worker.start(); worker.join()",
        "from concurrent.futures import ProcessPoolExecutor as E; E(1).submit(work).result()",
        "mp.Pool(2, work).map(abs, [1])",
        "def loop():\n    try: jobs.get()\n    except Exception: pass\n"
        "jobs = mp.Queue(); jobs.put(work); worker = mp.Process(target=loop); worker.start(); worker.join()",
        "near, far = mp.Pipe(); mp.Process(target=lambda: far.send(far.recv()())).start()\n"
        "near.send(work); near.recv()",
        pytest.param(
            "import gymnasium\nclass Env(gymnasium.Env):\n"
            "    action_space = observation_space = gymnasium.spaces.Discrete(2)\n"
            "    def reset(self): work()\n"
            "gymnasium.register('Own-v0', entry_point=lambda: Env())\n"
            "mp.Pool(1).apply(lambda: gymnasium.make('Own-v0'))",
            marks=needs("gymnasium"),
        ),
    ],
)
def test_a_lost_setting_is_raised_in_the_parent(run, start):
    result = with_knobs(run, "knobs.bind('lr', 3)", "knobs.bound('lr')", start=f"{start}\nprint('went on')")
    assert result.returncode == 1 and result.stdout == "" and "--own-package knobs" in result.stderr


ENVS = """
import gymnasium, knobs
class Env(gymnasium.Env):
    action_space = observation_space = gymnasium.spaces.Discrete(2)
    def reset(self): return knobs.bound("lr")
class Envs(gymnasium.vector.VectorEnv):
    def __init__(self, num_envs): self.num_envs = num_envs
    def reset(self): return knobs.bound("lr")
gymnasium.register("Knob-v0", entry_point="envs:Env", vector_entry_point="envs:Envs")
"""


@needs("gymnasium")
@pytest.mark.parametrize(
    "start",
    [
        "def act():\n    for _ in 'ab': (thread := threading.Thread(target=make)).start(); thread.join()\n"
        "in_worker(act)",
        "pool = futures.ProcessPoolExecutor(1)\nfutures.wait([pool.submit(make) for _ in 'ab'])",
        "in_worker(lambda: print(gymnasium.make_vec('Knob-v0').reset()))",
        "from winsafe_mp.gymnasium import AsyncVectorEnv\nfrom pkgutil import resolve_name\n"
        "print(AsyncVectorEnv([lambda: resolve_name('envs:Env')()]))",
    ],
    ids=["thread", "executor", "make_vec", "by name"],
)
def test_no_env_runs_with_a_lost_setting(run, start):
    run.write("site-packages/envs.py", ENVS)
    parent = "import envs, gymnasium, threading; from concurrent import futures; knobs.bind('lr', 3)\n"
    parent += "def make(): print(gymnasium.make('Knob-v0').unwrapped.reset())"
    result = with_knobs(run, parent, "0", start=start)
    assert result.stdout == "" and "--own-package knobs" in result.stderr


def test_an_own_module_that_was_put_into_a_library_is_sent(run):
    run.write("clock.py", "def time(): return 0")
    assert succeeded(with_knobs(run, "import clock; knobs.time = clock", "knobs.time.time()")) == "0\n"


@pytest.mark.parametrize(
    "start",
    [
        "with mp.Pool(1, knobs.configure, [3]) as pool: print(pool.apply(work))",
        "class Agent(mp.Process):\n    def run(self): print(3)\n    def report(self): work()\n"
        "agent = Agent(); agent.start(); agent.join(); agent.report()",
    ],
)
def test_a_setting_that_the_initializer_makes_or_only_the_parent_reads_is_no_alarm(run, start):
    assert succeeded(with_knobs(run, "knobs.configure(3)", "knobs.current()", start=start)) == "3\n"


def test_a_table_that_the_worker_fills_too_is_only_a_warning(run):
    result = with_knobs(run, "knobs.preload(2)", "knobs.cube(2)")
    assert (result.returncode, result.stdout) == (0, "8\n") and "knobs._cubes is not" in result.stderr


def test_the_check_keeps_no_tasks_data_alive(run):
    start = (
        "import weakref\nclass Data: pass\ndef take(data): global seen; seen = weakref.ref(data)\n"
        "def left(): return seen()\nwith mp.Pool(1) as pool:\n"
        "    pool.apply(take, [Data()]); pool.apply(int); print(pool.apply(left))"
    )
    assert succeeded(with_knobs(run, "knobs.square(2)", "0", start=start)) == "None\n"


def test_with_the_flag_a_lost_setting_is_one_warning(run):
    start = "for _ in 'ab': in_worker(lambda: print(work()))"
    result = with_knobs(run, "knobs.bind('lr', 3)", "knobs.bound('lr')", "--like-fork", start=start)
    assert (result.returncode, result.stdout) == (0, "0\n0\n")
    assert len(result.stderr.splitlines()) == 1 and "--own-package knobs" in result.stderr


@pytest.mark.parametrize(
    ("parent", "worker", "printed"),
    [
        ("knobs.square(2)", "knobs.square(3)", "9"),
        ("knobs.square(2)", "knobs.double_square(3)", "18"),
        ("knobs.cube(2)", "knobs.cube(3)", "27"),
        ("knobs.six()", "knobs.six()", "6"),
        ("knobs.set_digits(3)", "knobs.State() and str(1)", "1"),
        ("from knobs import first as head; head()", "head()", "5"),
        ("knobs.first()", "knobs.first()", "5"),
        ("knobs.is_young()", "knobs.is_young()", "True"),
        ("knobs.bind('lr', 3)", "knobs.square(3)", "9"),
        ("knobs.init(3)", "knobs.init(4) or knobs.rate()", "4"),
    ],
)
def test_a_cache_or_a_setting_that_the_worker_does_not_read_is_no_alarm(run, parent, worker, printed):
    assert succeeded(with_knobs(run, parent, worker)) == f"{printed}\n"


@needs("tqdm", "psutil", "PIL", "joblib", "h5py")
def test_real_packages_that_both_have_used_are_no_alarm(run):
    like_a_fork(run, {"main.py": PROGRAMS / "uses_packages.py"}, ["done"])


@needs("gin", "loguru", "omegaconf", "yaml")
def test_packages_that_hold_settings_are_copied(run):
    like_a_fork(run, {"main.py": PROGRAMS / "settings_packages.py"}, ["500 4 7", "['parent', 'worker']"])


@needs("yaml")
def test_a_package_that_is_still_lazy_is_not_copied(run):
    main = """
import importlib.util as util
spec = util.find_spec("yaml"); spec.loader = util.LazyLoader(spec.loader)
yaml = sys.modules["yaml"] = util.module_from_spec(spec); spec.loader.exec_module(yaml)
in_worker(lambda: print(yaml.safe_load("a: 1")))"""
    like_a_fork(run, {"main.py": main}, ["{'a': 1}"])


def test_the_settings_of_the_standard_library_and_aliases_of_modules(run):
    expected = ["0.33333 12345678 ; 3.0 False 555 scratch 0.1 1048576", "json True blocked"]
    like_a_fork(run, {"old.py": "", "main.py": PROGRAMS / "standard_settings.py"}, expected)


@pytest.mark.parametrize("draws", [0, 1000])
def test_a_state_that_numpy_was_given(run, draws):
    main = (
        f"import numpy as np\nsaved = np.random.RandomState(); np.random.set_state(saved.get_state())\n"
        f"np.random.rand({draws}); saved.rand({draws})\n"
        "in_worker(lambda: print(np.random.rand() == saved.rand()))"
    )
    like_a_fork(run, {"main.py": main}, ["True"])


@needs("torch", "matplotlib")
def test_the_switches_of_torch_and_matplotlib(run):
    expected = ["high True False False tensor([0.33]) True", "['red'] CapStyle.round"]
    like_a_fork(run, {"main.py": PROGRAMS / "switches.py"}, expected)


def test_a_package_with_an_installers_record_is_no_own_code(run):
    for folder in ("libs", "mine"):
        run.write(f"{folder}/{folder}_package/__init__.py", "_seen = []")
        run.write(f"{folder}/some-1.0.dist-info/RECORD", "libs_package/__init__.py,,\n")
    source = (
        "sys.path += ['libs', 'mine']\nimport libs_package as a, mine_package as b\n"
        "from winsafe_mp._base.own_code import is_own_module\n"
        "print(is_own_module(a.__name__), is_own_module(b.__name__))"
    )
    assert succeeded(run.protected(run.write("main.py", START + source), "spawn")) == "False True\n"


def test_a_notebooks_worker_that_is_sent_none_of_its_code_imports_nothing_for_it(run):
    run.write("site-packages/device.py", "import os\nCHOSEN = os.environ.get('DEVICE')")
    run.write(
        "tasks.py",
        "import os\ndef work():\n    os.environ['DEVICE'] = '1'\n    import device\n    return device.CHOSEN",
    )
    cell = (
        f"{INSTALLED}; import winsafe_mp; winsafe_mp.install()\nimport device, tasks, multiprocessing as mp\n"
        "with mp.get_context('spawn').Pool(1) as pool: print(pool.apply(tasks.work))"
    )
    assert succeeded(run("-c", cell)) == "1\n"


@needs("gin")
def test_gin_is_locked_only_after_the_imports_that_add_to_it(run):
    run.write("site-packages/agents.py", "import gin\n@gin.configurable\ndef size(units=1): return units")
    run.write("tools.py", "def size():\n    import agents\n    return agents.size()")
    source = "import gin, tools\ntools.size(); gin.parse_config('size.units = 3'); gin.finalize()\n"
    script = run.write("main.py", f"{INSTALLED}{START}{source}in_worker(lambda: print(tools.size()))")
    assert succeeded(run.protected(script, "spawn")) == "3\n"


@needs("gymnasium")
@pytest.mark.parametrize("home", ["site-packages", "."])
def test_a_notebooks_workers_know_the_envs_that_its_imports_registered(run, home):
    entry = "gymnasium.envs.classic_control:PendulumEnv"
    run.write(
        f"{home}/flight.py", f"import gymnasium\ngymnasium.register('Heading-v0', entry_point={entry!r})"
    )
    run.write("site-packages/plugin.py", "import json\njson.plugged = 'Heading-v0'")
    cell = (
        f"{INSTALLED}; import winsafe_mp; winsafe_mp.install()\nimport flight, plugin, gymnasium, json\n"
        "envs = gymnasium.vector.AsyncVectorEnv([lambda: gymnasium.make(json.plugged)], context='spawn')\n"
        "print(envs.reset()[0].shape); envs.close()"
    )
    assert succeeded(run("-c", cell)) == "(1, 3)\n"


def test_packages_in_two_target_folders_may_read_files_as_they_are_imported(run):
    for name, source in {"outer": "import inner", "inner": "open(__file__).close()"}.items():
        run.write(f"for_{name}/{name}.py", source)
        run.write(f"for_{name}/{name}-1.dist-info/RECORD", f"{name}.py,,\n")
    source = """
        import multiprocessing, os, sys
        sys.path += map(os.path.abspath, ["for_outer", "for_inner"])
        import outer
        if __name__ == "__main__":
            multiprocessing.get_context("spawn").Process(target=lambda: print(outer.inner.__name__)).start()
    """
    assert succeeded(run.protected(run.write("main.py", source))) == "inner\n"
