import multiprocessing as mp


def in_worker(function, *arguments):
    worker = mp.Process(target=function, args=arguments)
    worker.start()
    worker.join()
    assert worker.exitcode == 0
