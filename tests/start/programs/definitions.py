"""No guard. Every kind of definition must act in a worker as it does after a real fork."""

import abc
import argparse
import collections
import contextlib
import ctypes
import dataclasses
import enum
import functools
import logging
import multiprocessing as mp
import random
import re
import sys
import textwrap
import typing
import xml.dom.minidom
from concurrent.futures import ProcessPoolExecutor
from random import random as draw

from settings import PARAMETERS, read_parameters

if sys.argv[1:]:
    mp.set_start_method(sys.argv.pop())
print("top level")
parser = argparse.ArgumentParser()
parser.add_argument("--gamma", type=float, default=0.5)
args = parser.parse_args()
logging.basicConfig(stream=sys.stdout, level=logging.INFO, format="%(name)s says %(message)s")
log = logging.getLogger(__name__)
textwrap.TextWrapper.sentence_end_re = "changed in another module"

T = typing.TypeVar("T")
Reward = typing.NewType("Reward", float)
Pair = collections.namedtuple("Pair", "left right", defaults=[2])
NOTHING = object()
REGISTRY = {}
WORD = re.compile(r"\w+")
PARAMETERS["rate"] = 5


class Step(typing.NamedTuple):
    reward: Reward
    done: bool = False

    def discounted(self):
        return self.reward * args.gamma


class Options(typing.TypedDict):
    size: int


@typing.runtime_checkable
class Acts(typing.Protocol):
    def act(self): ...


class Planet(enum.Enum):
    EARTH = 6, 2
    HOME = 6, 2  # noqa: PIE796

    def __init__(self, mass, radius):
        self.density = mass / radius


class Button(enum.IntFlag):
    A = 1
    B = 2


class Colour(str, enum.Enum):
    RED = "red"


@dataclasses.dataclass(frozen=True, slots=True, order=True)
class Config:
    size: int = 3
    step: "Step | None" = None
    layers: list = dataclasses.field(default_factory=list)


class Counted(type):
    made = 0

    def __new__(meta, *arguments, **options):
        Counted.made += 1
        return super().__new__(meta, *arguments, **options)


class Task(metaclass=Counted):
    def __init_subclass__(cls, key):
        REGISTRY[key] = cls


class Maze(Task, key="maze"):
    visits = []  # noqa: RUF012


class Agent(abc.ABC, typing.Generic[T]):
    rate = 1

    @abc.abstractmethod
    def act(self): ...

    @classmethod
    def make(cls):
        return cls()


class Greedy(Agent[int]):
    class Memory:
        size = 4

    def __init__(self):
        super().__init__()
        self.__weights = [1]

    def act(self):
        return self.rate, self.__weights, self.Memory.size

    @functools.cached_property
    def name(self):
        return type(self).__qualname__

    @property
    def weights(self):
        return self.__weights

    def __setstate__(self, state):
        assert Pair(1).right == 2
        vars(self).update(state)


class Point(ctypes.Structure):
    _fields_ = [("x", ctypes.c_int), ("y", ctypes.c_double)]


class Single:
    instance = None

    def __new__(cls):
        cls.instance = cls.instance or super().__new__(cls)
        return cls.instance


Single().size = 8


class Stuck(Exception):
    pass


def counted(function):
    @functools.wraps(function)
    def wrapper(*arguments):
        wrapper.calls += 1
        return function(*arguments)

    wrapper.calls = 0
    return wrapper


@counted
def double(value, seen=[]):  # noqa: B006
    seen.append(value)
    return 2 * sum(seen)


@functools.lru_cache(maxsize=9)
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


@functools.singledispatch
def describe(value):
    return "anything"


@describe.register
def _(value: Pair):
    return "a pair"


@contextlib.contextmanager
def scaled():
    yield args.gamma


def only_by_its_name():
    return "found"


agent, best = Greedy.make(), {Planet.EARTH: NOTHING}
optimiser = {"weights": agent.weights}
point, squared = mp.RawValue(Point, 1, 2.5), lambda value: value**2
Agent.rate = 7
Maze.visits.append("parent")
double(1)


def look(_):
    optimiser["weights"].append(2)
    random.seed(1)
    point.x += 1
    log.info("hello")
    with scaled() as scale, contextlib.suppress(TypeError):
        Agent()
        scale = "an abstract class was made"
    return [
        (__name__, scale, Step(Reward(4)).discounted(), Pair(1), Options(size=1), isinstance(agent, Acts)),
        (
            Planet.HOME,
            Planet((6, 2)).density,
            best[Planet.EARTH] is NOTHING,
            int(Button.A | Button.B),
            Colour("red"),
        ),
        (dataclasses.replace(Config(), size=4), hasattr(Config(), "__dict__"), Config(1) < Config(2)),
        (
            typing.get_type_hints(Config)["step"] == Step | None,
            dataclasses.fields(Config)[2].default is dataclasses.MISSING,
        ),
        (Counted.made, REGISTRY, REGISTRY["maze"] is Maze, Maze.visits, agent.act(), agent.name),
        (double(2), double.calls, fibonacci(20), describe(Pair(1)), describe(1), squared(3), draw()),
        (xml.dom.minidom.__name__, textwrap.TextWrapper.sentence_end_re),
        (read_parameters() is PARAMETERS, read_parameters(), Single().size, WORD.findall("a b")),
    ]


def by_name(name):
    return globals()[name]()


def fail():
    raise Stuck(Planet.EARTH)


def nested(results):
    global agent
    agent = "changed by a worker"
    with mp.Pool(1) as pool:
        results.put(pool.apply(name_agent))


def name_agent():
    return agent, Config(5)


with mp.Pool(1) as pool:
    print(*pool.map(look, [0])[0], point.x, sep="\n")
    print(pool.apply(by_name, ["only_by_its_name"]))
with ProcessPoolExecutor(1) as executor:
    error = executor.submit(fail).exception()
    print(type(error) is Stuck, error.args[0] is Planet.EARTH)
results = mp.Queue()
worker = mp.Process(target=nested, args=(results,))
worker.start()
print(results.get() == ("changed by a worker", Config(5)))
worker.join()
