"""Which starts count as guarded, and which top-level lines a worker would miss."""

import sys
import types
from pathlib import Path

import pytest

from winsafe_mp._state import allow_list, guard

MAIN = "if __name__ == '__main__':\n"
GUARDED = [
    f"{MAIN}    text = '''\nnot indented'''\n    start()",
    "if '__main__' == __name__: start()",
    "if __name__ in ('__main__', 'train') and True:\n    with open(__file__):\n        start()",
    "if __name__ != '__mp_main__': start()",
    "if __name__ != '__main__': pass\nelse: start()",
    "IS_MAIN = __name__ == '__main__'\nif IS_MAIN: start()",
    "def is_main(): return __name__ == '__main__'\nif is_main(): start()",
    "__name__ == '__main__' and start()",
    "match __name__:\n    case '__main__': start()",
    "import multiprocessing as mp\nif mp.current_process().name == 'MainProcess': start()",
    "import multiprocessing as mp\nif mp.parent_process() is None: start()",
    f"def main():\n    {MAIN}        start()\nmain()",
    "def main():\n    if __name__ != '__main__':\n        return\n    start()\nmain()",
    "@automain\ndef main(): start()",
]
# A worker may get to these starts, but that is not certain.
IN_DOUBT = [
    "import os\nif 'CHILD' not in os.environ:\n    os.environ.update(CHILD='1')\n    start()",
    "import os\nchild = os.getenv('CHILD')\nos.environ['CHILD'] = '1'\nif not child: start()",
    "import sys\nif sys.stdin is not None: start()",
    "import inspect\ndepth = len(inspect.stack())\nif depth: start()",
    "import inspect\nif len(inspect.stack()) > 1: start()",
    "from inspect import stack\ndepth = len(stack())\nif depth > 1: start()",
    "import os\ndef depth(): return int(os.getenv('DEPTH', 0))\nif depth() < 1: start()",
    "from pathlib import Path\nif len(list(Path().glob('*.lock'))) < 1: start()",
    "from settings import role\nis_first, number = role()\nif is_first: start()",
    "from settings import IS_FIRST\nif IS_FIRST: start()",
    "import settings\nsettings.DONE = True\nif settings.DONE: start()",
    "from os import sep as is_first\nif is_first: start()",
    "try: first = not open(__file__ + '~', 'x').close()\nexcept OSError: first = False\nif first: start()",
    "try: start()\nexcept RuntimeError: pass",
    "import contextlib\nwith contextlib.suppress(Exception): start()",
    "{'__main__': start}.get(__name__, int)()",
    "count = int(__name__ == '__main__')\nfor _ in range(count): start()",
    "import os\ndef main():\n    if os.path.exists('lock'):\n        return\n    start()\nmain()",
    "open(__file__, 'w').write('# A comment is added.\\n\\nstart()')\nstart()",
]
UNGUARDED = [
    "start()",
    "def main(): start()\nmain()",
    f"{MAIN}    pass\nstart()",
    f"start()\n{MAIN}    pass",
    f"# {MAIN}if True:\n    start()",
    "import logging\nlog = logging.getLogger(__name__)\nif log.name: start()",
    "import multiprocessing as mp\ndef work(): print(mp.current_process().name)\nif int.__name__: start()",
    "import os\nif not os.environ.get('SERIAL'): start()",
    "import argparse, os\nargs = argparse.Namespace(count=2)\nif args.count > 1 and os.cpu_count(): start()",
    "import os\nCORES = os.cpu_count()\nPARALLEL = CORES > 0\nwhile PARALLEL:\n    PARALLEL = start()",
    "import os\ndef main(count):\n    print(os.getpid())\n    if not count: return\n    start()\nmain(1)",
    "import random\nfor step in range(2):\n    if random.random(): break\nif step == 0: start()",
    "def step(): return 0, True\nobs, done = step()\nif done: start()",
    "import settings\nif settings.PARALLEL: start()",
    "from settings import PARALLEL\nif PARALLEL: start()",
    "import time\nend = time.time() + 99\nif time.time() < end: start()",
    "def score(): return 0\nfor _ in range(1):\n    best = score()\n    if best > 200: break\n    start()",
    "try: start()\nexcept KeyboardInterrupt: pass\nexcept Exception: raise\nfinally: pass",
]


