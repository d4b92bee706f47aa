"""Run other people's tests without the library and under `winsafe-mp run`. The results must be the same.

    python -m tests.other_suites PYTEST_ARGUMENT...

This file is also the pytest plugin of both runs.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

_outcomes = {}


def pytest_configure():
    if sys.platform == "win32":
        from test.support import os_helper

        os_helper._can_symlink = False  # Wine reports that it has made a link, and makes none.


def pytest_runtest_logreport(report):
    if report.when == "call" or report.outcome != "passed":
        _outcomes[f"{report.nodeid} ({report.when})"] = report.outcome


def pytest_sessionfinish():
    Path(os.environ["OUTCOMES"]).write_text(json.dumps(_outcomes))


def outcomes(launcher, arguments):
    paths = [str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        file = Path(folder, "outcomes.json")
        options = ["-q", "--tb=short", "-p", "no:cacheprovider", "-p", "tests.other_suites", "--timeout=120"]
        result = subprocess.run(
            [sys.executable, *launcher, "-m", "pytest", *options, "--rootdir", folder, *arguments],
            cwd=folder,
            env={**os.environ, "OUTCOMES": str(file), "PYTHONPATH": os.pathsep.join(paths)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
        return json.loads(file.read_text()) if file.exists() else {}, result.stdout


def main(arguments):
    stock, their_output = outcomes([], arguments)
    ours, our_output = outcomes(["-m", "winsafe_mp", "run"], arguments)
    if any(each == "failed" and ours.get(name) == "passed" for name, each in stock.items()):
        again, _ = outcomes([], arguments)  # A test that fails only without the library may do so by chance.
        stock |= {name: each for name, each in again.items() if each == "passed"}
    differences = [name for name in {**stock, **ours} if stock.get(name) != ours.get(name)]
    passed = list(stock.values()).count("passed")
    if differences or not passed:
        print(our_output if passed else their_output)
    for name in differences:
        print(f"{name}: {stock.get(name)} without the library, {ours.get(name)} with it")
    print(
        f"{len(stock)} results, of which {passed} pass without the library; {len(differences)} differ with it"
    )
    return bool(differences) or not passed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
