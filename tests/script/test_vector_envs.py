"""Our vector envs' workers have one `__main__`, like any other."""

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
