"""Explain a held file: who holds it, whether its folder is synced, and what to do."""

from __future__ import annotations

import os
import re
import sys
import tempfile

from .._base import log
from .._base.errors import FileBusyError
from .._base.threads import active_threads
from .classify import CLOUD, MAPPED, NETWORK, NO_RESOURCES, Diagnosis
from .names import plain, resolved
from .own_holds import is_deleted_on_close, is_open_here

_SYNCED_FOLDERS = {
    "OneDrive": r"onedrive( ?- ?.+)?",
    "Dropbox": r"dropbox( \(.+\))?",
    "Google Drive": r"google ?drive(-.+)?|my drive|shared drives",
    "iCloud Drive": r"icloud ?drive|com~apple~clouddocs",
}
TEMPORARY_FILE = (
    "On Windows a NamedTemporaryFile cannot be opened by name while it is open. Create it with "
    "delete=False, close it before you use its name, and remove it yourself afterwards. "
    "If your own code creates it, install(like_linux=True) or `winsafe-mp run --like-linux` will do too."
)
_THIS_PROCESS = "this process"
_PASSING = {
    **dict.fromkeys(CLOUD, "is not available from the cloud"),
    **dict.fromkeys(NETWORK, "is out of reach on the network"),
    NO_RESOURCES: "is refused for lack of system resources",
}
_VIEWABLE = re.compile(
    r".+\.(png|jpe?g|bmp|gif|webp|svg|pdf|mp4|avi|webm|html|txt|log|csv|json)", re.IGNORECASE
)
_PRECIOUS_OR_RANDOM = re.compile(r"model|check_?point|ckpt|weight|best|state|^\.?tmp|^\.wsmp", re.IGNORECASE)


def sync_service(path: str) -> str | None:
    """Name the service that syncs `path`, going by its environment variables and its folder names."""
    path = resolved(plain(path))
    for variable in ("OneDrive", "OneDriveConsumer", "OneDriveCommercial"):
        if root := os.environ.get(variable):
            inside = os.path.normcase(os.path.join(resolved(root), ""))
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


def find_holders(path: str, open_here: bool) -> list[str]:
    """List the programs that have `path` open, as far as the system tells."""
    holders: dict[int, str] = {}
    if sys.platform == "win32":
        from .._win32 import win_holders

        try:
            holders = dict(win_holders.programs_using(os.path.abspath(plain(path))))
        except OSError as error:
            log.debug(f"the Restart Manager cannot list the holders of {path}: {error}")
    if os.getpid() in holders or open_here:
        holders[os.getpid()] = _THIS_PROCESS
    return [f"{name} (pid {pid})" for pid, name in holders.items()]


def waiting_line(diagnosis: Diagnosis, left: float) -> str:
    path = diagnosis.path
    shown = plain(os.path.abspath(path)) if path else "a file"
    if diagnosis.code in _PASSING:
        return f"{shown} {_PASSING[diagnosis.code]}. Waiting up to {left:.0f} s more."
    open_here = is_open_here(diagnosis)
    who = ", ".join(find_holders(path, open_here) if path else ()) or "another program"
    thread = next(iter(active_threads().values()), None) if open_here else None
    advice = f"Perhaps {thread} will close it" if thread else "Close it there"
    return f"{shown} is held by {who}. {advice}. Waiting up to {left:.0f} s more."


def busy_error(path: str | None, diagnosis: Diagnosis, waited: float) -> FileBusyError:
    code, open_here = diagnosis.code, is_open_here(diagnosis)
    holders = find_holders(path, open_here) if path else []
    shown = plain(os.path.abspath(path)) if path else None
    if shown and open_here:
        lines = [f"{shown} is in use by this process itself (Windows error {code}).", _own_fix(shown)]
    else:
        state = _PASSING.get(code or 0, "is in use")
        lines = [f"{shown or 'A file'} {state}, and still was after {waited:.1f} s (Windows error {code})."]
        lines += _about_others(shown, code, holders)
    error = FileBusyError("\n".join(lines), shown, holders, None, code)
    log.info(f"gave up: {error}")
    return error


def _own_fix(path: str) -> str:
    if is_deleted_on_close(path):
        return TEMPORARY_FILE
    if os.path.isdir(path):
        return "Windows cannot move or delete it until you close the files in it, and os.chdir() out of it."
    return (
        "This process still has the file open or mapped, so close it first: call close() on the writer, "
        "log handler or file that uses it, use `with np.load(...)`, and delete arrays loaded with mmap_mode."
    )


def _about_others(path: str | None, code: int | None, holders: list[str]) -> list[str]:
    lines, service = [], sync_service(path) if path else None
    if holders:
        lines.append(f"Held by: {', '.join(holders)}.")
    elif code not in _PASSING:
        lines.append("Windows does not say which program holds it.")
    if path:
        lines.append(f"Its folder is synced by {service}." if service else "Its folder does not look synced.")
    lines.append("What to do:")
    if code in CLOUD:
        lines.append(f"- Start {service or 'the sync client'}, sign in, and check that it is online.")
    elif code in NETWORK:
        lines.append("- Check the connection to the network drive, or write to a local disk.")
    elif code == NO_RESOURCES:
        lines.append("- Free some memory: close other programs, or use fewer workers.")
    elif code == MAPPED:
        lines.append("- Some program has the file mapped into memory. Close that map or that program.")
    else:
        lines.append("- Close the program that has the file open, such as a viewer or a spreadsheet.")
    if service:
        lines.append(f"- Write the run's output to a folder outside {service}, or pause syncing.")
    lines.append("- To wait longer: install(file_timeout=120), or `winsafe-mp run --file-timeout 120`.")
    if path and _may_be_a_preview(path):
        pattern = re.sub(r"\d+(?=.*\.)", "*", os.path.basename(path))
        lines.append(
            f'- If the file is only a preview, let its writes be dropped: install(droppable=["{pattern}"]), '
            f'`winsafe-mp run --droppable "{pattern}"`, or best_effort=True in an atomic write.'
        )
    return lines


def _may_be_a_preview(path: str) -> bool:
    folder, name = os.path.split(path)
    is_temporary = os.path.normcase(folder) == os.path.normcase(tempfile.tempdir or "")
    return bool(_VIEWABLE.fullmatch(name)) and not is_temporary and not _PRECIOUS_OR_RANDOM.search(name)
