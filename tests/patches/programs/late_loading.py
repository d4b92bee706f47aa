"""Uses of multiprocessing at moments when little can be imported. The argument names one."""

import importlib.machinery
import importlib.util
import multiprocessing
import os
import sys
import threading
from unittest import mock

import winsafe_mp

context, files = multiprocessing.get_context("spawn"), []


def use_up_descriptors():
    import resource

    resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
    while True:
        files.append(open(os.devnull))  # noqa: SIM115


def report_leak(queue):
    try:
        use_up_descriptors()
    except OSError:
        queue.put("reported")


def run(process):
    process.start()
    process.join()
    return process.exitcode


def a_worker_without_descriptors():
    winsafe_mp.install()
    queue = context.Queue()
    return run(context.Process(target=report_leak, args=(queue,))), queue.get(timeout=30)


def a_parent_without_descriptors():
    winsafe_mp.install()
    use_up_descriptors()


def a_first_start_while_modules_are_mocked():
    winsafe_mp.install()
    with mock.patch.dict(sys.modules, wandb=mock.Mock()):
        first = run(context.Process(target=os.getpid))
    return first, run(context.Process(target=os.getpid))


def first_starts_in_several_threads():
    results, together = [], threading.Barrier(4)

    def start():
        together.wait()
        queue = winsafe_mp.Queue()
        results.append((run(winsafe_mp.Process(target=lambda: queue.put(1))), queue.get(timeout=30)))

    threads = [threading.Thread(target=start) for _ in range(4)]
    for method in ("start", "join"):
        for thread in threads:
            getattr(thread, method)()
    return results


def an_install_while_a_thread_imports():
    class SlowLoader(importlib.machinery.SourceFileLoader):
        def exec_module(self, module):
            importing.set()
            installed.wait(2)  # `install()` is right to wait for this import, and then never sets that.
            super().exec_module(module)

    class Finder:
        def find_spec(self, name, path, target):
            if name == "multiprocessing.pool":
                file = os.path.join(path[0], "pool.py")
                return importlib.util.spec_from_file_location(name, file, loader=SlowLoader(name, file))

    importing, installed = threading.Event(), threading.Event()
    sys.meta_path.insert(0, Finder())
    threading.Thread(target=importlib.import_module, args=("multiprocessing.pool",)).start()
    importing.wait()
    winsafe_mp.install()
    installed.set()
    with context.Pool(1) as pool:
        try:
            return pool.apply_async(os._exit, (3,)).get(60)
        except winsafe_mp.WorkerDied as error:
            return error.exitcode


def a_first_start_after_the_package_has_gone():
    winsafe_mp.install()
    home = os.path.dirname(winsafe_mp.__file__)
    assert os.path.dirname(home) == os.getcwd(), "only a copy may be moved"
    os.rename(home, "gone")
    return run(multiprocessing.get_context("fork").Process(target=os.getpid))


if __name__ == "__main__":
    print(globals()[sys.argv[1]]())
