"""The manual's examples run, its links lead somewhere, and the demo does what it says."""

import re
import shlex

import pytest

from .support import REPOSITORY, WINDOWS, needs, succeeded

PAGES = [*sorted(REPOSITORY.glob("[CR]*.md")), *sorted((REPOSITORY / "docs").glob("*.md"))]


def examples():
    for page in PAGES:
        for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)):
            marks = [needs(name) for name in ("gymnasium", "stable_baselines3") if name in code]
            slow = [pytest.mark.slow] if "stable_baselines3" in code else []
            yield pytest.param(code, id=f"{page.stem}-{number}", marks=marks + slow)


@pytest.mark.parametrize("code", list(examples()))
def test_an_example_runs(run, code):
    result = run.script(code)
    assert result.returncode == 0, result.stderr
    assert result.stderr == "" or "WorkerDied" in code


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#]+)#?([^)]*)\)", page.read_text("utf-8")):
        assert (page.parent / target).is_file()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.+)", (page.parent / target).read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_the_walk_through_ends_as_it_says(run):
    page = (REPOSITORY / "docs" / "walk-through.md").read_text("utf-8")
    script = run.write("train.py", re.search(r"```py\n(.*?)```", page, re.DOTALL)[1])
    assert succeeded(run.protected("--like-linux", script)) == "[10, 20, 30]\n"
    if WINDOWS:
        assert run.protected(script).stderr.splitlines()[-1] in page


@needs("gymnasium")
def test_the_ci_page_works_when_pasted(run):
    page = (REPOSITORY / "docs" / "ci.md").read_text("utf-8")
    for name, code in re.findall(r"```python\n# (\S+)\n(.*?)```", page, re.DOTALL):
        run.write(name, code)
    install, check, test = map(shlex.split, re.findall(r"(?m)^ +- run: (.+)", page))
    assert (install[:4], check[0], test[0]) == (["python", "-m", "pip", "install"], "winsafe-mp", "python")
    assert "works in a spawned worker" in succeeded(run("-m", "winsafe_mp", *check[1:]))
    result = run(*test[1:])
    assert ("2 passed in" if WINDOWS else "1 passed, 1 skipped in") in result.stdout, result.stdout


def test_the_demo_fails_without_the_library_and_not_with_it(run):
    result = run(REPOSITORY / "scripts" / "demo.py")
    assert result.returncode == 0, result.stdout
    endings = [
        (int(code), int(count)) for code, count in re.findall(r"exit code (\d), (\d+) trace", result.stdout)
    ]
    if WINDOWS:
        assert (endings[0][0], endings[1]) == (1, (0, 0))
    assert (endings[-6][0], endings[-5]) == (int(WINDOWS), (0, 0))
    assert (endings[-4][0], endings[-3]) == (1, (1, 2))
    assert (endings[-2][1] > 0, endings[-1]) == (True, (0, 0))
