"""The module `pwd`, and the calls of `os` that name the user and the machine."""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import _winapi
import ctypes
import os
from ctypes import byref, c_void_p
from ctypes.wintypes import DWORD, HANDLE
from typing import NamedTuple

from .. import _win32


class User(NamedTuple):
    pw_name: str
    pw_passwd: str
    pw_uid: int
    pw_gid: int
    pw_gecos: str
    pw_dir: str
    pw_shell: str


class Machine(NamedTuple):
    sysname: str
    nodename: str
    release: str
    version: str
    machine: str


def _account_number(kind: int) -> int:
    """Return the last part of the security identifier of this process's user (1) or first group (5)."""
    security, token, answer = ctypes.WinDLL("advapi32", use_last_error=True), HANDLE(), (c_void_p * 32)()
    _win32.call("OpenProcessToken", HANDLE(_winapi.GetCurrentProcess()), 8, byref(token), dll=security)
    try:
        _win32.call(
            "GetTokenInformation", token, kind, answer, ctypes.sizeof(answer), byref(DWORD()), dll=security
        )
    finally:
        _winapi.CloseHandle(token.value or 0)
    identifier = answer[0] or 0
    parts = ctypes.c_ubyte.from_address(identifier + 1).value
    return DWORD.from_address(identifier + 4 + 4 * parts).value


def getuid() -> int:
    return _account_number(1)


geteuid = getuid


def getpwuid(uid: int, /) -> User:
    if uid != getuid():
        raise KeyError(f"getpwuid(): on Windows only this user is known, and not {uid}")
    home, shell = os.path.expanduser("~"), os.environ.get("COMSPEC", "")
    return User(os.getlogin(), "x", uid, _account_number(5), "", home, shell)


def getpwnam(name: str, /) -> User:
    if name != os.getlogin():
        raise KeyError(f"getpwnam(): on Windows only this user is known, and not {name!r}")
    return getpwuid(getuid())


def uname() -> Machine:
    import platform

    return Machine(*platform.uname()[:5])
