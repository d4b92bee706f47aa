"""Generated scripts with no guard print the same under a real fork and under ours."""

import random

import pytest

from ..support import METHODS, succeeded

START = """
import collections, dataclasses, enum, functools, multiprocessing as mp, sys
import numpy as np
mp.set_start_method(sys.argv[1])
print("top level")
"""

# Each makes a global {n}, perhaps from an earlier one {o}. Then: how to read and to change its number.
KINDS = [
    ("{n} = {k}", "{n}", "global {n}; {n} += by"),
    ("{n} = [{k}]; {n}_alias = {{'same': [{n}]}}", "{n}[0]", "{n}_alias['same'][0][0] += by"),
    ("{n} = collections.defaultdict(lambda: {k} + {o}_get())", "{n}['x']", "{n}['x'] += by"),
    ("{n} = np.full((2, 2), {k}); {n}_row = {n}[1]", "int({n}.sum())", "{n}_row[0] += by"),
    ("{n} = mp.Value('q', {k})", "{n}.value", "{n}.value += by"),
    ("{n} = np.frombuffer(mp.RawArray('q', 3), np.int64)[1:]", "int({n}[1])", "{n}[1] += by"),
    ("class {n}:\n    seen = [{k}]\nclass {n}_sub({n}): pass", "sum({n}_sub.seen)", "{n}.seen.append(by)"),
    ("class {n}:\n    count = {k}\n{n}_one = {n}()", "{n}_one.count", "{n}.count += by"),
    (
        "@dataclasses.dataclass(slots=True)\nclass {n}_kind:\n    size: int\n"
        "    def total(self): return self.size + {o}_get()\n{n} = {n}_kind({k})",
        "{n}.total()",
        "{n}.size += by * isinstance({n}, {n}_kind)",
    ),
    (
        "{n}_kind = enum.Enum('{n}_kind', 'A B'); {n} = {{{n}_kind.A: {k}}}",
        "{n}[{n}_kind['A']]",
        "{n}[{n}_kind(1)] += by",
    ),
    (
        "def {n}_make(total):\n    def add(by):\n        nonlocal total; total += by\n"
        "    return add, lambda: total\n{n}, {n}_read = {n}_make({k})",
        "{n}_read()",
        "{n}(by)",
    ),
    ("def {n}(seen=[{k}]): return seen", "sum({n}())", "{n}().append(by)"),
    ("{n} = functools.partial({o}_add)", "{o}_get()", "{n}(by)"),
]
STARTS = [
    "with mp.Pool(1, {o}_add, [{k}]) as pool: print(pool.apply({n}), pool.apply({n}))",
    "near, far = mp.Pipe(); worker = mp.Process(target=lambda: far.send({n}()))\n"
    "worker.start(); print(near.recv()); worker.join()",
    "class {n}_worker(mp.Process):\n    def run(self): self.results.put({n}())\n"
    "worker = {n}_worker(); worker.results = mp.Queue()\n"
    "worker.start(); print(worker.results.get()); worker.join()",
]


def generate(seed):
    choose, names = random.Random(seed), ["zero"]
    lines = [START, "def zero_get(): return 0", "def zero_add(by): pass"]

    def fill(text, name):
        return text.format(n=name, o=choose.choice(names), k=choose.randrange(1, 9))

    def changes():
        return [fill("{o}_add({k})", "") for _ in range(4)]

    for start in choose.sample(STARTS, len(STARTS)):
        for made, get, add in choose.choices(KINDS, k=8):
            name = f"g{len(names)}"
            lines.append(fill(f"{made}\ndef {{n}}_get(): return {get}\ndef {{n}}_add(by): {add}", name))
            names.append(name)
        reads, task = ", ".join(f"{each}_get()" for each in names), f"task{len(names)}"
        lines += [*changes(), f"def {task}(): {'; '.join(changes())}; return {reads}"]
        lines += [fill(start, task), f"print({reads})"]
    return "\n".join(lines)


@pytest.mark.skipif("fork" not in METHODS, reason="a real fork is the oracle")
@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(n, marks=pytest.mark.slow) for n in range(4, 60))]
)
def test_a_generated_script_prints_what_it_prints_under_a_real_fork(run, seed):
    script = run.write("script.py", generate(seed))
    assert succeeded(run.protected(script, "spawn")) == succeeded(run(script, "fork"))
