"""Hold a file until stdin closes. SHARE has any of r, w and d, or is "map" or "lock"."""

import mmap
import sys

path, share = sys.argv[1:]
if share == "map":
    with open(path, "rb") as file:
        held = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
elif sys.platform != "win32":
    held = open(path, "rb")  # noqa: SIM115
elif share == "lock":
    import msvcrt

    held = open(path, "rb")  # noqa: SIM115
    msvcrt.locking(held.fileno(), msvcrt.LK_NBLCK, 1000)
else:
    import _winapi

    mode = sum({"r": 1, "w": 2, "d": 4, "-": 0}[letter] for letter in share)
    held = _winapi.CreateFile(path, _winapi.GENERIC_READ, mode, 0, _winapi.OPEN_EXISTING, 0, 0)
print("holding", flush=True)
sys.stdin.read()
