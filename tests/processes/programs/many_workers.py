from multiprocessing.connection import wait

import winsafe_mp


def work(link):
    link.send(link.recv() + 1)


if __name__ == "__main__":
    pipes = [winsafe_mp.Pipe() for _ in range(128)]
    workers = [winsafe_mp.Process(target=work, args=(far,), daemon=True) for _, far in pipes]
    [each.start() for each in workers]
    [near.send(number) for number, (near, _) in enumerate(pipes)]
    waiting, total = {near for near, _ in pipes}, 0
    while waiting:
        for near in wait(waiting):
            total += near.recv()
            waiting.remove(near)
    winsafe_mp.shutdown(workers, timeout=100)
    print(total, {each.exitcode for each in workers})
