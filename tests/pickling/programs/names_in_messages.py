"""Print the path in the error for each message that cannot be sent."""

import multiprocessing as mp
import re
import threading
from concurrent.futures import ProcessPoolExecutor


class Agent:
    def __init__(self):
        self.lock = threading.Lock()


def show(call, *arguments):
    try:
        call(*arguments)
    except Exception as error:
        print(re.search(r"another process:\n +(.*)", str(error).replace(r"\n", "\n"))[1])


def main():
    mine = Agent()
    show(lambda: pool.apply_async(id, (mine,)).get())


if __name__ == "__main__":
    mp.set_start_method("spawn")
    agent, envs, state, (near, far) = Agent(), [0, Agent()], {"agent": Agent()}, mp.Pipe()
    show(lambda: near.send(state))
    show(lambda: near.send(("step", {"lock": threading.Lock()})))
    with mp.Pool(1) as pool:
        show(lambda: pool.map(id, envs))
        show(lambda: pool.apply(id, (Agent(),)))
        show(lambda: pool.apply(Agent))
        main()
    with ProcessPoolExecutor(1) as executor:
        show(lambda: executor.submit(id, agent).result())
