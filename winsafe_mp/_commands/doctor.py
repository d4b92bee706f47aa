"""`winsafe-mp doctor`: look for what will break a long run here. It reads settings and changes none."""

from __future__ import annotations

import json
import locale
import os
import platform
import shutil
import sys
import textwrap
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from .. import Pipe, Process, __version__, shutdown
from .._base import log
from .._base.capacity import free_memory, own_memory
from .._check.report import human_size
from .._files import operations, temps
from .._files.atomic import atomic_write
from .._files.holders import sync_service
from .._files.names import resolved
from .._start.thread_cap import cap_threads

_PROBE_WRITES = 30
_SPAWN_SECONDS = 60
_SHARED_DATA = (
    " Workers share the RAM of large arrays, but Windows charges each one's view to the paging file."
    if sys.platform == "win32"
    else ""
)
_TORCH_WORKER = 500_000_000  # A rough figure for a worker that imports a CPU build; CUDA builds take GBs.
_LITTLE_DISK, _FULL_DISK = 5_000_000_000, 100_000_000
_NETWORK_SYSTEMS = ("nfs", "cifs", "smb", "9p", "afs", "ceph", "lustre", "fuse.sshfs", "fuse.rclone")


class Finding(NamedTuple):
    status: str  # "ok", "warn" or "fail"
    detail: str
    fix: str = ""


def examine(folder: str, workers: int | None, *, as_json: bool) -> int:
    """Print the findings. Return the exit code: 1 if a probe failed, else 0."""
    folder, worker_memory = os.path.abspath(folder), list[int]()
    # A folder that does not exist yet will have the disk and the rights of the nearest one that does.
    nearest = next(
        (str(each) for each in (Path(folder), *Path(folder).parents) if os.path.lexists(each)), folder
    )
    checks: dict[str, Callable[[], Finding]] = {
        "sync": lambda: _sync(folder),
        "network": lambda: _network(nearest),
        "write": lambda: _write(folder) if nearest == folder else _write_below(nearest),
        "disk": lambda: _disk(nearest),
        "long paths": lambda: _long_paths(folder),
        "encoding": _encoding,
        "sleep": _sleep,
        "python": _python,
        "spawn": lambda: _spawn(worker_memory),
        "memory": lambda: _memory(workers, worker_memory),
    }
    findings = {}
    for name, check in checks.items():
        try:
            findings[name] = check()
        except (OSError, EOFError) as error:
            findings[name] = Finding(
                "fail", f"The probe failed: {error}", _FIX_FOR_FAILURE.get(name, _REPORT)
            )
    ok = all(finding.status != "fail" for finding in findings.values())
    about = {
        "version": __version__,
        "python": platform.python_version(),
        "platform": _system(),
        "folder": folder,
    }
    if as_json:
        listed = [{"check": name, **finding._asdict()} for name, finding in findings.items()]
        print(json.dumps({**about, "ok": ok, "workers": workers, "findings": listed}, indent=2))
    else:
        lines = ["winsafe_mp {version}, Python {python}, {platform}".format(**about)]
        later = "" if nearest == folder else f" (it does not exist yet, so {nearest} was tried)"
        lines.append(f"Folder: {folder}{later}\n")
        for name, (status, detail, fix) in findings.items():
            lines.append(_wrapped(f"{status.upper():5} {name:11}", detail))
            lines += [_wrapped("", f"Fix: {fix}")] if fix else []
        print(log.printable("\n".join(lines), sys.stdout))
    return 0 if ok else 1


_REPORT = "Report this, with the output of `winsafe-mp doctor --json`."
_FIX_FOR_FAILURE = {
    "write": "Choose a folder that you may write to and that has space. If Windows Security's "
    '"Controlled folder access" is on, allow python.exe there.',
    "spawn": "Allow python.exe in your antivirus, and check that this Python's packages are intact.",
}


def _wrapped(head: str, text: str) -> str:
    return textwrap.fill(
        text, 100, initial_indent=f"{head:17}", subsequent_indent=" " * 17, break_long_words=False
    )


