"""Each program in examples/ does what its docstring says."""

import re

import pytest

from .support import REPOSITORY, WINDOWS, needs, posix_only, succeeded

EXAMPLES = REPOSITORY / "examples"
TINY_A3C = ("--workers", 2, "--updates", 30)


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@needs("torch", "gymnasium")
def test_a_killed_trainer_ends_with_the_weights_of_one_that_was_never_killed(run):
    command, folder = (EXAMPLES / "resume.py", "--save-every", 2, "--episodes"), run.folder / "runs/resume"
    process = run.start(*command, 1_000_000)  # So that it cannot finish before the kill.
    second_save = any(line.startswith("Saved after episode 4,") for line in process.stdout)
    process.kill()
    killed = run.finish(process)
    assert second_save and killed.returncode != 0, killed.stderr
    newest = max(int(path.stem.removeprefix("checkpoint_")) for path in folder.iterdir())
    assert newest >= 4

    resumed = succeeded(run(*command, newest + 6)).splitlines()
    (run.folder / "whole").mkdir()
    whole = succeeded(run(*command, newest + 6, cwd="whole")).splitlines()
    assert resumed == [f"Resuming after episode {newest}", *whole[newest // 2 :]]
    assert (folder / "policy.pt").read_bytes() == (run.folder / "whole/runs/resume/policy.pt").read_bytes()
    assert names(run.folder) == ["runs", "whole"]


@needs("stable_baselines3")
@pytest.mark.timeout(400)
def test_a_bug_in_an_env_gives_one_error_and_the_rescued_model_goes_on(run):
    script = EXAMPLES / "sb3_rescue.py"
    failed = run(script, "--steps", 2000, "--bug-after", 500)
    assert failed.returncode == 1, failed.stderr
    parent, worker = failed.stderr.split("The worker's own traceback:")
    assert parent.count("Traceback (most") == worker.count("Traceback (most") == 1
    assert re.search(r"WorkerDied: Worker '\w+-2' \(env 1, pid \d+\) .* IndexError", parent)
    bug = script.read_text("utf-8").partition("# The bug:")[0].count("\n") + 1
    assert f"line {bug}, in step" in worker
    assert "EOFError" not in failed.stderr and "BrokenPipeError" not in failed.stderr
    (rescued,) = names(run.folder / "runs/sb3/rescued")
    assert rescued in failed.stderr.splitlines()[-1]

    resumed = succeeded(run(script, "--steps", 2000, "--bug-after", 500, "--resume", "--no-bug"))
    assert re.match(rf"Resuming after step 1000, from .*{re.escape(rescued)}\n", resumed)
    assert re.findall(r"total_timesteps +\| (\d+)", resumed) == ["2000"]
    assert "Finished after step 2000." in resumed
    assert (names(run.folder), names(run.folder / "runs/sb3")) == (["runs"], ["model.zip", "rescued"])


def assert_that_the_workers_trained_the_parents_model(run, result):
    import torch

    # More than one worker's. Not always all 60: they take no lock, so two counts can overwrite each other.
    assert 30 < int(re.search(r"after (\d+) updates", succeeded(result))[1]) <= 60
    first, last = (torch.load(run.folder / "runs/a3c" / name) for name in ("before.pt", "after.pt"))
    assert first and not any(torch.equal(first[name], last[name]) for name in first)
    assert names(run.folder) == ["runs"]


@needs("torch", "gymnasium")
def test_the_a3c_needs_fork_without_the_library(run):
    result = run(EXAMPLES / "a3c.py", *TINY_A3C)
    if WINDOWS:
        assert result.returncode == 1
        assert result.stderr.splitlines()[-1] == "ValueError: cannot find context for 'fork'"
    else:
        assert_that_the_workers_trained_the_parents_model(run, result)


@needs("torch", "gymnasium")
def test_the_a3c_runs_unedited_with_the_library(run):
    assert_that_the_workers_trained_the_parents_model(run, run.protected(EXAMPLES / "a3c.py", *TINY_A3C))


@posix_only
@needs("torch", "gymnasium")
def test_the_a3c_runs_with_workers_that_start_as_on_windows(run):
    # Where there is a real fork, "fork" always gets it, also with --like-fork.
    source = (EXAMPLES / "a3c.py").read_text("utf-8")
    assert source.count('get_context("fork")') == 1
    script = run.write("../a3c.py", source.replace('get_context("fork")', 'get_context("spawn")'))
    assert_that_the_workers_trained_the_parents_model(run, run.protected("--like-fork", script, *TINY_A3C))
