"""Which starts count as guarded, and which top-level lines a worker would miss."""

import sys
import types

import pytest

from winsafe_mp._processes.script import effects, guard, source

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
    "class os: environ = {}\nif 'CHILD' not in os.environ:\n    os.environ['CHILD'] = '1'\n    start()",
    "@automain\ndef main(): start()",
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


@pytest.mark.parametrize("text", GUARDED + UNGUARDED)
def test_a_guard_in_any_spelling_is_a_guard(as_main, text):
    verdicts = []
    as_main(text, start=lambda: verdicts.append(guard.why_not_importable()), automain=automain)
    assert [each is None for each in verdicts] == [text in GUARDED], verdicts


IMPORTS = "import argparse, dataclasses, os, random, sys, textwrap, numpy as np; from pathlib import Path\n"


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        (None, "SIZE = np.arange(3).sum(); ROOT = Path(__file__).parent; TABLE = {}; TABLE['a'] = []"),
        (
            None,
            "parser = argparse.ArgumentParser(); parser.add_argument('--x'); args = parser.parse_args([])",
        ),
        (None, "@dataclasses.dataclass\nclass A:\n    def f(self): random.seed(0)\nA.x = A()"),
        (None, "if False: sys.path.insert(0, '.'); os.environ['A'] = '1'"),
        (None, f"{MAIN}    textwrap.dedent('')"),
        (effects.SET_UP, "if False: np.random.seed(0)"),
        (effects.SET_UP, "if False: _ = random.seed(0)"),
        (effects.SET_UP, "if False: textwrap.TextWrapper.width = 3"),
        (effects.SET_UP, "from textwrap import TextWrapper\nif False: TextWrapper.width = 3"),
        (effects.SET_UP, "from os import supports_fd\nif False: supports_fd.add(1)"),
        (effects.SET_UP, "def prepare():\n    if False: random.seed(0)\nREADY = prepare()"),
        (effects.SET_UP, f"{MAIN}    pass\nelse:\n    random.seed(0)"),
        (effects.OUTPUT, "print(end='')"),
        (effects.OVERWRITES, "with open(os.devnull, mode='w'): pass"),
    ],
)
def test_what_importing_the_script_would_do(as_main, kind, text):
    found = []
    as_main(
        f"{IMPORTS}{text}\n{MAIN}    look()",
        look=lambda: found.extend(effects.first_lines(source.parse(guard.script_text()))),
    )
    assert found == ([kind] if kind else [])
