"""Files: probe them, and read or copy their attributes."""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import _winapi
import ctypes
import functools
import msvcrt
import os
from ctypes import POINTER, byref, c_void_p
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPCWSTR, UINT
from typing import Any

from . import (
    ERROR_ACCESS_DENIED,
    ERROR_DELETE_PENDING,
    FAILED,
    INVALID_HANDLE,
    SYNCHRONIZE,
    declare,
    kernel32,
    ntdll,
    succeeded,
)

GENERIC_READ, GENERIC_WRITE, DELETE = 0x80000000, 0x40000000, 0x10000
FILE_ADD_FILE, FILE_APPEND_DATA, FILE_READ_ATTRIBUTES = 0x2, 0x4, 0x80
SHARE_DATA, _SHARE_ALL = 3, 7  # Reading and writing, as `open()` shares; and deleting too.
_OPEN_EXISTING, _OPEN_ALWAYS = 3, 4
_BACKUP_SEMANTICS = 0x02000000  # Lets CreateFileW open a folder.
_OPEN_NO_RECALL = 0x00100000  # A probe must not download a cloud file.
_STATUS_DELETE_PENDING = 0xC0000056
_DACL_SECURITY_INFORMATION = 4
_DRIVE_REMOTE = 4
_CreateFileW = declare(kernel32, "CreateFileW", HANDLE, LPCWSTR, DWORD, DWORD, HANDLE, DWORD, DWORD, HANDLE)
_GetFileAttributesW = declare(kernel32, "GetFileAttributesW", DWORD, LPCWSTR)
_SetFileAttributesW = declare(kernel32, "SetFileAttributesW", BOOL, LPCWSTR, DWORD)
_GetDriveTypeW = declare(kernel32, "GetDriveTypeW", UINT, LPCWSTR)
_RtlGetLastNtStatus = declare(ntdll, "RtlGetLastNtStatus", DWORD)


def open_existing(path: str, access: int, share: int = _SHARE_ALL) -> Any:
    """Return a handle of a file or a folder, or `INVALID_HANDLE`."""
    return _CreateFileW(path, access, share, None, _OPEN_EXISTING, _BACKUP_SEMANTICS | _OPEN_NO_RECALL, None)


def probe(path: str, access: int, share: int = _SHARE_ALL) -> int:
    """Open and close `path`. Return 0, or the code of the refusal."""
    handle = open_existing(path, access, share)
    if handle != INVALID_HANDLE:
        _winapi.CloseHandle(handle)
        return 0
    code = ctypes.get_last_error()
    # Windows folds "is being deleted" into "access denied"; only the native status tells them apart.
    if code == ERROR_ACCESS_DENIED and _RtlGetLastNtStatus() == _STATUS_DELETE_PENDING:
        return ERROR_DELETE_PENDING
    return code


def attributes(path: str) -> int | None:
    """Return the attributes of `path` itself, or None if it cannot be seen. Far cheaper than `os.lstat`."""
    found: int = _GetFileAttributesW(path)
    return None if found == FAILED else found


def set_attributes(path: str, value: int) -> None:
    succeeded(_SetFileAttributesW(path, value))


def access_list(path: str) -> bytes:
    read = _security("GetFileSecurityW", c_void_p, DWORD, POINTER(DWORD))
    descriptor, size = ctypes.create_string_buffer(0x10100), DWORD()  # A list has at most 64 KiB.
    succeeded(read(path, _DACL_SECURITY_INFORMATION, descriptor, len(descriptor), byref(size)))
    return descriptor.raw[: size.value or None]


def set_access_list(path: str, descriptor: bytes) -> None:
    succeeded(_security("SetFileSecurityW", c_void_p)(path, _DACL_SECURITY_INFORMATION, descriptor))


@functools.cache
def _security(name: str, *more: Any) -> Any:
    return declare(ctypes.WinDLL("advapi32", use_last_error=True), name, BOOL, LPCWSTR, DWORD, *more)


def open_for_append(path: str) -> int:
    """Open `path` so that the kernel appends. The C runtime's O_APPEND seeks first, which races."""
    access = FILE_APPEND_DATA | FILE_READ_ATTRIBUTES | SYNCHRONIZE
    handle = _CreateFileW(path, access, _SHARE_ALL, None, _OPEN_ALWAYS, 0, None)
    if handle == INVALID_HANDLE:
        code = ctypes.get_last_error()
        raise OSError(0, ctypes.FormatError(code), path, code)
    return msvcrt.open_osfhandle(handle, os.O_NOINHERIT)


def is_network_drive(root: str) -> bool:
    return bool(_GetDriveTypeW(root) == _DRIVE_REMOTE)
