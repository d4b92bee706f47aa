import multiprocessing

import winsafe_mp


def work(link, fault):
    raise KeyError(fault)


if __name__ == "__main__":
    winsafe_mp.install()
    near, far = multiprocessing.Pipe()
    # The faults differ, since the parent may notice both, and shows equal ones only once.
    for args in ((None, "first"), (far, "second")):
        worker = multiprocessing.Process(target=work, args=args)
        worker.start()
        worker.join()
    far.close()
    near.recv()
