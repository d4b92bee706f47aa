import multiprocessing as mp

import config

steps, unused = mp.Value("i"), 1


def work():
    return config.settings["lr"], steps.value


if __name__ == "__main__":
    config.settings["lr"], steps.value, unused = 2, 3, 4
    with mp.get_context("spawn").Pool(2) as pool:
        print(*{pool.apply(work) for _ in range(4)})
