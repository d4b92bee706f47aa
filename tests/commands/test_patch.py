from pathlib import Path

import pytest

from winsafe_mp.__main__ import main
from winsafe_mp.testing import held

from ..support import needs, windows_only

PROGRAMS = Path(__file__).with_name("programs")

PLT = "import matplotlib.pyplot as plt\n"
VEC = "from stable_baselines3.common.vec_env import"
HEADER = "import winsafe_mp\n"
GUARD = "if __name__ == '__main__':\n    pass\n"

EDITS = {
    "entry script": (
        f'#!/usr/bin/env python\n"""Doc."""\nfrom __future__ import annotations\n# why\nimport os\n{GUARD}',
        f'#!/usr/bin/env python\n"""Doc."""\nfrom __future__ import annotations\n# why\n'
        f"{HEADER}winsafe_mp.install()\nimport os\n{GUARD}",
    ),
    "decorator first": (
        f"@a\ndef f(): pass\n{GUARD}",
        f"{HEADER}winsafe_mp.install()\n@a\ndef f(): pass\n{GUARD}",
    ),
    "after a semicolon": (
        '"Doc"; model.learn(1)',
        '"Doc"; import winsafe_mp; winsafe_mp.install(); model.learn(1)',
    ),
    "imported already": (f"{HEADER}{GUARD}", f"{HEADER}winsafe_mp.install()\n{GUARD}"),
    "the stock classes stay": (
        f"{VEC} SubprocVecEnv\nSubprocVecEnv([])\n",
        f"{HEADER}winsafe_mp.install()\n{VEC} SubprocVecEnv\nSubprocVecEnv([])\n",
    ),
    "droppable and kept": (
        f"{PLT}é = 'ü'; plt.imsave(\n  d / str(f'curframe_{{i}}.jpeg'),  # c\n  x)\n"
        "plt.imsave(curframes / 'end.png', x)\n",
        f"{HEADER}{PLT}é = 'ü'; winsafe_mp.atomic(plt.imsave, best_effort=True)(\n"
        "  d / str(f'curframe_{i}.jpeg'),  # c\n  x)\n"
        "plt.imsave(curframes / 'end.png', x)\n",
    ),
    "through a variable and an alias": (
        "from matplotlib.image import imsave as put\np = d / 'curframe.jpg'\nput(arr=x, fname=p)\n",
        f"{HEADER}from matplotlib.image import imsave as put\np = d / 'curframe.jpg'\n"
        "winsafe_mp.atomic(put, best_effort=True)(arr=x, fname=p)\n",
    ),
    "a name that is put together": (
        "import cv2, os\ncv2.imwrite(os.path.join(d, 'curframe_' + n + '.png'), x)\n",
        f"{HEADER}import cv2, os\n"
        "winsafe_mp.atomic(cv2.imwrite, best_effort=True)(os.path.join(d, 'curframe_' + n + '.png'), x)\n",
    ),
}
NEEDLESS = "plt.imsave() needs no edit"
UNTOUCHED = {
    "text and comments": (f"{PLT}# plt.imsave('curframe.png', x)\ns = 'plt.imsave(1)'\n", None),
    "an open file": (f"{PLT}b = open('curframe.png', 'wb')\nplt.imsave(b, x)\n", f"a.py:3: {NEEDLESS}"),
    "not always a preview": (f"{PLT}p = 'curframe.jpg'\np = 'best.jpg'\nplt.imsave(p, x)\n", NEEDLESS),
    "also a parameter": (f"{PLT}p = 'curframe.jpg'\ndef f(p): plt.imsave(p, x)\n", NEEDLESS),
    "a folder of previews": (f"{PLT}plt.imsave(f'curframes/{{n}}.png', x)\n", NEEDLESS),
    "torch": ("import torch\ntorch.save(s, 'a.pt')\n", "a.py:2: torch.save() needs no edit"),
    "a stranger's save": (
        "agent.save('curframe.png')\n",
        "a.py:1: agent.save() is not a call that patch knows",
    ),
    "a long sum": ("x = " + "1+" * 200_000 + "1", "a.py: it is nested too deeply"),
    "many signs": ("x = " + "-" * 100_000 + "1", "a.py: it is nested too deeply"),
    "empty": ("", None),
    "starred": (f"{PLT}plt.imsave(*both)\n", NEEDLESS),
    "rebound": (f"{PLT}def f(plt):\n    plt.imsave('curframe.png', x)\n", "a.py:3: plt.imsave() may mean"),
    "syntax error": (f"{PLT}print 'old'\n", "a.py:2: the file does not parse"),
    "nul": ("\0", "a.py"),
}