def _system() -> str:
    if sys.platform == "win32":
        from .. import _win32

        version = sys.getwindowsversion()
        return f"Windows {version.major}.{version.minor}.{version.build}" + " (Wine)" * _win32.under_wine()
    else:
        return platform.platform(terse=True)


def _sync(folder: str) -> Finding:
    if service := sync_service(folder):
        fix = f"Write the run's output outside {service}, such as C:\\runs, or pause syncing while you train."
        return Finding(
            "warn", f"The folder is synced by {service}, which holds each file as it uploads it.", fix
        )
    return Finding("ok", "No sign of OneDrive, Dropbox, Google Drive or iCloud.")


def _network(folder: str) -> Finding:
    if _is_remote(resolved(folder)):
        fix = "Write to a local disk, and copy the results when the run ends."
        return Finding("warn", "The folder is on a network drive: slow, and locks may not hold.", fix)
    return Finding("ok", "No sign of a network drive.")


def _is_remote(folder: str) -> bool:
    if sys.platform == "win32":
        from .._win32 import win_files

        drive = os.path.splitdrive(folder)[0]
        return drive.startswith("\\\\") or win_files.is_network_drive(f"{drive}\\")
    elif sys.platform == "linux":
        with open("/proc/mounts", encoding="utf-8", errors="surrogateescape") as file:
            kinds = {place.replace("\\040", " "): kind for _, place, kind, *_ in map(str.split, file)}
        while folder not in kinds and folder != "/":
            folder = os.path.dirname(folder)
        return kinds.get(folder, "").startswith(_NETWORK_SYSTEMS)
    else:
        import subprocess

        listing = subprocess.run(["df", "-P", folder], capture_output=True, text=True, timeout=30).stdout
        device = listing.partition("\n")[2].partition(" ")[0]
        return device.startswith("//") or ":/" in device


def _write(folder: str) -> Finding:
    path, times = os.path.join(folder, temps.new_name(".jpg")), []
    try:
        for _ in range(_PROBE_WRITES):
            data, started = os.urandom(20_000), time.perf_counter()
            with atomic_write(path, "wb", timeout=5) as file:
                file.write(data)
            times.append(time.perf_counter() - started)
            if operations.retry_io(Path(path).read_bytes, timeout=5)() != data:
                return Finding(
                    "fail", "A file read back differently from how it was written.", "Use another disk."
                )
    finally:
        operations.remove(path, timeout=5, missing_ok=True)
    detail = f"{_PROBE_WRITES} writes and replaces worked; the slowest took {max(times) * 1000:.0f} ms."
    if max(times) > 0.5:
        fix = "Something holds new files, or the disk is slow. Exclude this folder from antivirus scans."
        return Finding("warn", detail, fix)
    return Finding("ok", detail)


def _write_below(parent: str) -> Finding:
    """Probe in a new folder: `C:\\` lets anyone make one, but not a file."""
    os.mkdir(folder := os.path.join(parent, temps.new_name("")))
    try:
        return _write(folder)
    finally:
        operations.rmtree(folder, timeout=5)


def _disk(folder: str) -> Finding:
    free = shutil.disk_usage(folder).free
    detail = f"{human_size(free)} of disk space is free."
    if free >= _LITTLE_DISK:
        return Finding("ok", detail)
    fix = "Free some space or choose another disk: checkpoints, replay buffers and videos add up overnight."
    return Finding("warn" if free >= _FULL_DISK else "fail", detail, fix)


def _long_paths(folder: str) -> Finding:
    if sys.platform == "win32":
        import winreg

        try:
            with winreg.OpenKey(
                winreg.HKEY_LOCAL_MACHINE, r"SYSTEM\CurrentControlSet\Control\FileSystem"
            ) as key:
                enabled = winreg.QueryValueEx(key, "LongPathsEnabled")[0]
        except FileNotFoundError:
            enabled = False
        if not enabled:
            room = 259 - len(folder) - 1
            detail = f"Paths are limited to 259 characters, which leaves {room} below this folder."
            fix = 'Use a shorter folder, or turn on "Enable Win32 long paths" (LongPathsEnabled).'
            return Finding("ok", detail) if room >= 150 else Finding("warn", detail, fix)
    return Finding("ok", "Paths may be longer than 260 characters.")


