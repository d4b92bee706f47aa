"""Explain a held file: who holds it, whether its folder is synced, and what to do."""

from __future__ import annotations

import os
import re
import sys

from .. import _log
from .._errors import FileBusyError
from .classify import CLOUD, MAPPED
from .names import plain

__all__ = ["busy_error", "find_holders", "sync_service"]

_SYNCED_FOLDERS = {
    "OneDrive": r"onedrive( ?- ?.+)?",
    "Dropbox": r"dropbox( \(.+\))?",
    "Google Drive": r"google ?drive(-.+)?|my drive|shared drives",
    "iCloud Drive": r"icloud ?drive|com~apple~clouddocs",
}
_THIS_PROCESS = "this process"


def sync_service(path: str) -> str | None:
    """Name the service that syncs `path`, going by its environment variables and its folder names."""
    path = os.path.realpath(plain(path))
    for variable in ("OneDrive", "OneDriveConsumer", "OneDriveCommercial"):
        if root := os.environ.get(variable):
            inside = os.path.normcase(os.path.join(os.path.realpath(root), ""))
            if os.path.normcase(os.path.join(path, "")).startswith(inside):
                return "OneDrive"
    while True:
        parent, name = os.path.split(path)
        for service, pattern in _SYNCED_FOLDERS.items():
            if re.fullmatch(pattern, name, re.IGNORECASE):
                return service
        if os.path.isdir(os.path.join(path, ".dropbox.cache")):  # A Dropbox folder under another name.
            return "Dropbox"
        if parent == path:
            return None
        path = parent


def find_holders(path: str) -> list[str]:
    """List the programs that have `path` open, as far as the system tells."""
    holders: dict[int, str] = {}
    if sys.platform == "win32":
        from .. import _win32

        try:
            holders = dict(_win32.programs_using(os.path.abspath(plain(path))))
        except OSError as error:
            _log.debug(f"the Restart Manager cannot list the holders of {path}: {error}")
    if os.getpid() in holders or _open_here(path):
        holders[os.getpid()] = _THIS_PROCESS
    return [f"{name} (pid {pid})" for pid, name in holders.items()]


def _open_here(path: str) -> bool:
    """Look through this process's descriptors, and its NumPy maps, which keep none on Windows."""
    try:
        wanted = os.stat(path)
    except OSError:
        return False
    for descriptor in range(3, 2048):
        try:
            if wanted.st_ino and os.path.samestat(os.fstat(descriptor), wanted):
                return True
        except OSError:
            continue  # Not an open descriptor.
    if memmap := getattr(sys.modules.get("numpy"), "memmap", None):
        import gc

        name = os.path.normcase(os.path.abspath(plain(path)))
        maps = (each for each in gc.get_objects() if issubclass(type(each), memmap))
        return any(os.path.normcase(each.filename or "") == name for each in maps)
    return False


def busy_error(path: str | None, code: int | None, waited: float, saved_as: str | None) -> FileBusyError:
    holders = find_holders(path) if path else []
    service = sync_service(path) if path else None
    shown = plain(os.path.abspath(path)) if path else None
    state = "is not available from the cloud" if code in CLOUD else "is in use"
    lines = [f"{shown or 'A file'} {state}, and still was after {waited:.1f} s (Windows error {code})."]
    if holders:
        lines.append(f"Held by: {', '.join(holders)}.")
    elif code not in CLOUD:
        lines.append("Windows does not say which program holds it.")
    if path:
        lines.append(f"Its folder is synced by {service}." if service else "Its folder does not look synced.")
    if saved_as:
        lines.append(f"The old content is intact. The new content is in {plain(saved_as)}")
    lines.append("What to do:")
    if code in CLOUD:
        lines.append(f"- Start {service or 'the sync client'}, sign in, and check that it is online.")
    elif any(holder.startswith(_THIS_PROCESS) for holder in holders):
        lines.append(
            "- This process still has the file open or mapped. Close it first: "
            "use `with np.load(...)`, and delete arrays loaded with mmap_mode."
        )
    elif code == MAPPED:
        lines.append("- Some program has the file mapped into memory. Close that map or that program.")
    else:
        lines.append("- Close the program that has the file open, such as a viewer or a spreadsheet.")
    if service:
        lines.append(f"- Write the run's output to a folder outside {service}, or pause syncing.")
    lines.append("- To wait longer: install(file_timeout=120), or `winsafe-mp run --file-timeout 120`.")
    if shown:
        pattern = re.sub(r"\d+", "*", os.path.basename(shown))
        lines.append(
            f'- If the file is only a preview, let its writes be dropped: install(droppable=["{pattern}"]), '
            f'`winsafe-mp run --droppable "{pattern}"`, or best_effort=True in an atomic write.'
        )
    error = FileBusyError("\n".join(lines), shown, holders, saved_as and plain(saved_as), code)
    _log.info(f"gave up: {error}")
    return error
