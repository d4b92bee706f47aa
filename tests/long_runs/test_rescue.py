"""The rescue and the rolling copy of trainers that are not SB3's. Most scenes share one import of torch."""

import gzip
import json
import re
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest

import winsafe_mp
from winsafe_mp._base.settings import settings
from winsafe_mp._long_runs.rolling import Rolling
from winsafe_mp._long_runs.updates import Updates

from ..support import linux_only, needs, windows_only

PROGRAMS = Path(__file__).with_name("programs")
LEARNS = str(PROGRAMS / "learns.py")
OFTEN = ("--rescue-every", "1e-9")


def protected(statement, *options):
    return ["run", "--rescue", "kept", "--log", "run.log", *options, LEARNS, statement]


def installed(statement):
    return [LEARNS, f"winsafe_mp.install(rescue='kept', rescue_every=1e-9); {statement}"]


def play(run, **scenes):
    result = run(PROGRAMS / "forks_scenes.py", json.dumps(scenes))
    assert result.stderr == ""
    return [
        SimpleNamespace(
            code=int(code),
            screen=(screen := (run.folder / name / "stderr").read_text()),
            last=["", *screen.splitlines()][-1],
            log="".join(each.read_text() for each in (run.folder / name).glob("run.log")),
            kept=sorted((run.folder / name).glob("kept/*")),
        )
        for name, code in zip(scenes, result.stdout.split(), strict=True)
    ]


def loaded(line):
    from .programs import learns

    return learns.loaded(line)


def weights_in(folder):
    import torch

    states = [torch.load(path) for path in folder.glob("*.pt")]
    found = [
        each["0.weight"] if isinstance(each, dict) else each for each in states if "state" not in str(each)
    ]
    return [each.item() for each in found]


@linux_only
@needs("torch")
def test_each_bad_ending_is_rescued_and_the_last_line_loads_it(run):
    error, ctrl_c, exits, by_install, thread, ended = play(
        run,
        error=protected("train('1 / 0')"),
        ctrl_c=protected("train('ctrl_c()')"),
        exits=protected("train('sys.exit(3)')"),
        by_install=installed("sys.excepthook = sys.__excepthook__; train('1 / 0')"),
        thread=protected("threading.Thread(target=train, args=['1 / 0']).start()"),
        ended=protected(
            "sys.modules['winsafe_mp._long_runs.signals'].PATIENCE = 100; train('send_signal()', 10**9)"
        ),
    )
    for scene, code in [(error, 1), (ctrl_c, -signal.SIGINT), (exits, 3), (by_install, 1), (thread, 0)]:
        assert (scene.code, loaded(scene.last)) == (code, [4, 3, 3]), scene.screen
    assert (ended.code, loaded(ended.last)) == (-signal.SIGTERM, [4, 4, 4])  # It waited for the update.
    assert "ended by ZeroDivisionError" in error.log and "ZeroDivisionError: division" in error.screen
    assert sorted(each.name for each in error.kept[0].iterdir()) == [
        *("agent_actor_module.pt", "agent_critic.pt", "agent_log_alpha.pt"),
        *(f"agent_optimizers_{n}.pt" for n in range(3)),
        "how_to_load.txt",
    ]


@linux_only
@needs("torch")
def test_the_rolling_copy_is_of_one_moment_and_goes_only_after_a_good_ending(run):
    earlier = run.write("good/kept/rolling_2020-01-01_00-00-00_abcdef_main_1/net.pt", "").parent
    harmless = (
        "import gc; torch.manual_seed(1); Agent(); before = generators(); torch.manual_seed(1); gc.disable();"
        "ends = train('pickle.dumps(copy.deepcopy(agent.optimizers))');"
        "assert before == generators() and not any(each() for each in ends)"
    )
    dies_in_third = (
        "winsafe_mp.on_rescue(lambda folder: folder.parent.name.endswith('3.tmp') and kill()); train()"
    )
    full = "winsafe_mp.on_rescue(lambda own: '_1.' in own.parent.name or Path('/dev/full').write_text('x'))"
    killed, cut, good, good_by_install, unknown, no_room, exits, nan, handler, late = play(
        run,
        killed=protected("train('kill()')", *OFTEN),
        cut=protected(dies_in_third, *OFTEN),
        good=protected(harmless, *OFTEN),
        good_by_install=installed("train()"),
        unknown=installed("train(); raise SystemExit(3)"),
        no_room=protected(f"{full}; train(); kill()", *OFTEN),
        exits=installed("train(); sys.exit(0)"),
        nan=protected("train('agent.log_alpha.data.fill_(torch.nan)', 9); kill()", *OFTEN),
        handler=protected("signal.signal(15, lambda *_: sys.exit()); train('send_signal()', 10**9)", *OFTEN),
        late=installed("exec('try: sys.exit()\\nexcept SystemExit: pass'); train(); raise SystemExit(3)"),
    )
    assert [weights_in(each) for each in killed.kept] == [[3, 3, 3]]
    assert killed.log.count("rolling copy in") == 3
    assert (weights_in(cut.kept[0]), cut.kept[1].suffix) == ([2, 2, 2], ".tmp")
    assert (good.code, good.screen, good.kept) == (0, "", [earlier])
    assert (good_by_install.screen, good_by_install.kept) == ("", [])
    assert f"rolling copy is kept in {unknown.kept[0]}" in unknown.last
    assert (len(handler.kept), len(late.kept)) == (1, 1)
    assert (exits.screen, exits.kept) == ("", [])
    assert weights_in(nan.kept[0]) == [3, 3, 3] and "hold NaN" in nan.screen
    assert [weights_in(each) for each in no_room.kept] == [[1, 1, 1]]
    assert (no_room.screen.count("No space left"), no_room.log.count("No space left")) == (1, 4)


