"""The script's main guard, and how a worker gets the parent's state.

Own code: the script, and the program's modules that are not installed libraries (`_base.own_code`).
A snapshot: the pickles that carry the parent's globals.
To fill: to set to the parent's values.
A recipe: what `__reduce__` returns.
A stand-in: replaces what cannot be sent, and raises on any use.

A worker that starts like a fork takes three steps:

1. It imports the program's own modules, with files `read_only` and other `effects` left out.
2. It sets the state of all own code to the parent's. `snapshot` chooses what is sent, `pickler` says how
   each object is copied, and `restore` is the worker's side of both.
3. It gets the state of installed libraries that `library_table` lists. Of the other `packages`, some are
   copied in step 2, and in the rest it looks for `lost_settings`.

A worker that starts the stock way takes none of them, and `differences` names what it then sees differently.
If a message names a function or class that it lacks, it asks for that, and `snapshot` sends what that needs.

`guard` tells whether a worker can import the script at all, and `allow_list` when it can do without.
"""
