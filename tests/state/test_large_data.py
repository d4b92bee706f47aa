"""Large arrays are one copy in shared memory, and behave as after a fork."""

from ..support import linux_only, needs, succeeded
from .test_state import START, like_a_fork


def test_a_write_stays_its_writers_and_a_later_worker_sees_the_parents_change(run):
    main = """
        import numpy as np
        table = np.zeros((600, 600))
        row, columns = table[1], np.asfortranarray(table + 5)
        def work(link):
            before = table[1, 0]
            row[0] += 10
            link.send(None), link.recv()
            print(before, table[1, 0], table[-1, -1], columns.flags.f_contiguous, flush=True)
            in_worker(lambda: print(row[0], flush=True))
        started = []
        for change in (0, 0, 1):
            table[1, 0] = table[-1, -1] = change
            near, far = mp.Pipe()
            started.append((near, mp.Process(target=work, args=(far,))))
            started[-1][1].start(), near.recv()
        for near, worker in started:
            near.send(None), worker.join()
        print(table[1, 0])
    """
    first = ["0.0 10.0 0.0 True", "10.0"]
    like_a_fork(run, {"main.py": main}, [*first, *first, "1.0 11.0 1.0 True", "11.0", "1.0"])


@needs("torch", "pandas")
def test_tensors_and_frames(run):
    main = """
        import pandas, torch
        weights, frame = torch.ones(10**6), pandas.DataFrame({"x": range(10**6)})
        def work():
            weights[0], frame.loc[0, "x"] = 2, 3
            print(weights[:2].tolist(), weights.is_shared(), frame.x[:2].tolist())
        in_worker(work), in_worker(work)
        print(weights.resize_(2 * 10**6)[0].item(), frame.x[0])
    """
    like_a_fork(run, {"main.py": main}, [*["[2.0, 1.0] False [3, 1]"] * 2, "1.0 0"])


@linux_only
def test_workers_share_one_segment_which_goes_with_the_last_of_them(run):
    source = """
        import os, numpy as np
        table, go = np.ones(10**6), mp.Event()
        def segments():
            links = (f"/proc/self/fd/{each}" for each in os.listdir("/proc/self/fd"))
            return sum(os.path.islink(each) and "winsafe_mp data" in os.readlink(each) for each in links)
        workers = [mp.Process(target=lambda: table.sum() and go.wait()) for _ in range(3)]
        for each in workers: each.start()
        print(segments())
        for each in workers: each.kill(), each.join()
        print(segments())
    """
    script = run.write("main.py", source)
    script.write_text(START + script.read_text())
    assert succeeded(run.protected(script, "spawn")) == "1\n0\n"


def test_short_of_shared_memory_arrays_are_copied(run):
    source = """
        import numpy as np
        from winsafe_mp._pickling import segments
        def refuse(size): raise OSError("no room")
        segments._create, table = refuse, np.ones(10**6)
        in_worker(lambda: (table.fill(2), print(table.sum())))
    """
    script = run.write("main.py", source)
    script.write_text(START + script.read_text())
    assert succeeded(run.protected(script, "spawn")) == "2000000.0\n"


def test_each_env_has_its_own_copy_of_what_its_factory_captures(run):
    source = """
        import functools, gymnasium as gym, numpy as np
        from winsafe_mp.gymnasium import AsyncVectorEnv
        class Env(gym.Env):
            observation_space = action_space = gym.spaces.Discrete(2)
            def __init__(self, table): self.table = table
            def add(self):
                self.table[0] += 1
                return int(self.table[0])
        if __name__ == "__main__":
            envs = AsyncVectorEnv([functools.partial(Env, np.ones(10**6))] * 3, workers=2)
            print(envs.call("add"))
            envs.close()
    """
    assert succeeded(run.script(source)) == "(2, 2, 2)\n"


def test_a_manager_imports_the_programs_code_only_for_an_object_of_it(run):
    run.write("site-packages/heavy.py", "import os\nopen(f'{os.getpid()}.imported', 'w').close()")
    source = """
        import glob, sys
        sys.path.append("site-packages")
        import heavy
        class Result:
            scale = 1
        Result.scale = 3
        with mp.Manager() as manager:
            results = manager.list([1])
            print(results[0], len(glob.glob("*.imported")))
            results.append(Result())
            print(results[1].scale, len(glob.glob("*.imported")))
    """
    script = run.write("main.py", source)
    script.write_text(START + script.read_text())
    assert succeeded(run.protected(script, "spawn")) == "1 1\n3 2\n"


def test_a_managers_pool_has_the_parents_state_and_a_record_array_its_class(run):
    main = """
        import numpy as np, settings
        settings.rate, records = 5, np.zeros(2, [("x", int)]).view(np.recarray)
        with mp.Manager() as manager:
            print(manager.Pool(1).apply(eval, ("__import__('settings').rate",)))
        in_worker(lambda: print(records[1].x, isinstance(records, np.recarray)))
    """
    like_a_fork(run, {"settings.py": "rate = 1", "main.py": main}, ["5", "0 True"])