def _encoding() -> Finding:
    console, files = getattr(sys.stdout, "encoding", None) or "none", locale.getpreferredencoding(False)
    detail = f"This output is {console}; text files default to {files}."
    if all(each.lower().replace("-", "") in ("utf8", "cp65001") for each in (console, files)):
        return Finding("ok", detail)
    fix = "Set the environment variable PYTHONUTF8=1."
    return Finding("warn", f"{detail} Writing an emoji will raise UnicodeEncodeError.", fix)


def _sleep() -> Finding:
    if sys.platform == "win32":
        from .._win32.win_power import sleep_timeouts

        try:
            return _judge_sleep(*sleep_timeouts())
        except OSError as error:
            return Finding("ok", f"The sleep timeout is unknown: {error.strerror}")
    else:
        return Finding("ok", "The sleep timeout is read on Windows only.")


def _judge_sleep(plugged_in: int, on_battery: int) -> Finding:
    plugged, battery = (
        f"after {each / 60:.4g} min" if each else "never" for each in (plugged_in, on_battery)
    )
    detail = f"Left alone, Windows sleeps {plugged} when plugged in, and {battery} on battery."
    if not plugged_in:
        return Finding("ok", detail)
    fix = "Start training with `winsafe-mp run`, which keeps it awake, or set sleep to Never in Settings."
    return Finding("warn", detail, fix)


def _python() -> Finding:
    # A virtual environment has its own `prefix`, but shares this with the Python that made it.
    if "pythonsoftwarefoundation.python" not in sys.base_prefix.lower():
        return Finding("ok", "This is not the Microsoft Store's Python.")
    detail = (
        "This is the Microsoft Store's Python. Its writes to AppData go to a private copy, its paths "
        "are long, and Windows may refuse to end its workers with it."
    )
    return Finding("warn", detail, "Install Python from python.org or conda, and make a new environment.")


def _report_memory(link: Any) -> None:
    cap_threads(1)
    import numpy  # noqa: F401 - every env imports it.

    link.send(own_memory())


def _spawn(worker_memory: list[int]) -> Finding:
    near, far = Pipe()
    process, started = Process(target=_report_memory, args=(far,), daemon=True), time.perf_counter()
    with near:
        with far:
            process.start()
        try:
            if not near.poll(_SPAWN_SECONDS):
                raise TimeoutError(f"a worker did not answer within {_SPAWN_SECONDS} s")
            worker_memory.append(near.recv())
            seconds = time.perf_counter() - started
        finally:
            shutdown([process], timeout=5)
    detail = f"A worker started, imported NumPy and answered in {seconds:.1f} s."
    if seconds > 10:
        return Finding(
            "warn", detail, "Exclude Python's folder from antivirus scans, and keep it on a local disk."
        )
    return Finding("ok", detail)


def _memory(workers: int | None, worker_memory: list[int]) -> Finding:
    free, light = free_memory(), max([*worker_memory, 1_000_000])
    detail = f"{human_size(free)} can still be committed"
    if workers is None:
        return Finding(
            "ok", f"{detail}: about {free // _TORCH_WORKER} workers, if each imports torch.{_SHARED_DATA}"
        )
    detail += (
        f". {workers} workers need {human_size(workers * light)} with NumPy alone, "
        f"and about {human_size(workers * _TORCH_WORKER)} if each imports torch (far more with CUDA)."
        f"{_SHARED_DATA}"
    )
    fix = (
        "Use fewer workers, or winsafe_mp's vector envs, whose workers skip torch and can share a process "
        "(workers=). Or enlarge the paging file."
    )
    if workers * _TORCH_WORKER <= free:
        return Finding("ok", detail)
    return Finding("warn" if workers * light <= free else "fail", detail, fix)
