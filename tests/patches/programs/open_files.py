"""Use files that `open` empties, in many ways, and print what each way leaves in them."""

import contextlib
import gc
import io
import json
import multiprocessing
import os
import pickle
import random
import subprocess
import sys
import threading
import zlib
from pathlib import Path

OLD = b"old content " * 500
APPEND = "open('d.json', 'a').write('from a worker')"


def content(name):
    return Path(name).read_bytes()


def fresh(name):
    with io.FileIO(name, "w") as file:
        file.write(OLD[: random.choice([600, None])])
    return name


def random_calls(seed):
    """A reader may look after each flush."""
    choose = random.Random(seed)
    is_text = seed % 2
    options = {
        "encoding": choose.choice(["utf-8", "utf-8-sig", "utf-16"]),
        "newline": choose.choice([None, "\r\n"]),
    }
    piece = "row\n" if is_text else b"row\n"
    with open(fresh("a.json"), "w", **options) if is_text else open(fresh("a.json"), "wb") as file:
        calls = [
            *[lambda: json.dump([seed], file, indent=1) if is_text else pickle.dump(seed, file)] * 4,
            lambda: file.write(piece),
            lambda: file.write(piece * 40_000),
            lambda: (file.flush(), content("a.json")),
            lambda: (file.seek(0), file.truncate()),
            lambda: os.fstat(file.fileno()).st_nlink,
            file.tell,
        ]
        results = [choose.choice(calls)() for _ in range(choose.randrange(5))]
    return hash_of(repr((results, type(file), file.name, file.mode, file.closed, content("a.json"))))


def hash_of(text):
    return zlib.crc32(text.encode())


def a_file_that_is_only_opened():
    open(fresh("a.pkl"), "wb")  # noqa: SIM115
    try:
        raise KeyboardInterrupt
    except KeyboardInterrupt:
        open(fresh("b.json"), "w").close()
    with contextlib.suppress(ValueError), open(fresh("c.json"), "w"):
        raise ValueError
    return content("a.pkl"), content("b.json"), content("c.json")


def a_file_that_is_never_closed():
    pickle.dump(1, open(fresh("a.pkl"), "wb"))  # noqa: SIM115
    open(fresh("b.pkl"), "wb").write(b"new")  # noqa: SIM115
    circle = [open(fresh("c.pkl"), "wb")]  # noqa: SIM115
    circle.append(circle)
    del circle
    gc.collect()
    return content("a.pkl"), content("b.pkl"), content("c.pkl")


def the_file_is_written_by_its_name_meanwhile():
    with open(fresh("a.json"), "w"), open("a.json", "a") as other:
        other.write("appended")
    with open(fresh("b.json"), "w"):
        subprocess.run([sys.executable, "-S", "-c", "open('b.json', 'w').write('other')"], check=True)
    with open(fresh("c.json"), "w") as file:
        os.utime("c.json", (1, 1))
        file.write("touched")
    with open(fresh("d.json"), "w"):
        worker = multiprocessing.get_context("spawn").Process(target=exec, args=(APPEND, {}))
        worker.start()
        worker.join()
    return [content(f"{name}.json") for name in "abcd"]


def a_tiny_file_shrinks_and_grows():
    seen = []
    for size in (5, 1, 1, 900, 3000, 2):
        with open("tiny.json", "w") as file:
            json.dump([0] * size, file)
            file.write("end")
        seen.append(hash_of(repr(content("tiny.json"))))
    return seen


def the_program_goes_on_after_a_failed_dump():
    for name in ("a.json", "b.json"):
        with open(fresh(name), "w") as file:
            try:
                json.dump([1, {2}], file)
            except TypeError:
                if name == "a.json":
                    file.seek(0)
                json.dump([1, {2}], file, default=list)
    return content("a.json"), content("b.json")


def a_reader_and_a_second_name_see_the_dump():
    os.link(fresh("linked.pkl"), "second name")
    with open(fresh("a.pkl"), "rb") as reader:
        for name in ("a.pkl", "linked.pkl"):
            with open(name, "wb") as file:
                pickle.dump(name, file)
        return pickle.load(reader), pickle.loads(content("second name"))


def a_save_inside_a_save():
    class Inner:
        def __reduce__(self):
            with open(fresh("b.pkl"), "wb") as file:
                pickle.dump("inner", file)
            return int, ()

    with open(fresh("a.pkl"), "wb") as file:
        pickle.dump(Inner(), file)
    return content("a.pkl"), content("b.pkl")


def threads_share_the_file():
    with open(fresh("a.pkl"), "wb") as file:
        threads = [threading.Thread(target=pickle.dump, args=("same", file)) for _ in range(8)]
        [each.start() for each in threads]
        [each.join() for each in threads]
    return content("a.pkl")


def the_folder_or_the_name_changes_first():
    os.mkdir("elsewhere")
    with open(fresh("a.pkl"), "wb") as file:
        os.chdir("elsewhere")
        pickle.dump(1, file)
    os.chdir("..")
    if os.name != "nt":
        with open(fresh("b.pkl"), "wb") as file:
            os.rename("b.pkl", "c.pkl")
            pickle.dump(2, file)
    return content("a.pkl"), os.listdir("elsewhere"), os.name == "nt" or content("c.pkl")


if __name__ == "__main__":
    random.seed(0)
    for name, scene in list(globals().items()):
        if name.startswith(("a_", "the_", "threads_")):
            print(name, scene())
    print([random_calls(seed) for seed in range(150)], sorted(os.listdir()), "done")
    left_open = open(fresh("left open.pkl"), "wb")  # noqa: SIM115
    left_open.write(b"written as Python ends")
    after_a_failure = open(fresh("failed.json"), "w")  # noqa: SIM115
    with contextlib.suppress(TypeError):
        json.dump({1}, after_a_failure)
    after_a_failure.write("[1]")
