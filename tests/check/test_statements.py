"""Which lines of a file `check` runs. Each line that it must leave out ends with `# no`."""

import ast
import textwrap

import pytest

from winsafe_mp._check.statements import select

SCRIPTS = {
    "settings, arguments and set-up": """
        import argparse, os, sys
        sys.path.append("..")
        os.environ["SDL_VIDEODRIVER"] = os.getenv("DRIVER")
        parser = argparse.ArgumentParser()
        parser.add_argument("--level")
        args = parser.parse_args()
        CONFIG = dict(level=args.level)
        CONFIG["speed"] = int("2")
        run = wandb.init()  # no
        name = run.name  # no
        def make_env(): return Env(**CONFIG)
        atexit.register(save)  # no
        open("trained", "w")  # no
    """,
    "a local name is not the global one": """
        env = build()  # no
        def make_env():
            env = Env()
            return env
        go(env)  # no
    """,
    "training that the factory names": """
        model = PPO().learn(10)  # no
        def evaluate(model=model): pass  # no
        def make_env(): return Env(model, seed, rate)
        for seed in range(3): experiment(seed)  # no
        def go(): return agent.step()
        rate = go()  # no
        while True: pass  # no
        raise SystemExit  # no
    """,
    "the script's own set-up functions": """
        LEVELS, SPACE = [], None
        BOX = Box(0, 1)
        class Maze: space = lambda: BOX
        def load(): LEVELS.extend(read())
        def add_ids(): gym.register("Maze-v0", entry_point="__main__:Maze")
        def both(): add_ids(); launch()
        def make_env(): return gym.make("Maze-v0", levels=LEVELS)
        load()
        add_ids()
        both()  # no
    """,
    "a list that is filled in a loop": """
        make_env = []
        for rank in range(4): make_env.append(partial(Env, rank))
        envs = SubprocVecEnv(make_env)  # no
    """,
    "an import that fails": """
        raise RuntimeError("no licence")
    """,
    "a guard": """
        anything()
        if "__main__" == __name__: train()
    """,
    "training outside a guard": """
        model.learn(10)  # no
        if __name__ == "__main__": evaluate()
    """,
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_only_what_is_harmless_or_needed_runs(name):
    source = textwrap.dedent(SCRIPTS[name])
    expected = [number for number, line in enumerate(source.splitlines(), 1) if line.endswith("# no")]
    assert select(ast.parse(source), "make_env", is_library=False).skipped == expected


def test_a_module_of_a_package_runs_whole_unless_it_trains():
    assert select(ast.parse("prepare()"), "make_env", is_library=True).skipped == []
    assert select(ast.parse("prepare()\nmodel.learn(1)"), "make_env", is_library=True).skipped == [1, 2]
    assert select(ast.parse("def main(): pass\nmain()"), "make_env", is_library=True).skipped == [2]


def test_a_guard_that_asks_for_the_process_does_not_run():
    selection = select(ast.parse("if mp.parent_process() is None: train()"), "make_env", is_library=True)
    assert (selection.everywhere, selection.guarded, selection.trains) == ([], True, False)


def test_under_a_guard_only_a_missing_name_is_set():
    source = """
        SPEED = 1
        def make_env(): return Env(args.level, SPEED)
        if __name__ == "__main__":
            args = parse_args()
            SPEED = measure()
            other = 1
            launch(args)
    """
    selection = select(ast.parse(textwrap.dedent(source)), "make_env", is_library=False)
    assert [ast.unparse(node) for node in selection.under_guard] == ["args = parse_args()"]
