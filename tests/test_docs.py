"""The manual's examples run, its links lead somewhere, its reference is true, and so is the demo."""

import builtins
import inspect
import operator
import re
import shlex

import pytest

import winsafe_mp
from winsafe_mp._base.errors import Fault

from .support import REPOSITORY, WINDOWS, needs, succeeded

MANUAL = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]
PAGES = [*MANUAL, *sorted(REPOSITORY.glob("C*.md")), REPOSITORY / "examples" / "README.md"]
REFERENCE = (REPOSITORY / "docs" / "api.md").read_text("utf-8")
PUBLIC_MODULES = {"sb3": ["stable_baselines3"], "gymnasium": ["gymnasium"], "testing": []}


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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(REPOSITORY).as_posix())
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        file = page.parent / (target or page.name)
        assert file.is_file()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.+)", file.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_the_manual_is_short():
    assert sum(len(page.read_text("utf-8").split()) for page in MANUAL) <= 14_000


def test_the_changelog_begins_with_this_version():
    changelog = (REPOSITORY / "CHANGELOG.md").read_text("utf-8")
    assert re.search(r"(?m)^## (.+)", changelog)[1] in (winsafe_mp.__version__, "Unreleased")


def entries(heading):
    """Yield each name of the reference whose heading begins so, what is in its brackets, and its text."""
    for name, *rest in re.findall(rf"(?m)^### `{heading}([\w.]+)\((.*)\)`\n([^#]*)", REFERENCE):
        yield pytest.param(name, *rest, id=name, marks=needs(*PUBLIC_MODULES.get(name.split(".")[0], [])))


@needs("stable_baselines3")
def test_the_reference_has_every_public_name_and_no_other():
    modules = {path.stem for path in (REPOSITORY / "winsafe_mp").glob("[!_]*") if path.name != "py.typed"}
    inner = [f"{module}.{name}" for module in modules for name in getattr(winsafe_mp, module).__all__]
    listed = [each.id for heading in ("", "class ") for each in entries(heading)]
    assert sorted(listed) == sorted(winsafe_mp.__all__ + inner)


@pytest.mark.parametrize(("name", "parameters", "text"), list(entries("")))
def test_the_reference_has_the_true_signature(name, parameters, text):
    real = inspect.signature(operator.attrgetter(name)(winsafe_mp)).parameters.values()
    plain = inspect.Signature([each.replace(annotation=each.empty) for each in real])
    # "..." stands for a stock class's parameters, which change with its version, and never for ours.
    assert re.fullmatch(re.escape(f"({parameters})").replace(re.escape("..."), "[^*]+"), str(plain))


@pytest.mark.parametrize(("name", "bases", "text"), list(entries("class ")))
def test_the_reference_has_the_true_bases_and_attributes(name, bases, text):
    kind = getattr(winsafe_mp, name)
    for base in bases.split(", "):
        assert issubclass(kind, getattr(builtins, base, None) or getattr(winsafe_mp, base))
    error = (
        kind("pickle", [Fault("env", "is a lock", "Drop it.")]) if name == "FactoryError" else kind("text")
    )
    listed = set(re.findall(r"`\.(\w+)`", text))
    assert set(re.findall(r"(?m)^ +(\w+): ", kind.__doc__)) <= listed <= set(dir(error))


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