@linux_only
@needs("torch")
def test_learners_in_workers_and_parts_that_fail(run):
    own = "winsafe_mp.on_rescue(lambda folder: (folder / 'steps.txt').write_text('4'))"
    odd = "agent.optimizers[1].defaults = None; agent.optimizers[0].param_groups[0].update(f=len)"
    failed, killed, good, parts = play(
        run,
        failed=protected("in_workers(3, '1 / 0')"),
        killed=protected("in_workers(1, 'kill()')", *OFTEN),
        good=protected("in_workers(2, 'pass')", *OFTEN),
        parts=protected(
            f"winsafe_mp.on_rescue(sys.exit); {own}; train('{odd}; agent.critic.state_dict = int, ; 1 / 0')"
        ),
    )
    assert (len(failed.kept), loaded(failed.last)) == (3, [4, 3, 3])
    assert failed.screen.count("winsafe_mp:") == 2, failed.screen
    assert [weights_in(each) for each in killed.kept] == [[3, 3, 3]] and "rolling copy" in killed.last
    assert (good.screen, good.kept) == ("", [])
    assert (parts.code, loaded(parts.last)) == (1, [4, 3, 3])
    assert re.search(r"agent.critic failed.*function exit failed.*\['f'\] is saved as None", parts.last)
    assert (parts.kept[0] / "own" / "steps.txt").read_text() == "4"


@windows_only
@needs("torch")
def test_a_held_copy_stops_no_other_and_a_closed_console_waits_for_the_update(run):
    result = run(PROGRAMS / "held_copy.py")
    assert re.fullmatch(r"winsafe_mp: the run was ended by a closed console.*To resume.*\n", result.stderr)
    (folder,) = run.folder.glob("kept/rescue_*")
    assert len(list(folder.glob("*.pt"))) == 6


def test_without_torch_on_rescue_saves_and_else_the_screen_and_the_log_say_so(run):
    source = """
        import multiprocessing, sys, winsafe_mp
        if sys.argv[1:]:
            @winsafe_mp.on_rescue
            def save(folder):
                (folder / "table.txt").write_text(__name__)
        if __name__ == "__main__":
            worker = multiprocessing.get_context("spawn").Process(target=sys.exit, args=[1])
            worker.start(), worker.join(), {}["key"]
    """
    command = "--rescue", "kept", "--log", "run.log", run.write("script.py", source)
    assert "Nothing was rescued" in run.protected(*command).stderr.splitlines()[-1]
    assert "Nothing was rescued" in (run.folder / "run.log").read_text("utf-8")
    last = run.protected(*command, "save").stderr.splitlines()[-1]
    (saved,) = run.folder.glob("kept/*/own/table.txt")  # The worker's import has made no state worth saving.
    assert saved.read_text() == "__main__" and str(saved.parent) in last
    with pytest.raises(TypeError, match="takes a function"):
        winsafe_mp.on_rescue("kept")


def test_a_failing_exit_is_rescued_through_a_finally_block(run):
    source = """
        import sys, winsafe_mp
        winsafe_mp.install(rescue="kept")
        winsafe_mp.on_rescue(lambda folder: (folder / "table.txt").touch())
        try:
            sys.exit("diverged")
        finally:
            print("closed")
    """
    assert "ended by sys.exit('diverged')" in run.script(source).stderr
    assert len(list(run.folder.glob("kept/*/own/table.txt"))) == 1


def test_a_good_end_closes_files_as_stock(run):
    source = """
        import gzip, winsafe_mp
        winsafe_mp.install(rescue="kept")
        left_open = gzip.open("result.gz", "wt")
        left_open.write("result")
    """
    assert run.script(source).stderr == ""
    assert gzip.decompress((run.folder / "result.gz").read_bytes()) == b"result"


@pytest.mark.parametrize(
    "steps",
    ["AAAA", "AbAb", "AabAab", "AbcbcAbcbc", "AaabbbAaabbb", "A" + "b" * 100 + "BB"],
    ids=["one", "two", "delayed", "repeated", "in phases", "one is retired"],
)
def test_an_update_begins_at_each_capital(steps):
    updates, optimizers, seen = Updates(), {name: Updates() for name in "abc"}, ""
    for name in steps.lower() * (1 if len(steps) > 100 else 2):
        updates.before_step(optimizers[name])
        seen += name.upper() if updates.begins_update(optimizers[name]) else name
        updates.after_step(optimizers[name])
    assert seen[-len(steps) :] == steps


def test_a_late_copy_stops_waiting_for_an_optimizer_that_may_be_retired():
    updates, old, new = Updates(), Updates(), Updates()
    for each in (old, *[new] * 10):
        updates.before_step(each)
        updates.after_step(each)
    assert updates.begins_update(new, is_late=True) and not updates.begins_update(new)


@pytest.mark.parametrize(
    ("every", "cost", "gap"), [(600, 1, 600), (600, 30, 3000), (1, 2, 1), (3600, 9, 3600)]
)
def test_only_a_slow_copy_stretches_the_gap(monkeypatch, every, cost, gap):
    monkeypatch.setattr(settings, "rescue_every", every)
    rolling = Rolling()
    rolling._costs = 10**6, cost
    assert rolling._gap() == pytest.approx(gap)
