"""Find the name by which a worker can open a file that its parent has open."""

import io
import os


def path_of(file: io.FileIO) -> str:
    """Return the full path under which an open file can be opened again, or "" if its name no longer does."""
    try:
        is_same = not isinstance(file.name, int) and os.path.samestat(
            os.stat(file.name), os.fstat(file.fileno())
        )
    except OSError:
        return ""
    return os.fsdecode(os.path.abspath(file.name)) if is_same else ""
