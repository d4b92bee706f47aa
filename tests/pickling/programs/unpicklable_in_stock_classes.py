import multiprocessing
import threading

import winsafe_mp

if __name__ == "__main__":
    winsafe_mp.install()
    spawn = multiprocessing.get_context("spawn")
    steps = (each for each in range(3))
    target = lambda config: config[0].put(1) or next(config[1])  # noqa: E731
    spawn.Process(target=target, kwargs={"config": [spawn.Queue(), steps]}).start()
    queue = spawn.Queue()
    queue.put({"in the feeder": threading.Lock()})
    queue.put("next")
    queue.get()
