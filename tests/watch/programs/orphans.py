"""Three kinds of daemon worker are writing a file when this program is killed: orphans.py METHOD."""

import multiprocessing
import os
import sys
import time

from process_ends import has_ended


def write(name, parent, begun):
    with open(f"{name}.txt", "w") as file:
        file.write("begun, ")
        begun.release()
        has_ended(parent)
        time.sleep(1)
        file.write("finished")


def write_and_stay(*arguments):
    write(*arguments)
    time.sleep(1000)


if __name__ == "__main__":
    import gymnasium

    from winsafe_mp.gymnasium import AsyncVectorEnv

    context = multiprocessing.get_context(sys.argv[1])
    arguments = os.getpid(), (begun := multiprocessing.get_context("spawn").Semaphore(0))

    class Env(gymnasium.Env):
        observation_space = action_space = gymnasium.spaces.Discrete(2)

        def save(self):
            write("env", *arguments)

    def task():
        write("pool", *arguments)

    context.Process(target=write_and_stay, args=("process", *arguments), daemon=True).start()
    (pool := context.Pool(1)).apply_async(task)
    (envs := AsyncVectorEnv([Env])).call_async("save")
    for _ in range(3):
        begun.acquire()
    print(os.getpid(), flush=True)
    time.sleep(1000)
