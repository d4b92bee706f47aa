import atexit
import multiprocessing
import sys
import threading


def work(name):
    lines, file = multiprocessing.Queue(4), open(name, "w")  # noqa: SIM115
    copier = threading.Thread(target=lambda: file.writelines(iter(lines.get, None)), daemon=True)
    copier.start()
    atexit.register(lambda: (lines.put(None), copier.join(), file.close()))
    for number in range(50):
        lines.put(f"{number}\n")


if __name__ == "__main__":
    multiprocessing.set_start_method(sys.argv[1])
    workers = [multiprocessing.Process(target=work, args=(name,)) for name in "ab"]
    [each.start() for each in workers]
    [each.join() for each in workers]
    print([len(open(name).readlines()) for name in "ab"], [each.exitcode for each in workers])  # noqa: SIM115
