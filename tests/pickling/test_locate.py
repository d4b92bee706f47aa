import collections
import ctypes
import dataclasses
import functools
import random
import socket
import threading
import weakref
from pathlib import Path

import numpy as np
import pytest

import winsafe_mp
from winsafe_mp import FactoryError, check_factory
from winsafe_mp._pickling.locate import locate

PROGRAMS = Path(__file__).with_name("programs")


class Box:
    def method(self):
        return self


class Slotted:
    __slots__ = ("empty", "inner")


@dataclasses.dataclass
class Config:
    field: object


class Hiding:
    def __init__(self):
        self.lock = threading.Lock()

    def __getstate__(self):
        return {"kept": 1}


class Env:
    def reset(self): ...
    def step(self, action): ...


class PyBoy:
    __module__ = "pyboy.pyboy"

    def __reduce__(self):
        raise TypeError("no default __reduce__ due to non-trivial __cinit__")


Pair = collections.namedtuple("Pair", "left right")


def holding(kind, name, value):
    holder = kind()
    setattr(holder, name, value)
    return holder


def object_array(value):
    array = np.empty((2, 2), object)
    array[1, 0] = value
    return array


def with_global(value):
    return eval("lambda: [lambda: shared]", {"shared": value})


# Each way to hold a value, and the step that it adds to the path.
HOLDERS = [
    (lambda value: [0, value], "[1]"),
    (lambda value: (value,), "[0]"),
    (lambda value: {"key": value}, "['key']"),
    (lambda value: collections.OrderedDict({7: value}), "[7]"),
    (lambda value: collections.defaultdict(list, a=value), "['a']"),
    (lambda value: collections.deque([value]), "[0]"),
    (lambda value: Pair(1, value), ".right"),
    (Config, ".field"),
    (functools.partial(holding, Box, "attribute"), ".attribute"),
    (functools.partial(holding, Slotted, "inner"), ".inner"),
    (lambda value: holding(Box, "a", value).method, ".__self__.a"),
    (lambda value: lambda: value, ".<closure 'value'>"),
    (lambda value: lambda first=1, second=value: 0, ".<default 'second'>"),
    (lambda value: lambda *, only=value: 0, ".<default 'only'>"),
    (with_global, ".<global 'shared'>"),
    (lambda value: functools.partial(print, value), ".args[0]"),
    (lambda value: functools.partial(print, end=value), ".keywords['end']"),
    (lambda value: type("Local", (), {"shared": value})(), ".__class__.shared"),
    (object_array, "[1, 0]"),
]


def faults_of(factory, **options):
    with pytest.raises(FactoryError) as caught:
        check_factory(factory, **options)
    assert (caught.value.stage, caught.value.path) == ("pickle", caught.value.faults[0].path)
    return caught.value.faults


@pytest.mark.parametrize("seed", range(40))
def test_the_path_leads_to_an_object_planted_in_a_random_structure(seed):
    generator = random.Random(seed)

    def decoy(depth):
        leaf = generator.choice([1, "text", np.zeros(3), Hiding(), Box, random.Random, {1, 2}])
        return generator.choice(HOLDERS)[0](decoy(depth - 1)) if depth else leaf

    value, path = generator.choice([threading.Lock(), (each for each in "a"), weakref.ref(Box)]), ""
    for _ in range(generator.randrange(1, 9)):
        hold, step = generator.choice(HOLDERS)
        siblings, place = [decoy(generator.randrange(4)) for _ in range(3)], generator.randrange(3)
        siblings[place] = hold(value)
        siblings.append(siblings)
        value, path = siblings, f"[{place}]{step}{path}"
    (fault,) = faults_of(lambda: value)
    assert fault.path == f"<lambda>.<closure 'value'>{path}"