def patch(folder, capsys, *flags):
    assert main(["patch", str(folder), *flags]) == 0
    return capsys.readouterr().out


@pytest.mark.parametrize(("before", "after"), EDITS.values(), ids=EDITS)
@pytest.mark.parametrize(
    ("first_line", "encoding", "newline"),
    [("", "utf-8", "\n"), ("", "utf-8-sig", "\r\n"), ("# coding: latin-1\n# \xe9\f\n", "latin-1", "\r")],
    ids=["plain", "bom and crlf", "latin-1 and cr"],
)
def test_only_the_needed_characters_change(tmp_path, capsys, before, after, first_line, encoding, newline):
    if "\n" not in before and not first_line:
        newline = "\n"  # A file of one line shows no style to follow.
    before, after = ((first_line + each).replace("\n", newline).encode(encoding) for each in (before, after))
    (path := tmp_path / "a.py").write_bytes(before)
    assert "+++ b/a.py" in patch(tmp_path, capsys)
    assert path.read_bytes() == before
    patch(tmp_path, capsys, "--write")
    assert path.read_bytes() == after
    assert patch(tmp_path, capsys, "--write").endswith("\nNothing to change.\n")


@pytest.mark.parametrize(("source", "note"), UNTOUCHED.values(), ids=UNTOUCHED)
def test_what_is_not_certain_is_named_and_left_alone(tmp_path, capsys, source, note):
    (path := tmp_path / "a.py").write_bytes(source.encode())
    output = patch(tmp_path, capsys, "--write")
    assert path.read_bytes() == source.encode()
    assert note in output if note else "Left alone" not in output


def test_it_says_when_no_file_would_call_install(tmp_path, capsys):
    (tmp_path / "agent.py").write_text("import torch\ndef save(net): torch.save(net, 'a.pt')\n")
    assert "nothing here calls install()" in patch(tmp_path, capsys)
    (tmp_path / "train.py").write_text("if __name__ == '__main__': pass\n")
    for _ in range(2):
        assert "nothing here calls install()" not in patch(tmp_path, capsys, "--write")


def test_a_single_file_is_patched_alone(tmp_path, capsys):
    for name in ("a.py", "b.py", "c.ipynb"):
        (tmp_path / name).write_text(GUARD)
    assert "+++ b/a.py" in patch(tmp_path / "a.py", capsys, "--write")
    assert "c.ipynb: it is not a Python file" in patch(tmp_path / "c.ipynb", capsys, "--write")
    assert [path.name for path in tmp_path.iterdir() if "install()" in path.read_text()] == ["a.py"]


def test_an_unreadable_file_is_listed_and_the_rest_is_patched(tmp_path, capsys):
    for name in ("a.py", "b.py"):
        (tmp_path / name).write_text(GUARD)
    with held(tmp_path / "a.py", share="none"):
        output = patch(tmp_path, capsys)
    assert "a.py: it cannot be read" in output
    assert "+++ b/b.py" in output


def test_environments_and_hidden_folders_are_skipped(tmp_path, capsys):
    for folder in ("env", ".git", "src"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "a.py").write_text(GUARD)
    (tmp_path / "env" / "pyvenv.cfg").touch()
    assert [line for line in patch(tmp_path, capsys).splitlines() if line.startswith("+++")] == [
        "+++ b/src/a.py"
    ]


@windows_only
@needs("matplotlib")
def test_a_patched_program_survives_what_kills_the_original(run, capsys):
    run.copy(PROGRAMS / "saves_previews.py", "train.py")
    (frame := run.folder / "curframe_0.jpeg").touch()
    with held(frame):
        assert "PermissionError" in run("train.py").stderr
        patch(run.folder, capsys, "--write")
        result = run("train.py")
    assert (result.returncode, result.stderr.count("FileBusyWarning")) == (0, 1)
