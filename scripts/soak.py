"""Hammer the file helpers under a hostile scanner, and count torn reads, lost records and crashes.

    python scripts/soak.py [--writers 16] [--writes 100000]

Writers replace files of their own and one that all share, and append to one log. The scanner opens
whatever it finds, temporary files included, in a random share mode. The reader checks every file.
"""

import argparse
import hashlib
import os
import random
import sys
import tempfile
import time
from pathlib import Path

import winsafe_mp

APPEND_EVERY, SHARED_EVERY = 20, 50


def sealed(rank, number):
    body = f"{rank} {number} ".encode() + os.urandom(number % 8000)
    return hashlib.sha256(body).digest() + body


def is_whole(data):
    return hashlib.sha256(data[32:]).digest() == data[:32]


def write(folder, rank, count, lost):
    own = folder / f"own_{rank}.bin"
    for number in range(count):
        data = sealed(rank, number)
        path = folder / "shared.bin" if number % SHARED_EVERY == 0 else own
        if number % 2:
            winsafe_mp.atomic(Path.write_bytes)(path, data)
        else:
            with winsafe_mp.atomic_write(path, "wb") as file:
                file.write(data)
        if path is own and winsafe_mp.retry_io(own.read_bytes)() != data:
            with lost.get_lock():
                lost.value += 1
        if number % APPEND_EVERY == 0:
            winsafe_mp.append(folder / "log.txt", f"{rank} {number}\n")


def hold(path, seconds):
    if sys.platform == "win32":
        import _winapi

        share = random.choice([0, 1, 3, 7])
        handle = _winapi.CreateFile(str(path), _winapi.GENERIC_READ, share, 0, _winapi.OPEN_EXISTING, 0, 0)
        time.sleep(seconds)
        _winapi.CloseHandle(handle)
    else:
        with open(path, "rb"):
            time.sleep(seconds)


def scan(folder, stop, holds):
    while not stop.is_set():
        for name in os.listdir(folder):
            try:
                hold(folder / name, random.expovariate(200))
            except (FileNotFoundError, PermissionError):
                continue  # The writer was quicker.
            holds.value += 1


def read(folder, stop, reads, torn):
    while not stop.wait(0.005):
        for path in folder.glob("[os]*.bin"):
            torn.value += not is_whole(winsafe_mp.retry_io(path.read_bytes)())
            reads.value += 1


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--writers", type=int, default=16)
    parser.add_argument("--writes", type=int, default=100_000)
    options = parser.parse_args()
    each, context = options.writes // options.writers, winsafe_mp.get_context()
    stop, (lost, holds, reads, torn) = context.Event(), (context.Value("q") for _ in range(4))
    with tempfile.TemporaryDirectory() as name:
        folder, started = Path(name), time.perf_counter()
        others = [
            context.Process(target=scan, args=(folder, stop, holds), daemon=True),
            context.Process(target=read, args=(folder, stop, reads, torn), daemon=True),
        ]
        writers = [
            context.Process(target=write, args=(folder, rank, each, lost), daemon=True)
            for rank in range(options.writers)
        ]
        for process in others + writers:
            process.start()
        winsafe_mp.shutdown(writers, timeout=60 + options.writes)
        stop.set()
        winsafe_mp.shutdown(others)
        expected = {f"{rank} {n}" for rank in range(options.writers) for n in range(0, each, APPEND_EVERY)}
        lines = (folder / "log.txt").read_text().splitlines()
        bad = {
            "torn": torn.value + len(lines) - len(expected.intersection(lines)),
            "lost": lost.value + len(expected.difference(lines)),
            "crashes": sum(process.exitcode != 0 for process in writers + others),
            "leftovers": len(list(folder.glob(".wsmp-*"))),
        }
    print(
        f"{each * options.writers} writes and {len(lines)} appends by {options.writers} writers, "
        f"{holds.value} holds, {reads.value} reads, {time.perf_counter() - started:.0f} s: "
        + ", ".join(f"{count} {kind}" for kind, count in bad.items())
    )
    return 1 if any(bad.values()) else 0


if __name__ == "__main__":
    sys.exit(main())
