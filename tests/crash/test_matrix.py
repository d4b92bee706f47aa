"""Every fault at every moment ends in one error that names the cause, and leaves nothing behind."""

import json
from pathlib import Path

import pytest

from ..programs.faults import EXPECTED
from ..support import METHODS, WINDOWS

PROGRAMS = Path(__file__).with_name("programs")
MOMENTS = ["payload", "import", "unpickle", "work", "message", "exit"]
# A fork imports and unpickles nothing, and a fork server's children do not see later environment changes.
POSSIBLE = {"spawn": MOMENTS, "forkserver": MOMENTS[2:], "fork": MOMENTS[3:]}
CELLS = [
    (api, method, moment)
    for api in ("install", "explicit")
    for method in METHODS
    for moment in POSSIBLE[method]
]
if WINDOWS:  # Processes are dear there, and the two ways in share all that differs by moment.
    CELLS = [
        each for each in CELLS if MOMENTS.index(each[2]) % 2 == (each[0] == "explicit") or each[2] == "work"
    ]


@pytest.mark.parametrize(("api", "method", "moment"), CELLS)
def test_each_fault_gives_one_error(run, api, method, moment):
    result = run(PROGRAMS / "matrix.py", api, method, moment)
    assert result.returncode == 0, result.stderr
    cells = [json.loads(line) for line in result.stdout.splitlines()]
    assert len(cells) == (3 if moment == "exit" else len(EXPECTED))
    for cell in cells:
        code, words = EXPECTED[cell["fault"]]
        assert (cell["type"], cell["name"], cell["errno"]) == ("WorkerDied", f"cell-{cell['fault']}", 32), (
            cell
        )
        if (method, moment, code) == ("forkserver", "unpickle", 7):
            code = 1  # The fork server's own choice.
        assert cell["exitcode"] == code or (code is None and cell["exitcode"] not in (0, 1)), cell
        assert cell["got"] == (["alive"] if moment in MOMENTS[3:] else []), "what was sent first must arrive"
        for word in [*words, cell["name"], str(cell["exitcode"])]:
            assert word in cell["text"]
    # The errors were caught, so each report is on stderr once, and nothing else is.
    for cell in cells:
        assert result.stderr.count(cell["name"]) == 1, result.stderr
    assert result.stderr.count("Traceback (most") == sum("Traceback (most" in each["text"] for each in cells)
    assert run.leftovers() == []
