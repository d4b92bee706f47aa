"""Write a whole program at random: modules and packages that import each other, and a script that uses them.

    python -m tests.start.generate FIRST_SEED COUNT

runs that many programs under a real fork and under ours, and prints those that differ.
"""

import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HEAD = "import collections, csv, dataclasses, enum, functools, json, logging, os, sys, types"
HEAD += "\nimport io, signal, socket, subprocess, typing, multiprocessing as mp, madeup"

# An installed library: settings of several shapes, and state that is only a cache.
LIBRARY = """
import time
_began, _bound, _squares, _table = time.time(), {}, {}, None
class _Options:
    def __init__(self): self.rate = 0
options = _Options()
def bind(name, value): _bound[name] = value
def bound(name): return _bound.get(name, 0)
def set_rate(rate): options.rate = rate
def rate(): return options.rate
def square(number):
    if number not in _squares: _squares[number] = number * number
    return _squares[number]
def _load():
    global _table
    _table = list(range(20))
def look_up(index):
    if _table is None: _load()
    return _table[index] * (_began > 0)
"""

# Each makes a thing {n}, perhaps from the earlier thing {o}. Then: how to read and to change its number.
KINDS = [
    ("{n} = {k}", "{n}", "global {n}; {n} += by"),
    ("{n} = None", "{n} or 0", "globals()['{n}'] = by"),
    ("{n} = [{k}]; {n}_alias = {{'same': [{n}]}}", "{n}[0]", "{n}_alias['same'][0][0] += by"),
    ("{n} = types.SimpleNamespace(lr={k})", "{n}.lr", "setattr({n}, 'lr', {n}.lr + by)"),
    ("{n} = collections.defaultdict(lambda: {k} + {o}_get())", "{n}['x']", "{n}['x'] += by"),
    (
        "import numpy as np; {n} = np.full((2, 2), {k}); {n}_row = {n}[1]",
        "int({n}.sum())",
        "{n}_row[0] += by",
    ),
    ("{n} = mp.Value('q', {k})", "{n}.value", "{n}.value += by"),
    ("class {n}:\n    seen = [{k}]\nclass {n}_sub({n}): pass", "sum({n}_sub.seen)", "{n}.seen.append(by)"),
    ("class {n}:\n    count = {k}\n{n}_one = {n}()", "{n}_one.count", "{n}.count += by"),
    (
        "{n}_data = {{'lr': {k}}}\nclass {n}:\n    data = {n}_data\n"
        "def {n}_read(data={n}_data): return data['lr']",
        "{n}_read() + {n}.data['lr']",
        "{n}_data['lr'] += by",
    ),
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
    ("def {n}(size={k}): return size", "{n}()", "{n}.__defaults__ = ({n}() + by,)"),
    ("{n} = functools.partial({o}_add)", "{o}_get()", "{n}(by)"),
    (
        "{n} = {{}}\ndef {n}_register(function): {n}[len({n})] = function; return function\n"
        "@{n}_register\ndef {n}_first(): return {k}",
        "sum(each() for each in {n}.values()) * ({n}[0] is {n}_first)",
        "{n}_register(lambda: by)",
    ),
    (
        "class {n}:\n    known = []\n    def __init_subclass__(cls): {n}.known.append(cls)\n"
        "class {n}_first({n}): size = {k}",
        "sum(each.size for each in {n}.known if issubclass(each, {n}))",
        "type('Later', ({n},), {{'size': by}})",
    ),
    (
        "class {n}:\n    def step(self): return {k}\n"
        "class {n}_sub({n}):\n    def step(self): return super().step()",
        "{n}_sub().step()",
        "{n}.step = functools.wraps(old := {n}.step)(lambda self: old(self) + by)",
    ),
    ("@functools.lru_cache({k})\ndef {n}(key): return [key]", "sum({n}({k}))", "{n}({k}).append(by)"),
    (
        "class {n}_kind:\n    def __getstate__(self): return {{}}\n{n} = {n}_kind(); {n}.size = {k}",
        "{n}.size",
        "{n}.size += by",
    ),
    (
        "class {n}_kind(dict):\n    __getattr__ = dict.__getitem__\n{n} = {n}_kind(lr={k})",
        "{n}.lr",
        "{n}['lr'] += by",
    ),
    (
        "{n} = object(); {n}_sizes = {{{n}: {k}}}\ndef {n}_read(key={n}): return {n}_sizes[key]",
        "{n}_read()",
        "{n}_sizes[{n}] += by",
    ),
    ("{n} = {k}", "globals().get('{n}', -1)", "globals().pop('{n}', None)"),
    ("json.{n} = lambda: {k}", "json.{n}()", "json.{n} = lambda old=json.{n}: old() + by"),
    ("os.environ['{n}'] = '{k}'", "int(os.environ['{n}'])", "os.environ['{n}'] = str(by)"),
    # Top-level writes to files.
    ("{n} = open('{n}.txt', 'w')", "os.path.getsize('{n}.txt')", "print(by, file={n}, flush=True)"),
    (
        "{n}_file = open('{n}.csv', 'w', newline=''); {n} = csv.writer({n}_file)",
        "os.path.getsize('{n}.csv')",
        "{n}.writerow([by, by]); {n}_file.flush()",
    ),
    (
        "os.mkdir('{n}')\nwith open('{n}/a', 'x') as {n}: {n}.write('{k}')\nos.rename('{n}/a', '{n}/b')",
        "int(open('{n}/b').read())",
        "open('{n}/b', 'w').write(str(by))",
    ),
    (
        "{n} = logging.getLogger('{n}'); {n}.addHandler(logging.FileHandler('{n}.log', 'w'))",
        "os.path.getsize('{n}.log')",
        "{n}.error(by)",
    ),
    (
        "import numpy as np; {n} = np.memmap('{n}.bin', np.int64, 'w+', shape=2)",
        "int({n}[1])",
        "{n}[1] += by",
    ),
    # Other effects of an import.
    ("os.system('echo {k} >> {n}.txt')", "os.path.getsize('{n}.txt')", "pass"),
    ("{n} = [int(subprocess.check_output(['echo', '{k}']))]", "{n}[0]", "{n}[0] += by"),
    ("{n} = subprocess.getoutput('echo {k}')", "int({n})", "global {n}; {n} += str(by)[:1] * (len({n}) < 5)"),
    ("subprocess.Popen('echo {k} >> {n}.txt', shell=True).wait()", "os.path.getsize('{n}.txt')", "pass"),
    (
        "{n} = io.FileIO('{n}.raw', 'w'); {n}.write(b'{k}')",
        "os.path.getsize('{n}.raw')",
        "{n}.write(b'x' * by)",
    ),
    ("{n} = int(input())", "{n}", "global {n}; {n} += by"),
    ("os.nice(1); signal.alarm(0)", "os.nice(0)", "pass"),
    (
        "{n} = []; signal.signal(signal.SIGUSR1, lambda *_: {n}.append({k}))\n"
        "os.kill(int(os.environ.setdefault('FIRST', str(os.getpid()))), signal.SIGUSR1)\n"
        "signal.signal(signal.SIGUSR1, signal.SIG_DFL)",
        "sum({n})",
        "{n}.append(by)",
    ),
    (
        "{n} = socket.socket(socket.AF_UNIX); {n}.bind('{n}.socket'); {n}.listen()\n"
        "{n}_near = socket.socket(socket.AF_UNIX); {n}_near.connect('{n}.socket')\n"
        "{n}_far = {n}.accept()[0]; {n}_near.send(b'x')",
        "len({n}_far.recv(10000, socket.MSG_PEEK))",
        "{n}_near.send(b'x' * by)",
    ),
    (
        "import atexit; from multiprocessing.shared_memory import SharedMemory\n"
        "{n} = SharedMemory('{n}_' + os.environ.setdefault('FIRST', str(os.getpid())), True, 8)\n"
        "atexit.register({n}.unlink); {n}.buf[0] = {k}",
        "{n}.buf[0]",
        "{n}.buf[0] = by",
    ),
    (
        "{n}_T = typing.TypeVar('{n}_T', bound=int)\nclass {n}_kind(typing.Generic[{n}_T]):\n"
        "    size: {n}_T = {k}\n{n} = {n}_kind[int]()",
        "{n}.size",
        "{n}.size += by",
    ),
    # The installed library.
    ("madeup.bind('{n}', {k})", "madeup.bound('{n}')", "pass"),
    ("{n} = madeup.square({k})", "{n} + madeup.square(9)", "madeup.square(by)"),
    ("{n} = {k}", "madeup.look_up({n})", "madeup.look_up(by)"),
]
# Only the parent's last lines call these, so only the state of the library shows them.
SETTINGS = [("madeup.bind('late', {k})", "madeup.bound('late')"), ("madeup.set_rate({k})", "madeup.rate()")]
STARTS = [
    "with mp.Pool(1, {o}_add, [{k}]) as pool: print(pool.apply({n}), pool.apply({n}))",
    "near, far = mp.Pipe(); worker = mp.Process(target=lambda: far.send({n}()))\n"
    "worker.start(); print(near.recv()); worker.join()",
    "class {n}_worker(mp.Process):\n    def run(self): self.results.put({n}())\n"
    "worker = {n}_worker(); worker.results = mp.Queue()\n"
    "worker.start(); print(worker.results.get()); worker.join()",
]
# What a worker says when it has left out an effect. The results must be a fork's all the same.
_TOLD = r"winsafe_mp: warning: a worker('s import of | could not import .*invalid literal for int).*\n"
MODULES = ["alpha", "beta", "pack", "pack.inner", "pack.other", "loose.gamma"]


