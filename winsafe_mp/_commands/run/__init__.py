"""`winsafe-mp run`: run a script under `install()`, without editing it."""

from .command import add_arguments

__all__ = ["add_arguments"]
