"""Read another process's environment under Wine, on 64 bits.

psutil asks `VirtualQueryEx` for its size. Wine has the other process answer that, and waits for ever if it
ends just then. The GIL is held meanwhile, so no timeout ends the test.
"""

import _winapi
import ctypes
from ctypes import c_size_t, c_void_p

_QUERY_AND_READ = 0x410
_PARAMETERS, _ENVIRONMENT, _ENVIRONMENT_SIZE = 0x20, 0x80, 0x3F0  # In the PEB, and twice in its parameters.


def environment_of(pid):
    """Return the variables as "NAME=value". Raise `OSError` if the process has ended."""
    handle = _winapi.OpenProcess(_QUERY_AND_READ, False, pid)

    def read(address, size):
        data = ctypes.create_string_buffer(size)
        if ctypes.windll.ntdll.NtReadVirtualMemory(
            c_void_p(handle), c_void_p(address), data, c_size_t(size), None
        ):
            raise OSError(f"the memory of process {pid} cannot be read")
        return data.raw

    def number_at(address):
        return int.from_bytes(read(address, 8), "little")

    try:
        basics = (c_size_t * 6)()  # The second is the address of the PEB.
        ctypes.windll.ntdll.NtQueryInformationProcess(
            c_void_p(handle), 0, basics, ctypes.sizeof(basics), None
        )
        parameters = number_at(basics[1] + _PARAMETERS)
        size = min(
            number_at(parameters + _ENVIRONMENT_SIZE), 1 << 20
        )  # While it starts, this can be anything.
        return read(number_at(parameters + _ENVIRONMENT), size).decode("utf-16-le", "replace").split("\0")
    finally:
        _winapi.CloseHandle(handle)
