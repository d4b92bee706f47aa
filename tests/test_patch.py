import pytest

from winsafe_mp.__main__ import main

from .support import holding, needs, windows_only

PLT = "import matplotlib.pyplot as plt\n"
VEC = "from stable_baselines3.common.vec_env import"
OURS = "from winsafe_mp.sb3 import"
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
    "sole import": (f"{VEC} SubprocVecEnv as V  # note\n", f"{OURS} SubprocVecEnv as V  # note\n"),
    "first of two": (f"{VEC} SubprocVecEnv, A", f"{VEC} A\n{OURS} SubprocVecEnv"),
    "last of two": (
        f"if a:\n\t{VEC} A, SubprocVecEnv # c\n",
        f"if a:\n\t{VEC} A # c\n\t{OURS} SubprocVecEnv\n",
    ),
    "own line": (
        f"{VEC} (\n  A,\n  SubprocVecEnv,\n  B,\n)\n",
        f"{VEC} (\n  A,\n  B,\n)\n{OURS} SubprocVecEnv\n",
    ),
    "comments in the list": (
        f"{VEC} (A,  # a\n  SubprocVecEnv  # s\n)\n",
        f"{VEC} (A  # a\n    # s\n)\n{OURS} SubprocVecEnv\n",
    ),
    "shared line": (f"if a: {VEC} A, SubprocVecEnv\n", f"if a: {VEC} A; {OURS} SubprocVecEnv\n"),
    "through its module": (
        "from stable_baselines3.common import callbacks\nc = callbacks.CheckpointCallback(1)\n",
        f"{HEADER}from stable_baselines3.common import callbacks\nc = winsafe_mp.sb3.CheckpointCallback(1)\n",
    ),
    "droppable and kept": (
        f"{PLT}é = 'ü'; plt.imsave(\n  d / P(f'curframe_{{i}}.jpeg'),  # c\n  x)\n"
        "plt.imsave(curframes / 'end.png', x)\n",
        f"{HEADER}{PLT}é = 'ü'; winsafe_mp.atomic(plt.imsave, best_effort=True)(\n"
        "  d / P(f'curframe_{i}.jpeg'),  # c\n  x)\n"
        "winsafe_mp.atomic(plt.imsave)(curframes / 'end.png', x)\n",
    ),
    "through a variable and an alias": (
        "from matplotlib.image import imsave as put\np = d / 'curframe.jpg'\nput(arr=x, fname=p)\n",
        f"{HEADER}from matplotlib.image import imsave as put\np = d / 'curframe.jpg'\n"
        "winsafe_mp.atomic(put, best_effort=True)(arr=x, fname=p)\n",
    ),
    "a variable that is not always a preview": (
        f"{PLT}p = 'curframe.jpg'\np = 'best.jpg'\nplt.imsave(p, x)\n",
        f"{HEADER}{PLT}p = 'curframe.jpg'\np = 'best.jpg'\nwinsafe_mp.atomic(plt.imsave)(p, x)\n",
    ),
    "checkpoints": (
        "import torch\ntorch.save(s, out_path)\nself.model.save('a')\nimg.save('a.png')\n",
        f"{HEADER}import torch\nwinsafe_mp.atomic(torch.save)(s, out_path)\n"
        "winsafe_mp.atomic(self.model.save)('a')\n"
        "winsafe_mp.atomic(img.save)('a.png')\n",
    ),
}
UNTOUCHED = {
    "text and comments": (f"{PLT}# plt.imsave('a.png', x)\ns = 'plt.imsave(1)'\nstate.save('slot')\n", None),
    "a buffer": (f"{PLT}b = io.BytesIO()\nplt.imsave(b, x)\n", None),
    "empty": ("", None),
    "unknown argument": (f"{PLT}def f(b):\n    plt.imsave(b, x)\n", "a.py:3: cannot tell"),
    "starred": (f"{PLT}plt.imsave(*both)\n", "a.py:2: cannot tell"),
    "rebound": (f"{PLT}def f(plt):\n    plt.imsave('a.png', x)\n", "a.py:3: plt.imsave may mean"),
    "star import": (f"{VEC} *\ndef f(): SubprocVecEnv([])\n", "a.py:1: SubprocVecEnv comes from"),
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
    assert patch(tmp_path, capsys, "--write") == "\nNothing to change.\n"


@pytest.mark.parametrize(("source", "note"), UNTOUCHED.values(), ids=UNTOUCHED)
def test_what_is_not_certain_is_named_and_left_alone(tmp_path, capsys, source, note):
    (path := tmp_path / "a.py").write_bytes(source.encode())
    output = patch(tmp_path, capsys, "--write")
    assert path.read_bytes() == source.encode()
    assert note in output if note else "Left alone" not in output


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
    source = """
        import numpy
        from matplotlib.image import imsave
        if __name__ == "__main__":
            for step in range(3):
                imsave("curframe_0.jpeg", numpy.zeros((4, 4)))
    """
    run.write("train.py", source)
    (frame := run.folder / "curframe_0.jpeg").touch()
    with holding(frame):
        assert "PermissionError" in run("train.py").stderr
        patch(run.folder, capsys, "--write")
        result = run("train.py")
    assert (result.returncode, result.stderr.count("FileBusyWarning")) == (0, 1)
