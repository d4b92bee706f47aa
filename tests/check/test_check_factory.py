import json
import multiprocessing
import sys
import threading
import types
from functools import partial
from pathlib import Path

import pytest

import winsafe_mp
from winsafe_mp import FactoryError, check_factory
from winsafe_mp._check.report import human_size

from ..support import DEADLINE, needs, needs_dill, succeeded
from .programs.factories import Toy

PROGRAMS = Path(__file__).with_name("programs")


@pytest.mark.parametrize("pickler", ["cloudpickle", "pickle", pytest.param("dill", marks=needs_dill)])
def test_a_good_factory_gets_a_report(pickler):
    report = check_factory(Toy, pickler=pickler)
    assert report.stages == ["pickle", "start", "unpickle", "build", "reset", "step", "send", "close"]
    assert (report.api, report.result, report.heavy_modules, report.warnings) == ("gymnasium", "Toy", [], [])
    assert 0 < report.payload_bytes < 1000
    assert 0 < report.start_seconds < DEADLINE
    assert 2e6 < report.memory_bytes < 5e8
    assert "works in a spawned worker" in str(report)


def test_the_old_api_other_results_and_things_made_in_the_worker_pass():
    reports = check_factory([partial(Toy, old_api=True), lambda: threading.Lock()])
    assert [each.api for each in reports] == ["gym", "other"]


@needs("pandas")
def test_heavy_modules_are_named():
    assert "pandas" in check_factory(lambda: __import__("pandas").__name__).heavy_modules


@pytest.mark.parametrize(
    ("stage", "fault", "words"),
    [
        ("build", "raise", "ValueError: planted bug"),
        ("reset", "crash", "Native code crashed"),
        ("step", "sys.exit", "exit code 7"),
        ("step", "hang", "in arrive"),
        ("send", None, "info['debug'][0]"),
        ("close", "os._exit", "exit code 9"),
    ],
)
def test_a_fault_in_the_worker_is_a_finding(capfd, stage, fault, words):
    with pytest.raises(FactoryError) as caught:
        check_factory(partial(Toy, stage, fault), timeout=5 if fault == "hang" else DEADLINE)
    assert caught.value.stage == stage
    assert words in str(caught.value)
    assert capfd.readouterr().err == ""


def test_a_factory_that_returns_nothing_or_bad_factories_fails():
    with pytest.raises(FactoryError, match="returned None") as caught:
        check_factory(lambda: None)
    assert caught.value.stage == "build"
    with pytest.raises(FactoryError) as caught:
        check_factory(lambda: [Toy, partial(Toy, threading.Lock())])
    assert (caught.value.stage, caught.value.path) == ("pickle", "<lambda>()[1].args[0]")


def test_what_install_makes_work_passes_only_after_it(run):
    lines = succeeded(run(PROGRAMS / "needs_install.py")).splitlines()
    assert lines[0].startswith("pickle Call winsafe_mp.install() first")
    assert all(words in lines[-2] for words in ("only with", "its results hold", "cannot send the factory"))


def test_a_module_that_the_child_lacks(monkeypatch):
    module = types.ModuleType("made_at_run_time")
    exec("def make(): return 1", vars(module))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    with pytest.raises(FactoryError, match="a worker cannot import it") as caught:
        check_factory([Toy, module.make])
    assert (caught.value.stage, caught.value.path) == ("unpickle", "factories[1]")


@pytest.mark.parametrize("context", [winsafe_mp.get_context(), multiprocessing], ids=["spawn", "default"])
def test_queues_and_shared_values_are_no_false_alarm(context):
    queue, value, (near, far) = context.Queue(), context.Value("i", 5), context.Pipe()
    check_factory(lambda: (queue.put("item"), far.send(value.value)))
    assert (queue.get(timeout=DEADLINE), near.recv()) == ("item", 5)


def test_a_large_payload_and_a_prebuilt_env_are_warned_of():
    captured = {"small": 1, "demos": bytes(3_000_000), "env": Toy()}
    with pytest.warns(RuntimeWarning) as caught:
        report = check_factory(lambda: captured["env"])
    assert [str(each.message) for each in caught] == report.warnings
    assert "a prebuilt env" in report.warnings[0]
    assert "3 MB" in report.warnings[1]
    assert "['demos']" in report.warnings[1]


@pytest.mark.parametrize("arguments", [{"pickler": "json"}, {"timeout": -1}, {"fn": []}])
def test_bad_arguments(arguments):
    with pytest.raises(ValueError, match=r"pickler|timeout|empty"):
        check_factory(**{"fn": Toy, **arguments})


@needs("gymnasium")
def test_an_id_registered_under_the_guard(run):
    result = run.script("""
        import gymnasium, winsafe_mp
        if __name__ == "__main__":
            gymnasium.register("Mine-v0", "gymnasium.envs.classic_control:CartPoleEnv")
            winsafe_mp.check_factory(lambda: gymnasium.make("Mine-v0"))
    """)
    assert "stage 'build'" in result.stderr
    assert "'Mine-v0' is registered here only" in result.stderr


def test_a_script_with_no_guard(run):
    result = run.script("import winsafe_mp; winsafe_mp.check_factory(int)")
    assert "stage 'start'" in result.stderr
    assert result.stderr.count('if __name__ == "__main__":') == 1
    result = run.script("import winsafe_mp as w; w.install(); print(w.check_factory(int).needs_install)")
    assert succeeded(result) == "['the script has no main guard']\n"


@pytest.mark.parametrize(
    ("target", "stage", "path"),
    [
        ("game.envs:good", None, None),
        ("game/envs.py:make_env", "pickle", "make_env().<closure 'lock'>"),
        ("train.py:uses_global", "pickle", "uses_global.<global 'LOCK'>"),
        ("train.py:plain", None, None),
        ("game.envs:missing", "import", "game.envs:missing"),
        ("nowhere.py:f", "import", "nowhere.py:f"),
    ],
)
def test_the_command(run, target, stage, path):
    run.write("game/__init__.py", "from tests.check.programs.factories import Toy")
    run.copy(PROGRAMS / "game_envs.py", "game/envs.py")
    run.copy(PROGRAMS / "global_lock.py", "train.py")
    result = run("-m", "winsafe_mp", "check", target, "--json")
    outcome = json.loads(result.stdout)
    assert (result.returncode, outcome["ok"]) == ((1, False) if stage else (0, True))
    assert (outcome.get("stage"), outcome.get("path")) == (stage, path)
    assert ("could not be loaded" in outcome.get("message", "")) == (stage == "import")


@pytest.mark.parametrize(("size", "text"), [(999, "999 bytes"), (999_400, "999 kB"), (999_700, "1 MB")])
def test_a_size_has_no_exponent(size, text):
    assert human_size(size) == text
