import multiprocessing as mp

import torch


class Seeder:
    seed = 0

    def __getstate__(self):
        self.seed += 1


def work(tensor, other):
    tensor += 1


if __name__ == "__main__":
    for other in (seeder := Seeder()), lambda: "only a start like a fork can send this":
        worker = mp.get_context("spawn").Process(target=work, args=(tensor := torch.zeros(1), other))
        worker.start()
        worker.join()
        print(seeder.seed, tensor.item(), tensor.is_shared())
