import multiprocessing as mp


def work():
    return MEAN


if __name__ == "__main__":
    MEAN = 1
    mp.get_context("spawn").Process(target=work).start()
