"""Our vector envs' workers have one `__main__`, like any other."""

from pathlib import Path

import pytest

from ..support import needs, succeeded

PROGRAMS = Path(__file__).with_name("programs")

pytestmark = needs("gymnasium")


def test_a_light_script_is_not_imported_and_its_state_is_kept(run):
    run.write(
        "mazes.py", "import gymnasium\ngymnasium.register('Maze-v0', '__main__:Env', kwargs={'size': 5})"
    )
    printed = succeeded(run("-Wignore", run.copy(PROGRAMS / "light_script.py")))
    assert printed == "[50  0] [7, 12, False] True -1 [0. 4.]\n"


def test_a_script_with_set_up_is_imported_and_the_line_is_logged(run):
    script = PROGRAMS / "script_with_set_up.py"
    record, printed = succeeded(run(script)).splitlines()
    line = script.read_text().splitlines().index("np.random.seed(0)") + 1
    assert f"imports the script, because its line {line} " in record
    assert printed == "[44] (2, 6, True)"


def test_the_stock_class_with_no_guard(run):
    assert succeeded(run.protected(PROGRAMS / "stock_class_with_no_guard.py")) == "[50] 3 True\n"


SET_UPS = {
    "an import": "import patches",
    "an alias": "config = settings.CONFIG\nconfig['size'] = 7",
    "a call whose result is kept": "old = np.seterr(divide='raise')",
    "another module's parser": "from settings import parser\nparser.set_defaults(size=4)",
    "a hook for subclasses": (
        "class Base:\n    def __init_subclass__(cls): settings.CONFIG['size'] = 2\nclass Maze(Base): pass"
    ),
    "nothing": "SIZE = 3",
    "nothing, in a branch that is not taken": "if not np:\n    import patches",
}


@pytest.mark.parametrize("set_up", SET_UPS)
def test_a_guarded_scripts_envs_see_what_the_stock_workers_see(run, set_up):
    run.write("patches.py", "import settings\nsettings.CONFIG['size'] = 5")
    run.copy(PROGRAMS / "env_settings.py", "settings.py")
    script = run.write(
        "script.py",
        f"import gymnasium as gym, numpy as np, settings, xml.dom\n{SET_UPS[set_up]}\n"
        "if __name__ == '__main__':\n"
        "    import patches\n"
        "    envs = gym.vector.AsyncVectorEnv([settings.Env], context='spawn')\n"
        "    print(envs.call('look'))\n"
        "    envs.close()\n",
    )
    stock = succeeded(run(script))
    assert run.protected("--fast-envs", script).stdout == stock  # A warning names what the guard has changed.
    assert (stock == "(({'size': 1}, 'warn'),)\n") == set_up.startswith("nothing")