def test_the_error_gives_the_path_the_line_and_the_fix():
    config = {"logger": holding(Box, "lock", threading.Lock())}

    def make_env():
        return config

    (fault,) = faults_of(make_env)
    assert fault.path == "make_env.<closure 'config'>['logger'].lock"
    assert f'"{__file__}", line {make_env.__code__.co_firstlineno}' in str(fault)


def test_every_fault_is_reported_with_a_fix_for_its_kind(tmp_path):
    with open(tmp_path / "log", "w") as file, socket.socket() as connection:
        captured = {
            "Create the lock": threading.RLock(),
            "Send the path": file,
            "Send the address": connection,
            "Send a list": (each for each in "a"),
            "Load the library": ctypes.pointer(ctypes.c_int()),
            "Start the emulator": PyBoy(),
            "weak reference": weakref.ref(Box),
            "Build the env inside": holding(Env, "stream", (each for each in "a")),
        }
        faults = faults_of(lambda: captured)
    assert len(faults) == len(captured)
    for words, fault in zip(captured, faults, strict=True):
        assert repr(words) in fault.path
        assert words in fault.fix


def test_plain_pickle_refuses_a_lambda_and_says_so():
    (fault,) = faults_of(functools.partial(print, key=lambda: 0), pickler="pickle")
    assert (fault.path, "top level" in fault.fix) == ("partial.keywords['key']", True)


@pytest.mark.parametrize("closed", [False, True])
@pytest.mark.parametrize("mode", ["w", "wb", "w+", "a"])
def test_dill_never_gets_to_truncate_a_file(tmp_path, mode, closed):
    with open(path := tmp_path / "results", mode) as file:
        path.write_text("precious")
        if closed:
            file.close()
        (fault,) = faults_of(lambda: file, pickler="dill")
    assert (fault.path, path.read_text()) == ("<lambda>.<closure 'file'>", "precious")


def test_a_file_that_cloudpickle_would_quietly_copy_is_a_fault(tmp_path):
    with open(tmp_path / "log", "w+") as file:
        assert "writes are lost" in faults_of(lambda: file)[0].problem


def test_deep_nesting_ends_cleanly():
    deep = []
    for _ in range(100_000):
        deep = [deep]
    (fault,) = faults_of(lambda: deep)
    assert "levels deep" in fault.problem
    assert len(fault.path) < 200
    while deep:  # Freeing it in one go would overflow the C stack on some builds.
        deep = deep.pop()


def test_each_object_of_a_large_shared_graph_is_visited_once():
    visits = []

    class Counted:
        def __reduce_ex__(self, protocol):
            visits.append(1)
            return int, ()

    layer = [Counted()]
    for _ in range(60):  # 2**60 routes lead to the bottom.
        layer = [layer, layer]
    faults = locate(
        [("root", [layer, *range(1_000_000), threading.Lock()])], "cloudpickle", at_start=True
    ).faults
    assert ([fault.path for fault in faults], visits) == (["root[1000001]"], [1])


@pytest.mark.parametrize("wrong", [Env(), "CartPole-v1", lambda rank: Env()], ids=["env", "id", "arguments"])
def test_what_is_no_factory_is_refused_with_its_index(wrong):
    (fault,) = faults_of([Env, wrong])
    assert (fault.path, "lambda" in fault.fix) == ("factories[1]", True)


def test_our_classes_add_the_path_and_keep_the_type():
    near, _ = winsafe_mp.Pipe()
    with pytest.raises(TypeError, match=r"<the Config>\.field"):
        near.send([0, Config(threading.Lock())])
    with pytest.raises(RuntimeError, match=r"(?s)<the dict>\['reply_to'\].*when that starts"):
        near.send({"reply_to": winsafe_mp.Queue()})


def test_stock_classes_do_too_under_install_and_no_child_complains(run):
    result = run(PROGRAMS / "unpicklable_in_stock_classes.py")
    assert "global 'steps'" in result.stderr and "is a generator" in result.stderr
    assert "<the dict>['in the feeder']" in result.stderr
    assert result.stderr.count("Traceback") == 2