def automain(function):
    if function.__module__ == "__main__":
        function()


@pytest.fixture
def as_main(tmp_path, monkeypatch):
    def run(text, **given):
        path, main = tmp_path / "script.py", types.ModuleType("__main__")
        path.write_text(text)
        vars(main).update(given, __file__=str(path))
        with monkeypatch.context() as patch:
            patch.setitem(sys.modules, "__main__", main)
            exec(compile(text, str(path), "exec"), vars(main))

    return run


@pytest.mark.parametrize("text", GUARDED + IN_DOUBT + UNGUARDED)
def test_only_a_start_that_a_worker_is_sure_to_reach_is_unguarded(as_main, monkeypatch, tmp_path, text):
    verdicts, settings = [], types.ModuleType("settings")
    source = "PARALLEL = True\nDONE = False\nIS_FIRST = id(0)\nimport os\ndef role(): return os.sep, 1"
    settings.__file__ = str(tmp_path / "settings.py")
    Path(settings.__file__).write_text(source)
    exec(source, vars(settings))
    monkeypatch.setitem(sys.modules, "settings", settings)
    monkeypatch.setattr("os.environ", {})

    def start():
        verdicts.append((guard.why_not_importable() is not None, guard.has_known_guard()))

    as_main(text, start=start, automain=automain)
    assert [is_unguarded for is_unguarded, _ in verdicts] == [text in UNGUARDED]
    assert verdicts[0][1] == (text in GUARDED)


@pytest.mark.parametrize(
    ("text", "lacks"),
    [
        (f"{MAIN}    def work(): pass\n    look(work)", True),
        (f"def work(): pass\n{MAIN}    def work(): pass\n    look(work)", False),
        (f"{MAIN}    def work(): pass\n    look(work)\nelse:\n    def work(): pass", False),
        (f"if __name__ in ('__main__', '__mp_main__'):\n    def work(): pass\n{MAIN}    look(work)", False),
        (f"from os.path import *\n{MAIN}    def join(): pass\n    look(join)", False),
    ],
)
def test_a_worker_lacks_only_what_no_line_of_its_import_can_make(as_main, text, lacks):
    verdicts = []
    as_main(text, look=lambda each: verdicts.append(guard.worker_lacks(each, even_if_defined_twice=False)))
    assert verdicts == [lacks]


IMPORTS = "import argparse, dataclasses, os, random, sys, textwrap, numpy as np; from pathlib import Path\n"


ALLOWED = [
    "SIZE = np.arange(3); ROOT = Path(__file__).parent; TABLE = {'a': [each for each in range(2)]}",
    "parser = argparse.ArgumentParser(); parser.add_argument('--x'); args = parser.parse_args([])",
    "@dataclasses.dataclass\nclass A:\n    size: int = 1\n    def f(self): random.seed(0)",
    "try:\n    import wave\nexcept ImportError:\n    wave = None",
    "if False: sys.path.insert(0, os.path.dirname(__file__))",
    "make = lambda: random.seed(0)",
    f"{MAIN}    textwrap.dedent('')",
]
WITH_EFFECTS = [
    "if False: np.random.seed(0)",
    "old = np.seterr()",
    "options = textwrap.__dict__; options['__doc__'] = textwrap.__doc__",
    "if False: textwrap.TextWrapper.width = 3",
    "from os import supports_fd\nif False: supports_fd |= {1}",
    "def prepare(): pass\nREADY = prepare()",
    "def register(each): return each\n@register\ndef make(): pass",
    "def make(size=random.random()): pass",
    "class Registers(type): pass\nclass Env(metaclass=Registers): pass",
    "class Env:\n    size = random.random()",
    "len = random.seed\nif False: len(1)",
    f"{MAIN}    pass\nelse:\n    random.seed(0)",
    "if __name__ != '__main__': import wave",
    "print(end='')",
    "with open(os.devnull): pass",
]


@pytest.mark.parametrize("text", ALLOWED + WITH_EFFECTS)
def test_a_script_is_left_out_only_if_each_statement_is_known_to_be_safe(as_main, text):
    lines = []
    as_main(
        f"{IMPORTS}{text}\n{MAIN}    look()",
        look=lambda: lines.append(allow_list.first_line_with_effects(guard.running_script())),
    )
    assert [each is None for each in lines] == [text in ALLOWED]
