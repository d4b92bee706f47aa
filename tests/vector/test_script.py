"""Our vector envs' workers have one `__main__`, like any other."""

import pytest

from ..support import needs, succeeded

pytestmark = needs("gymnasium")

ENV = """
        import logging, multiprocessing, sys, wave
        import gymnasium as gym, numpy as np
        from winsafe_mp.gymnasium import AsyncVectorEnv

        LEVEL = 1

        class Episode:
            count = 0

        class Env(gym.Env):
            observation_space = action_space = gym.spaces.Discrete(100)
            def __init__(self, size=0, view=None):
                self.size, self.view = size, view
            def reset(self, *, seed=None, options=None):
                return self.size, {}
            def look(self, *given):
                Episode.count += 1
                if self.view is not None:
                    self.view[1] = 4
                return LEVEL, Episode.count, "wave" in sys.modules, Episode(), lambda: 0
"""


def test_a_light_script_is_not_imported_and_its_state_is_kept(run):
    run.write(
        "mazes.py", "import gymnasium\ngymnasium.register('Maze-v0', '__main__:Env', kwargs={'size': 5})"
    )
    rest = """
        import mazes
        gym.register("Maze-v0", Env, kwargs={"size": 50})

        def set_up():
            global LEVEL
            LEVEL, Episode.count = 7, 10

        def make():
            import mazes
            return gym.make("Maze-v0", view=None)

        if __name__ == "__main__":
            view = np.frombuffer(multiprocessing.RawArray("d", 3))[1:]
            envs = AsyncVectorEnv([make, lambda: Env(view=view)], initializer=set_up)
            Episode.count = -1
            class Later: pass
            envs.call("look", Episode(), lambda: 0)
            *facts, episode, _ = envs.call("look", Episode(), Later())[0]
            print(envs.reset()[0], facts, type(episode) is Episode, Episode.count, view)
            envs.close()
    """
    printed = succeeded(run("-Wignore", run.write("script.py", ENV + rest)))
    assert printed == "[50  0] [7, 12, False] True -1 [0. 4.]\n"


def test_a_script_with_set_up_is_imported_and_the_line_is_logged(run):
    rest = """
        np.random.seed(0)

        if __name__ == "__main__":
            logging.basicConfig(level=logging.INFO, stream=sys.stdout)
            LEVEL, Episode.count = 2, 5
            envs = AsyncVectorEnv([lambda: Env(np.random.randint(100))])
            print(envs.reset()[0], envs.call("look")[0][:3])
            envs.close()
    """
    record, printed = succeeded(run.script(ENV + rest)).splitlines()
    assert "imports the script, because its line 22 " in record
    assert printed == "[44] (2, 6, True)"


def test_the_stock_class_with_no_guard(run):
    rest = """
        gym.register("Maze-v0", Env, kwargs={"size": 50})
        LEVEL = 3
        envs = gym.vector.AsyncVectorEnv([lambda: gym.make("Maze-v0")], context="spawn")
        level, _, _, episode, _ = envs.call("look")[0]
        print(envs.reset()[0], level, type(episode) is Episode)
        envs.close()
    """
    assert succeeded(run.protected(run.write("script.py", ENV + rest))) == "[50] 3 True\n"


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
    settings = """
        import argparse, xml, gymnasium as gym, numpy as np
        CONFIG, parser = {"size": 1}, argparse.ArgumentParser()
        class Env(gym.Env):
            observation_space = action_space = gym.spaces.Discrete(2)
            def look(self): return CONFIG | vars(parser.parse_args([])), xml.dom and np.geterr()["divide"]
    """
    run.write("settings.py", settings)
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