def generate(seed):
    """Return the text of each file by its path, and whether the script has a guard."""
    choose, things, files = random.Random(seed), [], {}

    def fill(text, name, known):
        return text.format(n=name, o=choose.choice(known), k=choose.randrange(1, 9))

    def define(count, known):
        for made, get, add in choose.choices(KINDS, k=count):
            things.append(name := f"g{len(things)}")
            yield fill(f"{made}\ndef {{n}}_get(): return {get}\ndef {{n}}_add(by): {add}", name, known)
            known.append(name)

    def changes(known, count):
        return [fill("{o}_add({k})", "", known) for _ in range(count)]

    def bring(module, known):
        known += defined[module]
        names = ", ".join(f"{each}_get, {each}_add" for each in defined[module])
        through_the_module = "; ".join(f"{each} = {module}.{each}" for each in names.split(", "))
        return choose.choice([f"from {module} import {names}", f"import {module}; {through_the_module}"])

    zero = "def zero_get(): return 0\ndef zero_add(by): pass"
    modules, defined = choose.sample(MODULES, choose.randrange(1, 5)), {}
    modules.sort(key=lambda each: each != "pack")  # Its modules import it first.
    for module in modules:
        known, lines = ["zero"], [HEAD, zero, f"print('importing {module}')"]
        lines += [bring(each, known) for each in defined if choose.random() < 0.5]
        before = len(known)
        lines += [*define(choose.randrange(1, 5), known), *changes(known, 2)]
        defined[module] = known[before:]
        if module == modules[-1] and len(modules) > 1 and modules[0] != "pack":  # A circle.
            files[f"{modules[0].replace('.', '/')}.py"] += f"\ndef later(): import {module}"
            lines.append(f"import {modules[0]}")
        files["pack/__init__.py" if module == "pack" else f"{module.replace('.', '/')}.py"] = "\n".join(lines)

    known, top = ["zero"], [HEAD, "mp.set_start_method(sys.argv[1], force=True)", zero, "print('top level')"]
    for module in choose.sample(modules, len(modules)):
        top += [bring(module, known), *changes(known, 1)]
    top += define(choose.randrange(4), known)
    rest = []
    for start in choose.sample(STARTS, choose.randrange(1, 3)):
        rest += [*define(choose.randrange(3), known), *changes(known, 6)]
        reads, task = ", ".join(f"{each}_get()" for each in known), f"task{len(rest)}"
        if choose.random() < 0.15:
            change, read = choose.choice(SETTINGS)
            rest, reads = [*rest, fill(change, "", known)], f"{reads}, {read}"
        rest += [f"def {task}(): {'; '.join(changes(known, 4))}; return {reads}", fill(start, task, known)]
        rest.append(f"print({reads})")
    text, guarded = "\n".join(rest), choose.random() < 0.5
    if guarded:
        text = "if __name__ == '__main__':\n    " + text.replace("\n", "\n    ")
    return {**files, "site-packages/madeup.py": LIBRARY, "main.py": "\n".join([*top, text, ""])}, guarded


