"""The program's own code, its main guard, and how a worker gets the parent's state.

A worker that starts like a fork takes three steps:

1. It imports the program's own modules, while the outside world is `read_only`.
2. It sets the state of all own code to the parent's. `snapshot` chooses what is sent, `pickler` says how
   each object is copied, and `restore` is the worker's side of both.
3. It gets the state of installed libraries that the table in `libraries` lists.

A plain spawned worker takes none of them, and `differences` names what it then sees differently.
`own_code` and `guard` answer their two questions for the whole package. `allow_list` tells when a vector
env's worker can do without importing the script.
"""

import enum

__all__ = ["Purpose"]


class Purpose(enum.Enum):
    """How much of the parent's state a worker gets, and when."""

    LIKE_FORK = "all own code's state, at the start"
    LIKE_FORK_IF_ASKED = "the same, but only once a message names something of the script's"
    GUARDED_DEFINITIONS = "for a plain spawn, what its import of the script leaves out, if a message names it"
    ENVS = "what a stock vector env's worker has: the script's globals that the factories name"
    ENVS_LIKE_FORK = "like a fork, but of the script only what the factories name, which may spare it torch"
