"""Run other people's tests under `winsafe-mp run`. One that does not pass must do the same without it.

    python -m tests.other_suites PYTEST_ARGUMENT...

This file is also the pytest plugin of both runs.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

_outcomes = {}


def pytest_configure():
    if sys.platform == "win32":
        from test.support import os_helper

        os_helper._can_symlink = False  # Wine reports that it has made a link, and makes none.


def name_of(test):
    """The id alone lacks the file, for a test outside the root folder."""
    return os.path.basename(test.location[0]) + test.nodeid


def pytest_runtest_logreport(report):
    if report.when == "call" or report.outcome != "passed":
        crash = getattr(report.longrepr, "reprcrash", None)
        message = re.sub("^assert ", "AssertionError: ", crash.message) if crash else ""
        error_type = re.findall(r"^Failed: Timeout|^[\w.]+", message)
        # Each subtest has a report, and the test's own is a pass even if one of them has failed.
        _outcomes.setdefault(name_of(report), []).append(" ".join([report.when, report.outcome, *error_type]))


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
        return json.loads(file.read_text()) if file.exists() else {}, result


def main(arguments):
    ours, result = outcomes(["-m", "winsafe_mp", "run"], arguments)
    passed = {name: each for name, each in ours.items() if set(each) == {"call passed"}}
    stock, stock_result = outcomes([], arguments)
    if not stock:
        print(stock_result.stdout, "The run without the library ended before it gave its outcomes.")
    stock |= passed
    differences = [name for name in {**stock, **ours} if stock.get(name) != ours.get(name)]
    right_exit_code = int(any(" failed" in outcome for each in ours.values() for outcome in each))
    has_failed = bool(differences) or not passed or result.returncode != right_exit_code
    if has_failed:
        print(result.stdout, f"Its exit code was {result.returncode}.")
    for name in differences:
        print(f"{name}: {stock.get(name)} without the library, {ours.get(name)} with it")
    print(f"{len(passed)} of {len(stock)} pass with the library; {len(differences)} others differ without it")
    return has_failed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
