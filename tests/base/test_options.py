"""One table gives `install()` its options and `run` its flags."""

import inspect
import re
from pathlib import Path

import pytest

import winsafe_mp
from winsafe_mp.__main__ import main
from winsafe_mp._base.options import TABLE
from winsafe_mp._base.settings import settings

from ..support import REPOSITORY, needs

PROGRAMS = Path(__file__).with_name("programs")


def test_each_option_is_a_keyword_a_flag_and_a_row_of_the_manual(capsys):
    with pytest.raises(SystemExit):
        main(["run", "--help"])
    flags = set(re.findall(r"(?m)^  (--[\w-]+)", capsys.readouterr().out))
    page = (REPOSITORY / "docs" / "install.md").read_text("utf-8")
    rows = dict(re.findall(r"(?m)^\| `(\w+)=.*?` \| `(--[\w-]+)", page))
    assert set(inspect.signature(winsafe_mp.install).parameters) == rows.keys() == TABLE.keys()
    assert set(rows.values()) == flags
    assert all(f" {name}: " in winsafe_mp.install.__doc__ for name in TABLE)


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"worker": 2}, TypeError, "no option 'worker'"),
        ({"workers": "all"}, TypeError, "'auto'"),
        ({"workers": 0}, ValueError, "1 or more"),
        ({"restarts": True}, TypeError, "whole number"),
        ({"step_timeout": 0}, ValueError, "more than zero"),
        ({"worker_threads": 1.5}, TypeError, "whole number"),
        ({"file_timeout": None}, TypeError, "number of seconds"),
        ({"allow_sleep": "no"}, TypeError, "True or False"),
        ({"log": 3}, TypeError, "path of a file"),
        ({"log": "no/such/folder.log"}, FileNotFoundError, "folder.log"),
    ],
)
def test_a_wrong_value_is_explained_and_changes_nothing(options, kind, words):
    before = dict(vars(settings))
    with pytest.raises(kind, match=words):
        winsafe_mp.install(like_fork=True, **options)
    assert vars(settings) == before


@pytest.mark.parametrize(
    ("launcher", "how", "ending"),
    [
        ([], "fail", "by an uncaught error:"),
        ([], "pass", "with no uncaught error"),
        (["-m", "winsafe_mp", "run"], "pass", "with success"),
    ],
)
def test_a_script_can_ask_for_the_log_and_the_cap_itself(run, launcher, how, ending):
    assert run(*launcher, PROGRAMS / "logged_by_install.py", how).stdout == "3\n"
    log = (run.folder / "run.log").read_text("utf-8")
    assert re.findall(r"run (started|ended after \S+ .*)", re.sub(r"\d:\d\d:\d\d", "T", log)) == [
        "started",
        f"ended after T {ending}",
    ]
    assert ("for the morning after" in log) == (how == "fail")


@needs("gymnasium")
def test_the_options_of_vector_envs_turn_ours_on(run):
    assert run(PROGRAMS / "envs_by_install.py").stdout == "2 [False, True, False, False]\n"


def test_the_logs_ending_waits_for_the_workers(run):
    run(PROGRAMS / "worker_outlives_script.py")
    log = (run.folder / "run.log").read_text("utf-8")
    assert log.index("after the last line") < log.index("run ended")