def outcome(seed, folder, method, *flags):
    """Run the program in `folder`. Return its exit code, its output and the files that it leaves."""
    files, guarded = generate(seed)
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    launcher = [] if method == "fork" else ["-m", "winsafe_mp", "run", *["--like-fork"] * guarded, *flags]
    paths = filter(None, [str(folder / "site-packages"), os.environ.get("PYTHONPATH")])
    result = subprocess.run(
        [sys.executable, "-u", *launcher, "main.py", method],
        cwd=folder,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(paths)},
        input="7\n" * 100,
        capture_output=True,
        text=True,
        timeout=100,
    )
    left = [each for each in folder.rglob("*") if each.suffix != ".py" and "__pycache__" not in each.parts]
    contents = {each.relative_to(folder).as_posix(): each.is_file() and each.read_bytes() for each in left}
    errors = re.sub(_TOLD, "", result.stderr)
    return result.returncode, result.stdout, errors, contents


def compare(seed):
    """Return both outcomes, and whether ours named the library. If so, ours is that of taking the advice."""
    folder = Path(tempfile.mkdtemp())
    try:
        fork, ours = outcome(seed, folder / "fork", "fork"), outcome(seed, folder / "ours", "spawn")
        if is_named := "--own-package madeup" in ours[2]:
            ours = outcome(seed, folder / "advised", "spawn", "--own-package", "madeup")
        return fork, ours, is_named
    finally:
        shutil.rmtree(folder)


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    seeds, differing, named = range(first, first + count), 0, 0
    with ThreadPoolExecutor(2) as threads:
        for seed, (fork, ours, is_named) in zip(seeds, threads.map(compare, seeds), strict=True):
            named += is_named
            if fork != ours or fork[0]:
                differing += 1
                print(
                    f"seed {seed}:",
                    *(f"\n  {a!r}\n  {b!r}" for a, b in zip(fork, ours, strict=True) if a != b),
                )
    print(f"{differing} of {count} programs differ, or fail under a real fork; {named} named the library")
